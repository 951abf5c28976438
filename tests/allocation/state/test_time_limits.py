"""A job whose end can be foreseen runs only where it will make its limit. Any other is told how
much it is slowed."""

import pytest

from scheduler.allocation.model.snapshot import PastRun, Service
from scheduler.catalog import Setting, Source
from scheduler.time_limits import Slowdown
from tests.allocation.scenes import (
    HEAVY,
    LATER_S,
    LIGHT,
    MOVABLE,
    SETTABLE,
    SHARES,
    TABLE,
    job,
    limits,
    moves,
    node,
    places,
    plan_for,
    reason,
    scene,
)
from tests.support.table_estimates import estimate_of

FAST = node("a", "fast", **SETTABLE)
SLOW = node("b", "slow")
# 37 s on the fast card, at its default limit.
WORK = 30 * 37


@pytest.mark.parametrize("known", [{"remaining_work": WORK}, {"past_run": PastRun(WORK)}])
@pytest.mark.parametrize(("limit_s", "limit_w"), [(40, None), (44, 200), (400, 175)])
def test_a_power_limit_leaves_the_job_time_to_finish(known, limit_s, limit_w):
    assert limits(plan_for(scene(FAST, job(1, time_limit_s=limit_s, **known)))) == {1: limit_w}


def test_jobs_with_many_different_limits_get_few_floors_and_each_is_enough():
    jobs = [job(n, time_limit_s=42 + n, remaining_work=WORK) for n in range(400)]
    starts = plan_for(scene(node("a", "fast", 400, **SETTABLE), *jobs, cpus=400)).starts
    assert len({start.floor for start in starts}) < 15
    assert all(start.estimate.low * 0.9 * (42 + start.job_id) >= WORK for start in starts)


def test_the_start_up_of_the_last_run_counts():
    slow_starter = job(1, time_limit_s=400, past_run=PastRun(WORK, overhead_s=360))
    assert limits(plan_for(scene(FAST, slow_starter))) == {1: None}


def test_a_job_waits_for_a_card_that_will_do():
    tight = job(1, time_limit_s=60, remaining_work=WORK)
    plan = plan_for(scene(FAST + SLOW, job(9, on="a0"), tight))
    assert not plan.starts
    assert "A free slow is not sure to finish it within its time limit" in reason(plan, 1)


@pytest.mark.parametrize(
    "gone",
    [
        {"gpus": node("a", "fast", unavailable="drained"), "jobs": []},
        {"gpus": FAST, "jobs": [job(9, on="a0", service=Service())]},
    ],
    ids=["drained", "serving"],
)
def test_it_does_not_wait_for_a_card_that_may_never_be_free(gone):
    tight = job(1, time_limit_s=60, remaining_work=WORK)
    plan = plan_for(scene(gone["gpus"] + SLOW, *gone["jobs"], tight))
    assert (places(plan), plan.slowdowns[1]) == ({1: "b0"}, Slowdown(3.0))


def test_a_job_that_would_fit_nowhere_is_not_hurried():
    endless = job(1, time_limit_s=60, remaining_work=1e9)
    assert limits(plan_for(scene(FAST, endless))) == {1: 175}
    assert places(plan_for(scene(FAST + SLOW, job(9, on="a0"), endless))) == {1: "b0"}


@pytest.mark.parametrize(("work", "started"), [(3100, 1), (1000, 2), (None, 2)])
def test_two_jobs_share_only_if_both_will_finish(work, started):
    jobs = [job(n, LIGHT, time_limit_s=38, remaining_work=work, **SHARES) for n in (1, 2)]
    plan = plan_for(scene(node("a", "fast"), *jobs))
    assert len(plan.starts) == started
    assert plan.slowdowns[1].setting == (1.0 if started == 1 else 1.11)


@pytest.mark.parametrize("profiling", [False, True])
def test_a_running_job_gets_its_power_back_once_its_total_shows_that_time_is_short(profiling):
    def limits_with(work):
        running = {"on": "a0", "started_s": 98.0, "power_limit_w": 175.0, "throughput": 28.0}
        running["profiling"] = profiling
        plan = plan_for(scene(FAST, job(1, time_limit_s=40, remaining_work=work, **running)))
        return [(each.setting.power_limit_w, each.reason) for each in plan.limits]

    assert limits_with(None) == []
    ((limit_w, why),) = limits_with(30 * 35)
    assert (limit_w, "within its time limit" in why) == (None, True)


def test_the_slowdown_is_that_of_the_card_and_of_the_limit():
    assert plan_for(scene(FAST + SLOW, job(1, time_limit_s=60))).slowdowns == {1: (1.0, 1.07)}
    timed = job(1, time_limit_s=60, on="b0", started_s=90.0)
    assert plan_for(scene(FAST + SLOW, timed, job(2))).slowdowns == {1: (3.0, 1.0)}


def test_a_job_at_its_best_is_given_nothing_however_unsure_its_speed():
    unsure = {Setting(HEAVY, "slow"): estimate_of(10, source=Source.P2, spread=0.5)}
    pinned = job(1, time_limit_s=60, gpu_types=frozenset({"slow"}))
    assert plan_for(scene(FAST + SLOW, pinned), unsure).slowdowns == {1: Slowdown()}


def test_doubt_about_a_card_is_not_taken_for_the_cost_of_its_power_limit():
    own = {key: TABLE[key] for key in TABLE if (key.workload, key.gpu_type) == (HEAVY, "fast")}
    unsure = {
        key: estimate_of(each.throughput, each.power_w, Source.P2, spread=0.9)
        for key, each in own.items()
    }
    plan = plan_for(scene(FAST, job(1, time_limit_s=60)), unsure)
    assert (limits(plan), plan.slowdowns[1]) == ({1: 175}, (1.0, 1.34))


def test_its_own_speed_beats_the_estimate():
    running = {"on": "a0", "started_s": 0.0, "power_limit_w": 175.0, "throughput": 15.0}
    assert plan_for(scene(FAST, job(1, time_limit_s=600, **running))).slowdowns[1].setting == 2


@pytest.mark.parametrize(("limit_s", "backfills"), [(300, True), (301, False)])
def test_backfill_counts_the_time_that_a_slow_card_gives_back(limit_s, backfills):
    gpus = node("a", "fast") + node("b", "slow", 4)
    running = job(8, on="a0"), job(9, on="b0", started_s=0.0, time_limit_s=400, given_back_s=600)
    plan = plan_for(scene(gpus, *running, job(1, gpus=4), job(2, time_limit_s=limit_s)))
    assert [start.is_backfill for start in plan.starts] == [True] * backfills


def test_a_backfilled_job_is_not_slowed_past_its_window():
    gpus = node("a", "fast", 4, **SETTABLE)
    ending = job(9, on="a0", started_s=0.0, time_limit_s=1000, throughput=30.0)
    plan = plan_for(scene(gpus, ending, job(1, gpus=4), job(2, time_limit_s=900)))
    assert (limits(plan), plan.slowdowns[2]) == ({2: None}, Slowdown())


@pytest.mark.parametrize("loses_work", [False, True])
def test_a_job_whose_moves_lose_work_is_not_moved_for_energy(loses_work):
    running = job(1, on="b0", moves_lose_work=loses_work, **MOVABLE)
    assert bool(moves(plan_for(scene(FAST + SLOW, running, now_s=LATER_S)))) != loses_work
