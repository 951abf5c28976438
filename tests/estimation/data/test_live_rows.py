"""Rows as a live cluster gives them: noisy, repeated, drifting, sometimes absurd, and private."""

from dataclasses import replace

import pytest

from scheduler.catalog import Setting, Source, Workload
from scheduler.estimation.estimator import Estimator
from tests.estimation.made_up import GAINS, WORKLOADS, catalog, measured, true_speed

VISION = Workload("vision", 32)
OURS = replace(VISION, scope="owner")
THEIRS = replace(VISION, scope="outsider")
SCRIPT = Workload("train.py", scope="owner")


def one(estimator, *args, **kwargs):
    return estimator.estimate([Setting(*args, **kwargs)])[0]


def report(estimator, job, gpu_type, *factors):
    setting = Setting(job, gpu_type)
    estimator.observe(measured(setting, factor * true_speed(setting)) for factor in factors)


def relative_speed(estimator, job, gpu_type):
    return one(estimator, job, gpu_type).throughput / true_speed(Setting(job, gpu_type))


def test_noisy_repeats_are_averaged(estimator):
    report(estimator, OURS, "new", 0.9, 1.1, 1.0, 0.95, 1.12)
    assert relative_speed(estimator, OURS, "new") == pytest.approx(1.0)
    assert one(estimator, OURS, "new").source is Source.MEASURED


def test_a_measurement_replaces_an_imported_row(estimator):
    report(estimator, VISION, "new", 1.2)
    assert relative_speed(estimator, VISION, "new") == pytest.approx(1.2)


@pytest.mark.parametrize("job", [VISION, OURS])
def test_code_that_became_twice_as_fast_is_followed_on_every_type(estimator, job):
    report(estimator, job, "new", 1, 1, 1, 1, 1)
    report(estimator, job, "new", 2, 2, 2)
    assert relative_speed(estimator, job, "new") == pytest.approx(2, rel=0.03)
    assert relative_speed(estimator, job, "old") == pytest.approx(2, rel=0.15)
    assert one(estimator, job, "old").source is Source.P2


@pytest.mark.parametrize("job", [VISION, OURS])
@pytest.mark.parametrize("factor", [1e-4, 10, 1e4])
@pytest.mark.parametrize("earlier", [(), (1, 1)])
def test_one_absurd_report_ruins_nothing(estimator, job, factor, earlier):
    report(estimator, job, "new", *earlier, factor)
    for gpu_type in GAINS:
        assert relative_speed(estimator, job, gpu_type) == pytest.approx(1, rel=0.1)


def test_an_absurd_first_report_is_forgotten():
    estimator = Estimator(None, [measured(Setting(SCRIPT, "t4"), 1e9)])
    estimator.observe([measured(Setting(SCRIPT, "v100"), 10.0)] * 2)
    assert 1 < one(estimator, SCRIPT, "t4").throughput < 10


def test_a_project_starts_from_the_sites_rows(estimator):
    assert one(estimator, OURS, "new", partner=OURS) == one(
        estimator, VISION, "new", partner=VISION
    )


def test_one_projects_rows_never_move_anothers_estimates(model, site_rows):
    private = [
        measured(Setting(job, gpu_type, partner=partner), 37.0, power_w=99.0, gpu_memory_gb=15.0)
        for job in (OURS, SCRIPT)
        for gpu_type in ("new", "v100")
        for partner in (None, SCRIPT, THEIRS)
    ] * 3
    jobs = [VISION, THEIRS, replace(SCRIPT, scope="outsider"), replace(THEIRS, batch_size=48)]
    asked = [
        Setting(job, gpu_type, partner=partner)
        for job in jobs
        for gpu_type in ("new", "v100")
        for partner in (None, THEIRS, OURS, SCRIPT)
    ]
    expected = Estimator(model, site_rows).estimate(asked)
    refined = Estimator(model, site_rows)
    refined.observe(private)
    assert refined.estimate(asked) == expected
    assert Estimator(model, site_rows + private).estimate(asked) == expected


def test_answers_are_in_the_unit_of_the_newest_row(estimator):
    report(estimator, OURS, "old", 1)
    estimator.observe([measured(Setting(OURS, "middle"), 5000.0, unit="tokens")])
    old, new = one(estimator, OURS, "old"), one(estimator, OURS, "new")
    assert (old.unit, new.unit, old.source) == ("tokens", "tokens", Source.P2)
    assert [old.throughput, new.throughput] == pytest.approx([1500, 12500], rel=0.3)


def test_a_setting_that_did_not_run_is_zero_until_it_does(estimator):
    setting = Setting(OURS, "new", partner=OURS)
    estimator.observe([measured(setting, 0.0)])
    (failed,) = estimator.estimate([setting])
    assert (failed.throughput, failed.high, failed.fit_probability) == (0, 0, 0)
    assert relative_speed(estimator, OURS, "new") == pytest.approx(1, rel=0.05)
    estimator.observe([measured(setting, 4.0)])
    (ran,) = estimator.estimate([setting])
    assert (ran.throughput, ran.fit_probability) == (pytest.approx(4.0), 1)


def test_a_workload_that_only_ever_failed_has_reported_no_speed(estimator):
    estimator.observe([measured(Setting(SCRIPT, "v100"), 0.0)])
    smaller, larger = one(estimator, SCRIPT, "k80"), one(estimator, SCRIPT, "a100")
    assert larger.source is Source.P1
    assert smaller.fit_probability < 0.1 < 0.9 < larger.fit_probability


def test_peak_memories_say_whether_a_pair_fits():
    estimator = Estimator(None, [measured(Setting(SCRIPT, "v100"), 5.0, gpu_memory_gb=10.0)])
    assert one(estimator, SCRIPT, "v100", partner=SCRIPT).fit_probability < 0.1
    assert one(estimator, SCRIPT, "a100", partner=SCRIPT).fit_probability > 0.9


@pytest.mark.parametrize(
    ("peaks_gb", "low", "high"),
    [
        ({"h100": 40.0}, 0.0, 0.1),
        ({"h100": 59.74}, 0.5, 0.7),
        ({"a40": 33.6}, 0.5, 0.7),
        ({"rtx3090": 18.1, "h100": 59.74}, 0.9, 1.0),
        ({"rtx3090": 15.0, "h100": 35.0}, 0.9, 1.0),
    ],
)
def test_only_a_true_need_rules_out_a_smaller_card(peaks_gb, low, high):
    rows = [measured(Setting(SCRIPT, name), 5.0, gpu_memory_gb=gb) for name, gb in peaks_gb.items()]
    assert low < one(Estimator(None, rows), SCRIPT, "rtx4090").fit_probability < high


def test_two_jobs_that_preallocate_fit_no_card_together():
    estimator = Estimator(None, [measured(Setting(SCRIPT, "rtx3090"), 5.0, gpu_memory_gb=18.1)])
    assert one(estimator, SCRIPT, "h100", partner=SCRIPT).fit_probability < 0.1


def test_pairs_that_failed_teach_which_others_will(model):
    large, small = Workload("vision", 64), Workload("ranking", 16)
    asked = [Setting(job, "old", partner=VISION) for job in (large, small)]
    rows = [
        replace(row, throughput=0.0)
        if row.setting.partner and large in (row.setting.workload, row.setting.partner)
        else row
        for row in catalog()
        if not (row.setting.partner and VISION in (row.setting.workload, row.setting.partner))
    ]
    unlikely, likely = Estimator(model, rows).estimate(asked)
    assert unlikely.fit_probability < 0.3 < 0.8 < likely.fit_probability


def test_a_catalog_that_arrives_row_by_row_serves_as_well(model, site_rows, newcomer):
    estimator = Estimator(model, [])
    asked = [Setting(newcomer, "new", partner=job) for job in WORKLOADS[:3]]
    for start in range(0, len(site_rows), 50):
        estimator.observe(site_rows[start : start + 50])
        estimates = estimator.estimate(asked)
    speeds = [each.throughput for each in estimates]
    assert speeds == pytest.approx([true_speed(setting) for setting in asked], rel=0.08)
