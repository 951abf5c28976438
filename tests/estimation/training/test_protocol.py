"""The held-out protocol gives no answer away, and its baseline does what it says."""

import random

import pytest

from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.evaluation.baseline import NearestNeighbour
from scheduler.estimation.training.holdout import HeldOut, Shown, distinct_cells, folds, trial
from tests.estimation.made_up import GAINS, WORKLOADS, catalog


@pytest.mark.parametrize("held_out", [HeldOut.BATCH_SIZE, HeldOut.FAMILY])
def test_each_workload_leaves_once_as_job_and_as_partner(held_out):
    dealt = list(folds(catalog(), held_out, random.Random(0)))
    assert sorted(job for fold in dealt for job in fold.hidden) == sorted(WORKLOADS)
    for fold in dealt:
        left = {job for row in fold.catalog for job in (row.setting.workload, row.setting.partner)}
        assert not left & set(fold.hidden)
        families = {job.model for job in left if job}
        is_known = {job.model in families for job in fold.hidden}
        assert is_known == {held_out is HeldOut.BATCH_SIZE}


def test_a_repeated_row_does_not_stay_behind_when_its_cell_is_held_out():
    (fold,) = folds(distinct_cells(catalog() * 2), HeldOut.PAIR_CELLS, random.Random(0))
    hidden = {row.setting for rows in fold.hidden.values() for row in rows}
    assert len(hidden) == len(WORKLOADS) ** 2 * len(GAINS) // 5
    assert not hidden & {row.setting for row in fold.catalog}


@pytest.mark.parametrize(
    ("shown", "count"),
    [
        (Shown.NOTHING, 0),
        (Shown.ALONE_ON_ONE, 1),
        (Shown.ONE_PARTNER, 6),
        (Shown.THREE_PARTNERS, 12),
    ],
)
def test_what_is_shown_is_never_asked(shown, count):
    rows = [row for row in catalog() if row.setting.workload == WORKLOADS[0]]
    split = trial(rows, shown, random.Random(0))
    assert len(split.shown) == count
    assert set(split.asked) == set(rows) - set(split.shown)


def test_the_baseline_rescales_the_nearest_batch_size():
    speeds = {(16, "old"): 4, (16, "new"): 12, (256, "old"): 1, (256, "new"): 9}
    rows = [Observation(Setting(Workload("m", size), gpu), x) for (size, gpu), x in speeds.items()]
    job = Workload("m", 32)
    baseline = NearestNeighbour(rows, [Observation(Setting(job, "old"), 2)])
    assert baseline.throughput(Setting(job, "new")) == pytest.approx(6)
