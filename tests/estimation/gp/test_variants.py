"""Variants of one model inform each other, and nothing of one is a fact about another."""

from dataclasses import replace

import pytest

from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source, Workload
from scheduler.estimation.estimator import Estimator
from tests.estimation.made_up import measured


def script(variant, scope="lab", model="train.py"):
    return Workload(model, 32, scope, variant)


def one(estimator, *args, **kwargs):
    return estimator.estimate([Setting(*args, **kwargs)])[0]


def ratio(estimator, job, gpu_type):
    return one(estimator, job, gpu_type).throughput / one(estimator, job, "v100").throughput


def runs(job, **speeds):
    return [measured(Setting(job, gpu_type), speed) for gpu_type, speed in speeds.items()]


@pytest.mark.parametrize("sibling", [script("model=small"), script(""), script("", scope="")])
def test_a_new_variant_takes_its_level_and_unit_from_a_sibling_as_a_guess(sibling):
    rows = [measured(Setting(sibling, "v100"), 4000.0, unit="tokens")]
    rows += runs(script("", model="other.py"), v100=2.0) + runs(script("", model="third"), v100=3.0)
    guess = one(Estimator(None, rows), script("model=big"), "v100")
    assert (guess.source, guess.unit) == (Source.P1, "tokens")
    assert guess.low < 4000 / 3 < guess.throughput < 4000 * 3 < guess.high


def test_a_siblings_failures_and_memory_are_no_facts():
    small, big = script("model=small"), script("model=big")
    rows = [
        measured(Setting(big, "v100"), 0.0),
        measured(Setting(big, "a100"), 5.0, gpu_memory_gb=35),
    ]
    estimator = Estimator(None, rows)
    assert one(estimator, big, "t4").fit_probability < 0.1
    for gpu_type in ("v100", "t4", "a100"):
        guess = one(estimator, small, gpu_type)
        assert guess.source is Source.P1
        assert guess.throughput > 0
        assert 0.9 < guess.fit_probability < 1


def test_a_variants_own_row_sets_its_level_and_leaves_its_siblings():
    small, big = script("model=small"), script("model=big")
    estimator = Estimator(None, runs(small, v100=100.0, a100=200.0))
    estimator.observe(runs(big, v100=1.0))
    assert one(estimator, big, "v100").source is Source.MEASURED
    assert one(estimator, big, "a100").source is Source.P2
    assert one(estimator, big, "a100").throughput == pytest.approx(2, rel=0.15)
    assert one(estimator, small, "a100").throughput == pytest.approx(200)


@pytest.mark.parametrize("scope", ["lab", ""])
def test_ratios_between_types_come_from_the_sibling_with_the_most_words_in_common(scope):
    rows = runs(script("net=vit data=imagenet size=1", scope), v100=10.0, a100=28.0)
    rows += runs(script("task=rank table=users rows=9", scope), v100=10.0, a100=11.0)
    like_fast = script("net=vit data=imagenet size=2", scope)
    like_slow = script("task=rank table=users rows=8", scope)
    estimator = Estimator(None, rows + runs(like_fast, v100=3.0) + runs(like_slow, v100=3.0))
    assert ratio(estimator, like_fast, "a100") > 1.1 * ratio(estimator, like_slow, "a100")


def test_another_projects_variants_tell_nothing():
    asked = [Setting(script("model=big"), "v100")]
    theirs = runs(script("model=small", scope="other"), v100=4000.0)
    assert Estimator(None, theirs).estimate(asked) == Estimator(None, []).estimate(asked)


def test_a_counters_row_is_answered_as_such_and_reaches_other_settings():
    job = script("model=silent")
    row = Observation(Setting(job, "v100"), 300.0, TRAFFIC_UNIT, source=Source.COUNTERS)
    estimator = Estimator(None, [row])
    here, there = one(estimator, job, "v100"), one(estimator, job, "a100")
    assert (here.source, here.unit, here.throughput) == (row.source, row.unit, pytest.approx(300))
    assert (there.source, there.unit) == (Source.P2, TRAFFIC_UNIT)
    assert there.throughput > 300
    larger = one(estimator, replace(job, batch_size=128), "v100")
    assert larger.low < 300 < larger.high
    assert one(estimator, script("", model="other.py"), "v100").unit == "steps"


@pytest.mark.parametrize("count", [12, 300])
def test_a_projects_workloads_teach_each_other_as_the_sites_do(count):
    def learnt(scope):
        rows = []
        for number in range(count):
            job, speed = script(f"config={number}", scope, f"tool{number % 5}"), 1.0 + number
            rows += runs(job, v100=speed, a100=1.2 * speed)
            rows.append(measured(Setting(job, "v100", power_limit_w=125), 0.95 * speed))
        new = script("config=new", scope, "stranger")
        estimator = Estimator(None, rows + runs(new, v100=7.0))
        limited = one(estimator, new, "v100", power_limit_w=125)
        return ratio(estimator, new, "a100"), limited.throughput / 7

    assert learnt("lab") == pytest.approx(learnt(""), rel=0.03)
    assert learnt("lab") == pytest.approx((1.2, 0.95), rel=0.08)
