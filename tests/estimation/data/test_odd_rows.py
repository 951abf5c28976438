"""Rows that are true, however far they are from what the priors and other rows expect."""

import random
from dataclasses import replace

import pytest

from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source, Workload
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.training.fitting import train
from tests.estimation.made_up import measured

GAINS = {"t4": 1.0, "v100": 2.2, "a100": 4.1}
SITE_JOB = Workload("net", 64)
OUR_JOB = replace(SITE_JOB, scope="lab")


def one(estimator, *args, **kwargs):
    return estimator.estimate([Setting(*args, **kwargs)])[0]


def speed(job, gpu_type, slowness):
    is_slow = (job.model, gpu_type) == ("odd", "v100")
    return 50 * len(job.model) * GAINS[gpu_type] / job.batch_size**0.7 / slowness**is_slow


def family(model, sizes, slowness, scope, source, types=GAINS):
    noise = random.Random(model)
    return [
        Observation(
            Setting(job, gpu_type),
            speed(job, gpu_type, slowness) * noise.lognormvariate(0, 0.02),
            source=source,
        )
        for gpu_type in types
        for job in (Workload(model, size, scope) for size in sizes)
    ]


@pytest.mark.parametrize(("scope", "source"), [("", Source.IMPORTED), ("lab", Source.MEASURED)])
@pytest.mark.parametrize("others", [0, 9])
@pytest.mark.parametrize(
    ("slowness", "is_trained"), [(4, False), (15, False), (60, False), (1 / 15, False), (15, True)]
)
def test_a_family_that_is_odd_on_one_type_is_estimated_so(
    scope, source, slowness, others, is_trained
):
    rows = family("odd", (8, 32, 128, 512, 2048), slowness, scope, source)
    for name in "abcdefghi"[:others]:
        rows += family(name, (16, 64, 256), slowness, scope, source)
    estimator = Estimator(train(rows) if is_trained else None, rows)
    usual, odd = Workload("usual", 64, scope), Workload("odd", 64, scope)
    estimator.observe(measured(Setting(job, "t4"), speed(job, "t4", 1)) for job in (usual, odd))
    for job in (odd, usual) if others else (odd,):
        for gpu_type in GAINS:
            expected = speed(job, gpu_type, slowness)
            assert one(estimator, job, gpu_type).throughput == pytest.approx(expected, rel=0.15)


def test_one_odd_row_holds_for_its_workload_under_other_limits():
    rows = [measured(Setting(OUR_JOB, "t4"), 10.0), measured(Setting(OUR_JOB, "a100"), 40.0)]
    rows.append(measured(Setting(OUR_JOB, "v100"), 2.0, power_w=45.0))
    limited = one(Estimator(None, rows), OUR_JOB, "v100", power_limit_w=200)
    assert (limited.throughput, limited.power_w) == pytest.approx((2.0, 45.0), rel=0.12)


def test_a_far_slower_type_is_believed_at_its_second_run_and_the_first_type_is_kept():
    runs = [("t4", 100.0), ("v100", 2.0), ("t4", 100.0), ("v100", 2.0)]
    for some in (runs, [runs[0], runs[1], runs[3]]):
        estimator = Estimator(None, [measured(Setting(OUR_JOB, gpu), x) for gpu, x in some])
        for gpu_type, expected in runs[:2]:
            assert one(estimator, OUR_JOB, gpu_type).throughput == pytest.approx(expected)


def imported(**speeds):
    return [Observation(Setting(SITE_JOB, gpu), x, power_w=80.0) for gpu, x in speeds.items()]


@pytest.mark.parametrize(
    ("site", "on_k80"),
    [({"v100": 9.5, "k80": 12.0}, 12.2), ({"v100": 9.5, "k80": 2.0}, 2.0), ({"v100": 9.5}, 4.0)],
)
def test_an_imported_row_stays_when_the_project_has_run_on_another_type(site, on_k80):
    estimator = Estimator(None, imported(**site))
    estimator.observe([measured(Setting(OUR_JOB, "k80"), on_k80, power_w=82.0)])
    kept = one(estimator, OUR_JOB, "v100")
    assert (kept.throughput, kept.source, kept.power_w) == (pytest.approx(9.5), "imported", 80)
    limited = one(estimator, OUR_JOB, "v100", power_limit_w=200)
    assert limited.throughput == pytest.approx(9.5, rel=0.12)


@pytest.mark.parametrize(("unit", "factor"), [("steps", 2), (TRAFFIC_UNIT, 9)])
def test_a_project_that_departs_from_an_import_keeps_its_ratios(unit, factor):
    estimator = Estimator(None, imported(v100=9.5, k80=12.0))
    estimator.observe([measured(Setting(OUR_JOB, "k80"), factor * 12.0, unit=unit)])
    scaled = one(estimator, OUR_JOB, "v100")
    assert (scaled.source, scaled.unit) == (Source.P2, unit)
    assert scaled.throughput == pytest.approx(factor * 9.5)
    limited = one(estimator, OUR_JOB, "v100", power_limit_w=200)
    assert limited.throughput == pytest.approx(factor * 9.5, rel=0.12)


@pytest.mark.parametrize("order", [1, -1])
def test_a_row_with_speed_and_traffic_turns_counters_rows_into_steps(order):
    printed = measured(Setting(OUR_JOB, "v100"), 10.0, traffic_gb_s=400.0)
    counted = Observation(Setting(OUR_JOB, "a100"), 600.0, TRAFFIC_UNIT, source=Source.COUNTERS)
    estimator = Estimator(None, [printed, counted][::order])
    answers = [one(estimator, OUR_JOB, gpu_type) for gpu_type in ("v100", "a100")]
    assert [(each.source, each.unit) for each in answers] == [
        (Source.MEASURED, "steps"),
        (Source.COUNTERS, "steps"),
    ]
    assert [each.throughput for each in answers] == pytest.approx([10, 15])


def test_traffic_is_never_expected_above_a_cards_bandwidth():
    row = Observation(Setting(OUR_JOB, "v100"), 800.0, TRAFFIC_UNIT, source=Source.COUNTERS)
    assert one(Estimator(None, [row]), OUR_JOB, "l40s").throughput <= 864.001


def test_a_gap_that_many_families_share_reaches_a_new_one_of_their_name():
    def rows_of(letter, precision):
        job, gain = Workload(f"{letter}-{precision}"), 20 if precision == "fp64" else 2
        return [
            Observation(Setting(job, "rtx3090"), 5.0),
            Observation(Setting(job, "a100"), 5.0 * gain),
        ]

    rows = [
        row
        for each in "abcdefgh"
        for kind in ("fp16", "fp32", "fp64")
        for row in rows_of(each, kind)
    ]
    seen, asked = rows_of("z", "fp64")
    (estimate,) = Estimator(train(rows), [*rows, seen]).estimate([asked.setting])
    assert estimate.throughput > 0.6 * asked.throughput
