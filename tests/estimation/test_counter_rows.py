"""What the estimator makes of speeds that were read from counters."""

import random

import pytest

from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source, Workload
from scheduler.estimation.estimator import Estimator
from scheduler.estimation.row_filter import RowFilter
from tests.estimation.made_up import nonsense

SILENT = Workload("silent", 8, "lab")
SPEEDS = {"p100": 1.0, "a40": 2.0, "v100": 2.0}


def counted(gpu_type, gb_s, workload=SILENT):
    setting = Setting(workload, gpu_type)
    return Observation(setting, gb_s, TRAFFIC_UNIT, 150, source=Source.COUNTERS, traffic_gb_s=gb_s)


def printing_jobs(errors, factors=None, scope="lab"):
    """Thirty workloads that are all twice as fast on an a40 or a v100 as on a p100."""
    chance = random.Random(0)
    return [
        Observation(
            Setting(Workload(f"model-{number}", 0, scope), name),
            speed,
            source=Source.MEASURED,
            traffic_gb_s=50 * speed * (factors or {}).get(name, 1) * chance.lognormvariate(0, sd),
        )
        for number in range(30)
        for (name, speed), sd in zip(SPEEDS.items(), errors, strict=True)
    ]


@pytest.fixture(params=["built", "fed"])
def estimates_after(request):
    """Of SILENT on each type. A site that was fed row by row agrees with one that is rebuilt."""

    def estimates(rows):
        row_filter = RowFilter(rows if request.param == "built" else ())
        estimator = Estimator(None, row_filter.passed)
        for row in rows if request.param == "fed" else ():
            row_filter.add(estimator, [row])
        found = row_filter.estimates(estimator).estimate([Setting(SILENT, name) for name in SPEEDS])
        return dict(zip(SPEEDS, found, strict=True))

    return estimates


@pytest.mark.parametrize("owner", [SILENT, SILENT.site_wide])
@pytest.mark.parametrize("order", [1, -1])
def test_counter_rows_never_displace_rows_in_the_jobs_own_unit(estimates_after, owner, order):
    rows = [Observation(Setting(owner, "v100"), 9.5), counted("v100", 300)]
    estimate = estimates_after(rows[::order])["v100"]
    assert (estimate.unit, estimate.throughput) == ("steps", pytest.approx(9.5))


def test_counter_rows_do_not_displace_a_profile():
    sweep = [Observation(Setting(SILENT, "v100", cpus=cpus), 10 * cpus) for cpus in (1, 2, 4)]
    silent = Observation(Setting(SILENT, "v100", cpus=4), 300, TRAFFIC_UNIT, source=Source.COUNTERS)
    assert RowFilter([*sweep, silent]).profiles.of(SILENT).unit == "steps"


def test_the_sites_check_sets_the_interval(estimates_after):
    exact, noisy = (
        estimates_after([counted("v100", 300), *printing_jobs(3 * [error])])["v100"]
        for error in (0.02, 0.3)
    )
    assert exact.source is noisy.source is Source.COUNTERS
    assert exact.throughput == pytest.approx(300, rel=0.03)
    assert exact.high / exact.throughput < 1.1
    assert 1.3 < noisy.high / noisy.throughput < 1.6


def test_a_counter_that_fails_the_check_teaches_nothing(estimates_after):
    rows = [counted("v100", 300), counted("p100", 3000), *printing_jobs([1.2, 0.05, 0.05])]
    estimates = estimates_after(rows)
    assert (estimates["v100"].source, estimates["p100"].source) == (Source.COUNTERS, Source.P2)
    assert estimates["p100"].throughput < 300


def test_another_projects_rows_do_not_check_the_counter(estimates_after):
    rows = [counted("v100", 600), counted("a40", 300)]
    assert estimates_after([*nonsense("another"), *rows]) == estimates_after(rows)
    assert estimates_after([*rows, *nonsense("another")]) == estimates_after(rows)


@pytest.mark.parametrize("scope", ["lab", ""])
def test_a_counter_that_always_reads_high_is_corrected(estimates_after, scope):
    others = printing_jobs(3 * [0.02], {"v100": 2.0}, scope=scope)
    estimates = estimates_after([counted("v100", 600), counted("a40", 300), *others])
    assert estimates["v100"].throughput == pytest.approx(estimates["a40"].throughput, rel=0.1)


@pytest.mark.parametrize(
    ("error", "scope", "low", "high"),
    [(0.02, "lab", 3.4, 4.05), (0.3, "lab", 2.0, 2.5), (0.3, "another", 3.4, 4.7)],
)
def test_an_odd_ratio_is_believed_as_far_as_the_counter_has_earned(
    estimates_after, error, scope, low, high
):
    rows = [counted("p100", 100), counted("v100", 400), *printing_jobs(3 * [error], scope=scope)]
    estimates = estimates_after(rows)
    assert low < estimates["v100"].throughput / estimates["p100"].throughput < high
