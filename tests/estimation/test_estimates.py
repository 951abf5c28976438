"""What P1 and P2 answer, and where each answer says that it comes from."""

import math
from dataclasses import astuple, replace

import pytest
from hypothesis import given, settings, strategies

from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.estimation.estimator import Estimator
from tests.estimation.made_up import GAINS, measured, true_power_w, true_speed

VISION = Workload("vision", 32)
STRANGER = Workload("train.py")


def one(estimator, *args, **kwargs):
    return estimator.estimate([Setting(*args, **kwargs)])[0]


def width(estimate):
    return estimate.high / estimate.low


def test_a_new_batch_size_is_estimated_for_both_partners(estimator, newcomer):
    asked = [Setting(newcomer, gpu, partner=other) for gpu in GAINS for other in (None, VISION)]
    asked.append(Setting(VISION, "new", partner=newcomer))
    estimates = estimator.estimate(asked)
    speeds = [each.throughput for each in estimates]
    assert speeds == pytest.approx([true_speed(setting) for setting in asked], rel=0.08)
    assert [each.source for each in estimates] == [Source.P1] * 6 + [Source.P2]
    assert estimates[0].power_w == pytest.approx(true_power_w(asked[0]), rel=0.05)


def test_a_row_is_answered_as_it_was_seen_whatever_the_cores(estimator, site_rows):
    row = site_rows[0]
    (estimate,) = estimator.estimate([replace(row.setting, cpus=3, memory_gb=20)])
    assert estimate.throughput == pytest.approx(row.throughput)
    assert (estimate.source, estimate.power_w) == (Source.IMPORTED, row.power_w)


def test_one_measurement_reaches_other_types_and_pairings(estimator):
    before = one(estimator, STRANGER, "new")
    estimator.observe([measured(Setting(STRANGER, "middle"), 700.0)])
    new, old = one(estimator, STRANGER, "new"), one(estimator, STRANGER, "old")
    shared = one(estimator, STRANGER, "middle", partner=VISION)
    assert (before.source, new.source) == (Source.P1, Source.P2)
    assert old.throughput < 700 < new.throughput < 700 * 3
    assert 300 < shared.throughput < 650
    assert width(new) < width(before)


def test_a_partners_measurement_tells_how_the_newcomer_treats_others(estimator):
    speech = Workload("speech", 16)
    before = one(estimator, speech, "new", partner=STRANGER)
    victims = [Setting(job, "new") for job in (VISION, Workload("text", 32))]
    estimator.observe(
        measured(replace(each, partner=STRANGER), 0.3 * true_speed(each)) for each in victims
    )
    assert one(estimator, speech, "new", partner=STRANGER).throughput < 0.9 * before.throughput


def test_a_job_seen_only_with_a_partner_is_expected_to_be_faster_alone(estimator):
    estimator.observe([measured(Setting(STRANGER, "new", partner=VISION), 50.0)])
    assert 55 < one(estimator, STRANGER, "new").throughput < 120


def test_the_initial_estimate_ignores_the_workloads_own_rows(model, site_rows, newcomer):
    asked = [Setting(newcomer, "new"), Setting(newcomer, "old", partner=VISION)]
    unseen = Estimator(model, site_rows).estimate(asked)
    own = [measured(setting, 3 * true_speed(setting)) for setting in asked]
    initial = Estimator(model, site_rows + own).estimate_initial(asked)
    assert [each.source for each in initial] == [Source.P1, Source.P1]
    expected = [each.throughput for each in unseen]
    assert [each.throughput for each in initial] == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_size_of_a_unit_of_work_does_not_matter(model, site_rows, newcomer, factor):
    def rescaled(row):
        is_speech = row.setting.workload.model == "speech"
        return replace(row, throughput=row.throughput * factor) if is_speech else row

    asked = [Setting(newcomer, gpu, partner=other) for gpu in GAINS for other in (None, VISION)]
    estimates = Estimator(model, [rescaled(row) for row in site_rows]).estimate(asked)
    speeds = [each.throughput / factor for each in estimates]
    assert speeds == pytest.approx([true_speed(setting) for setting in asked], rel=0.08)


def test_an_unseen_type_is_ranked_by_its_specifications_and_less_sure():
    estimator = Estimator(None, [measured(Setting(STRANGER, "v100"), 10.0)])
    k80, v100, h100, unheard = (
        one(estimator, STRANGER, gpu) for gpu in ("k80", "v100", "h100", "x")
    )
    assert k80.throughput < v100.throughput < h100.throughput
    assert k80.power_w < h100.power_w
    assert width(v100) < width(h100)
    assert width(unheard) > 3


def test_power_limits_and_more_gpus_have_their_usual_effect():
    estimator = Estimator(None, [measured(Setting(STRANGER, "v100"), 10.0, power_w=230.0)])
    limited = one(estimator, STRANGER, "v100", power_limit_w=120)
    assert 5 < limited.throughput < 9.5
    assert limited.power_w < 135
    assert one(estimator, STRANGER, "v100", power_limit_w=250).source is Source.MEASURED
    together, spread = (one(estimator, STRANGER, "v100", 4, apart) for apart in (False, True))
    assert 10 < spread.throughput < together.throughput < 40


def test_a_pair_draws_more_than_either_job_and_no_more_than_both(estimator):
    ranking = Workload("ranking", 32)
    alone_w = [one(estimator, job, "new").power_w for job in (VISION, ranking)]
    assert max(alone_w) <= one(estimator, VISION, "new", partner=ranking).power_w < sum(alone_w)


def test_warming_up_changes_no_answer(model, site_rows, newcomer):
    cold, warm = Estimator(model, site_rows), Estimator(model, site_rows)
    warm.warm_up()
    asked = [Setting(newcomer, gpu_type) for gpu_type in GAINS]
    for first, second in zip(cold.estimate(asked), warm.estimate(asked), strict=True):
        assert astuple(first)[:6] == pytest.approx(astuple(second)[:6], rel=0.01)


def test_a_measured_draw_reaches_types_that_were_asked_about_before(estimator):
    seen, asked = (Setting(Workload("stranger"), gpu_type) for gpu_type in list(GAINS)[:2])
    expected_w, before_w = (each.power_w for each in estimator.estimate([seen, asked]))
    estimator.observe([Observation(seen, 10, power_w=0.6 * expected_w, source=Source.MEASURED)])
    assert estimator.estimate([asked])[0].power_w < 0.9 * before_w


def test_an_empty_catalog_answers_from_the_prior():
    estimate = one(Estimator(None, []), STRANGER, "a100")
    assert estimate.source is Source.PRIOR
    assert 0 < estimate.low < estimate.throughput < estimate.high


JOBS = strategies.builds(
    Workload,
    strategies.sampled_from(["vision", "é", "?"]),
    strategies.sampled_from([0, 1, 32, 10**9]),
    strategies.sampled_from(["", "owner", "outsider"]),
)
SETTINGS = strategies.builds(
    Setting,
    JOBS,
    strategies.sampled_from(["v100", "new", "x"]),
    strategies.sampled_from([1, 1, 2, 4096]),
    strategies.booleans(),
    strategies.none() | JOBS,
    strategies.sampled_from([None, None, 1e-3, 150.0, 1e9]),
)
NUMBERS = strategies.sampled_from([0.0, -1.0, math.nan, math.inf, 1e-300, 1e300, 1.0, 2.0, 200.0])
ROWS = strategies.lists(
    strategies.builds(
        Observation, SETTINGS, NUMBERS, strategies.sampled_from(["steps", "it"]), NUMBERS, NUMBERS
    ),
    max_size=12,
)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(first=ROWS, later=ROWS, others=strategies.lists(SETTINGS, max_size=4))
def test_any_rows_give_finite_and_ordered_estimates(model, first, later, others):
    estimator = Estimator(model, first)
    asked = [row.setting for row in first + later] + others
    estimates = estimator.estimate(asked)
    estimator.observe(later + first[:3])
    for each in estimates + estimator.estimate(asked) + estimator.estimate_initial(asked[:2]):
        assert all(math.isfinite(value) for value in astuple(each) if isinstance(value, float))
        assert 0 <= each.low <= each.throughput <= each.high
        assert 0 <= each.power_low_w <= each.power_w <= each.power_high_w
        assert (each.throughput > 0) == (0 < each.fit_probability <= 1)
