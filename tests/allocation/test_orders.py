"""The queue orders, and the turns that checkpointable jobs take under them."""

from dataclasses import replace
from functools import partial

import pytest

from scheduler.allocation.model.plan import QueueOrder
from scheduler.catalog import Setting
from tests.allocation.closed_loop import run_rounds
from tests.allocation.scenes import (
    HEAVY,
    LATER_S,
    LIGHT,
    MOVABLE,
    UNSEEN,
    job,
    node,
    places,
    plan_for,
    reason,
    scene,
)
from tests.support.table_estimates import estimate_of

ONE = node("a", "fast")
HOUR = 30 * 3600.0  # of HEAVY's work on a fast card


def first(order, *jobs):
    (started,) = places(plan_for(scene(ONE, *jobs, now_s=LATER_S), order=order))
    return started


def stopped(order, *jobs, gpus=ONE, **policy):
    plan = plan_for(scene(gpus, *jobs, now_s=LATER_S), order=order, **policy)
    return sorted(stop.job_id for stop in plan.stops)


def test_srtf_goes_by_remaining_time_and_not_by_work():
    slow, quick = job(1, remaining_work=3000.0), job(2, LIGHT, remaining_work=5000.0)
    assert first(QueueOrder.FIFO, slow, quick) == 1
    assert first(QueueOrder.SRTF, slow, quick) == 2


def test_under_srtf_jobs_of_unknown_length_come_last_by_arrival():
    unknown = job(1), job(2, UNSEEN, remaining_work=1.0)
    assert first(QueueOrder.SRTF, *unknown, job(3, remaining_work=1e9)) == 3
    assert first(QueueOrder.SRTF, *unknown) == 1


def test_las_goes_by_the_gpu_time_that_a_job_has_had():
    assert first(QueueOrder.LAS, job(1, ran_s=600.0), job(2, ran_s=60.0), job(3, ran_s=60.0)) == 2


def test_ftf_goes_by_the_delay_for_a_jobs_length():
    long, short = job(1, remaining_work=10 * HOUR), job(2, remaining_work=HOUR)
    assert first(QueueOrder.FTF, long, replace(short, submitted_s=LATER_S - 2000)) == 2
    assert first(QueueOrder.FTF, long, replace(short, submitted_s=LATER_S - 500)) == 1


LONG = job(1, on="a0", remaining_work=100 * HOUR, **MOVABLE)
SHORT = job(2, remaining_work=HOUR / 10)


@pytest.mark.parametrize("order", [QueueOrder.SRTF, QueueOrder.LAS, QueueOrder.FTF])
def test_a_checkpointable_job_yields_once_to_one_that_ranks_far_ahead(order):
    snapshot = scene(ONE, LONG, SHORT, now_s=LATER_S)
    plans, last = run_rounds(snapshot, 12, planner=partial(plan_for, order=order))
    assert [stop.job_id for plan in plans for stop in plan.stops] == [1]
    assert "since job 2" in reason(plans[0], 1)
    assert [each.id for each in last.running] == [2]


@pytest.mark.parametrize(
    "fields",
    [
        {"checkpointable": False},
        {"started_s": LATER_S - 600},
        {"deadline_s": 1e9},
        {"remaining_work": HOUR / 7},
        {"remaining_work": None},
    ],
)
def test_a_job_does_not_yield_if_it_cannot_resume_or_would_lose_too_much(fields):
    assert stopped(QueueOrder.SRTF, replace(LONG, **fields), SHORT) == []


def test_nobody_yields_under_fifo_or_with_moves_off():
    assert stopped(QueueOrder.FIFO, LONG, SHORT) == []
    assert stopped(QueueOrder.SRTF, LONG, SHORT, moves=False) == []


def test_only_as_many_yield_as_are_needed_and_those_ranked_last():
    holders = [
        replace(LONG, id=n, gpu_ids=(f"a{n}",), remaining_work=(n + 1) * HOUR) for n in range(4)
    ]
    wide = job(9, gpus=2, remaining_work=1.0)
    plan = plan_for(
        scene(node("a", "fast", 4), *holders, wide, now_s=LATER_S),
        {Setting(HEAVY, "fast", 2): estimate_of(50)},
        order=QueueOrder.SRTF,
    )
    assert sorted(stop.job_id for stop in plan.stops) == [2, 3]


def test_nobody_yields_to_a_job_that_the_host_or_the_cap_would_keep_waiting():
    neighbour = job(3, on="a1")
    large = replace(SHORT, memory_gb=60.0)
    assert stopped(QueueOrder.SRTF, LONG, neighbour, large, gpus=node("a", "fast", 2)) == []
    snapshot = scene(ONE, replace(LONG, workload=LIGHT), SHORT, now_s=LATER_S, power_cap_w=150)
    assert not plan_for(snapshot, order=QueueOrder.SRTF).stops


def test_nobody_yields_where_that_would_not_make_room():
    stays = job(3, on="a1", remaining_work=100 * HOUR, started_s=0.0)
    assert stopped(QueueOrder.LAS, LONG, stays, job(2, gpus=2), gpus=node("a", "fast", 2)) == []
