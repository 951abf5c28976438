"""Who goes first, and who is stopped for whom."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import QueueOrder
from scheduler.allocation.model.snapshot import AccountKey, FairShareState, Service
from scheduler.allocation.model.usage import Usage
from tests.allocation.closed_loop import run_rounds
from tests.allocation.scenes import (
    LATER_S,
    LIGHT,
    MOVABLE,
    job,
    moves,
    node,
    places,
    plan_for,
    reason,
    scene,
)

FIRST, SECOND = AccountKey.of("u1", "lab"), AccountKey.of("u2", "lab")
HOUR_S = 3600.0


def queue_of(*accounts):
    return [job(number, accounts=each) for number, each in enumerate(accounts)]


def started(gpus, jobs, fair_shares=None, now_s=100.0, **policy):
    snapshot = scene(node("a", "fast", gpus), *jobs, now_s=now_s)
    return set(places(plan_for(replace(snapshot, fair_shares=fair_shares or {}), **policy)))


@pytest.mark.parametrize("order", QueueOrder)
def test_a_higher_priority_goes_first_under_every_order(order):
    jobs = job(1, priority=-1), job(2), job(3, priority=5, remaining_work=1e9)
    assert started(1, jobs, order=order) == {3}
    assert started(2, jobs, order=order) == {2, 3}


def test_gpus_that_are_free_together_are_dealt_out_by_shares():
    jobs = queue_of(*[FIRST] * 4, *[SECOND] * 4)
    assert started(4, jobs) == {0, 1, 4, 5}
    assert started(4, jobs, {SECOND[0]: FairShareState(shares=3)}) == {0, 4, 5, 6}
    assert started(4, jobs, order=QueueOrder.FIFO) == {0, 1, 2, 3}


def test_the_user_who_has_had_less_goes_first():
    fair_shares = {FIRST[0]: FairShareState(used_gpu_s=100 * HOUR_S)}
    assert started(2, queue_of(FIRST, FIRST, SECOND, SECOND), fair_shares) == {2, 3}


def test_a_project_gets_no_more_for_having_more_users():
    crowd = [AccountKey.of(f"u{number}", "crowd") for number in range(4)]
    assert started(4, queue_of(*crowd, *[AccountKey.of("solo", "solo")] * 4)) == {0, 1, 4, 5}


def test_a_heavy_users_oldest_job_goes_first_once_in_a_while():
    jobs = [*queue_of(FIRST, FIRST), replace(job(2, accounts=SECOND), submitted_s=LATER_S)]
    heavy = FairShareState(used_gpu_s=100 * HOUR_S)
    when = {"now_s": LATER_S, "patience_s": HOUR_S}
    assert started(1, jobs, {FIRST[0]: heavy}, **when) == {0}
    assert started(2, jobs, {FIRST[0]: heavy}, **when) == {0, 2}
    assert started(1, jobs, {FIRST[0]: replace(heavy, turn_s=LATER_S - 60)}, **when) == {2}


def test_use_halves_in_a_half_life_and_does_not_depend_on_how_often_it_is_noted():
    assert Usage(gpu_s=80).at(3 * HOUR_S, HOUR_S) == pytest.approx(10)
    stepwise = Usage(gpus=2)
    for minute in range(1, 61):
        stepwise = stepwise.holding(2, 60 * minute, HOUR_S)
    assert stepwise.gpu_s == pytest.approx(Usage(gpus=2).at(HOUR_S, HOUR_S))
    assert Usage(gpus=2).at(10, 1e9) == pytest.approx(20)


def busy(count, **fields):
    return [job(10 + index, on=f"a{index}", **(MOVABLE | fields)) for index in range(count)]


def test_the_lowest_priority_is_preempted_and_no_more_jobs_than_needed():
    running = busy(3)
    running[1] = replace(running[1], priority=-1)
    snapshot = scene(node("a", "fast", 3), *running, job(1, priority=1))
    plans, last = run_rounds(snapshot, 8)
    assert [stop.job_id for plan in plans for stop in plan.stops] == [11]
    assert "preempted by job 1" in reason(plans[0], 11)
    assert {each.id for each in last.running} == {1, 10, 12}


def test_several_urgent_jobs_preempt_at_once_and_only_once():
    urgent = [job(number, priority=1) for number in (1, 2)]
    plans, last = run_rounds(scene(node("a", "fast", 4), *busy(4), *urgent), 8)
    assert [len(plan.stops) for plan in plans] == [2] + 7 * [0]
    assert {1, 2} < {each.id for each in last.running}


@pytest.mark.parametrize(
    "fields", [{"checkpointable": False}, {"priority": 1}, {"service": Service()}]
)
def test_a_job_that_would_lose_its_work_or_is_as_urgent_is_not_preempted(fields):
    assert not plan_for(scene(node("a", "fast"), *busy(1, **fields), job(1, priority=1))).stops


def test_a_site_can_turn_preemption_off():
    snapshot = scene(node("a", "fast"), *busy(1), job(1, priority=1))
    assert not plan_for(snapshot, preemption=False).stops


def test_a_large_job_preempts_only_where_that_clears_a_node():
    gpus = node("a", "fast", 2) + node("b", "fast", 2)
    stuck = [job(20, on="b0", started_s=0.0), job(21, on="b1", **MOVABLE)]
    urgent = job(1, gpus=2, priority=1)
    assert moves(plan_for(scene(gpus, *busy(2), *stuck, urgent))).keys() == {10, 11}
    assert not plan_for(scene(node("b", "fast", 2), *stuck, urgent)).stops


def test_a_job_that_lacks_memory_preempts_until_it_fits():
    urgent = job(1, priority=1, memory_gb=30.0)
    plans, last = run_rounds(scene(node("a", "fast", 4), *busy(4), urgent), 14)
    assert sum(len(plan.stops) for plan in plans) == 2
    assert 1 in {each.id for each in last.running}


def test_a_job_over_its_quota_preempts_nobody():
    jobs = job(2, on="a1", accounts=FIRST), job(1, priority=1, accounts=FIRST)
    snapshot = scene(node("a", "fast", 2), *busy(1), *jobs)
    assert not plan_for(replace(snapshot, fair_shares={FIRST[0]: FairShareState(max_gpus=1)})).stops


@pytest.mark.parametrize(("cap_w", "stopped"), [(600, []), (2000, [4])])
def test_nobody_is_preempted_for_a_job_that_would_then_lack_the_watts(cap_w, stopped):
    gpus = node("a", "fast") + node("b", "fast", 2)
    high = [job(1, on="b0 b1", gpus=2, priority=5), job(2, LIGHT, gpus=2, priority=5)]
    jobs = [*high, job(3, priority=5), job(4, LIGHT, on="a0", **MOVABLE)]
    plan = plan_for(scene(gpus, *jobs, power_cap_w=cap_w))
    assert [stop.job_id for stop in plan.stops] == stopped


def test_a_job_that_nothing_can_run_does_not_use_up_its_users_patience():
    week_s = 7 * 24 * HOUR_S
    stuck = job(1, accounts=FIRST, gpu_types=frozenset({"big"}))
    newcomer = replace(job(3, accounts=SECOND), submitted_s=week_s)
    snapshot = scene(node("a", "fast"), stuck, job(2, accounts=FIRST), newcomer, now_s=week_s)
    plan = plan_for(replace(snapshot, fair_shares={FIRST[0]: FairShareState(used_gpu_s=1e9)}))
    assert set(places(plan)) == {2}
    assert plan.turns == (FIRST[0],)
