"""A round weighs a wake-up against the GPUs that are ready, and lets idle nodes sleep."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import PolicyName
from scheduler.allocation.model.snapshot import CpuJob, Node, PowerState, Sleeper
from scheduler.allocation.model.validate import validate
from scheduler.catalog import Setting
from tests.allocation.scenes import (
    HEAVY,
    LATER_S,
    LIGHT,
    MOVABLE,
    SETTABLE,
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

ASLEEP = Sleeper(PowerState.ASLEEP, 360.0, 180.0)
WAKING = Sleeper(PowerState.WAKING, 360.0, 60.0)
IDLE = Sleeper(PowerState.AWAKE, 360.0, 0.0, idle_since_s=0.0)
KEPT_AWAKE = Sleeper(PowerState.AWAKE, 360.0, 0.0)
FAST_AND_SLOW = node("f", "fast") + node("s", "slow")


def sleepy(gpus, *jobs, now_s=100.0, cpu_jobs=(), **sleepers):
    return replace(scene(gpus, *jobs, now_s=now_s), sleepers=sleepers, cpu_jobs=cpu_jobs)


@pytest.mark.parametrize("name", PolicyName)
def test_awake_nodes_fill_first_and_only_as_many_wake_as_are_needed(name):
    gpus = [gpu for each in "abcd" for gpu in node(each, "fast", 2)]
    down = {"a": ASLEEP, "b": ASLEEP, "d": ASLEEP}
    plan = plan_for(sleepy(gpus, *map(job, range(4)), **down), name=name)
    assert places(plan) == {0: "c0", 1: "c1"}
    (woken,) = plan.wakes
    assert reason(plan, 2) == reason(plan, 3) == f"Its node, {woken}, is waking from sleep."
    assert plan.expected_starts_s == {2: 280.0, 3: 280.0}


def test_a_node_that_is_waking_is_used_before_another_is_woken():
    plan = plan_for(sleepy(node("a", "fast") + node("b", "fast"), job(1), a=ASLEEP, b=WAKING))
    assert (plan.wakes, plan.expected_starts_s) == (set(), {1: 160.0})


def test_a_much_better_card_is_woken_and_a_slightly_better_one_is_not():
    assert plan_for(sleepy(FAST_AND_SLOW, job(1, HEAVY), f=ASLEEP)).wakes == {"f"}
    assert places(plan_for(sleepy(FAST_AND_SLOW, job(1, LIGHT)))) == {1: "s0"}
    plan = plan_for(sleepy(FAST_AND_SLOW, job(1, LIGHT), s=ASLEEP))
    assert (places(plan), plan.wakes) == ({1: "f0"}, set())


@pytest.mark.parametrize(
    "haste",
    [
        {"time_limit_s": 120.0},
        {"remaining_work": 3000.0},
        {"is_interactive": True},
        {"priority": 1},
        {"deadline_s": 1e6},
    ],
)
def test_a_short_or_urgent_job_takes_the_worse_card_that_is_ready(haste):
    plan = plan_for(sleepy(FAST_AND_SLOW, job(1, **haste), f=ASLEEP))
    assert (places(plan), plan.wakes) == ({1: "s0"}, set())


@pytest.mark.parametrize(
    "newcomer", [{"time_limit_s": 60.0}, {"is_interactive": True}, {"priority": 1}]
)
def test_no_newcomer_takes_the_node_that_an_urgent_job_has_waited_for(newcomer):
    waited = job(1, LIGHT, priority=1, has_reservation=True)
    gpus = node("a", "fast") + node("s", "slow")
    plan = plan_for(sleepy(gpus, waited, job(2, HEAVY, **newcomer), s=ASLEEP))
    assert (places(plan), plan.wakes) == ({1: "a0"}, {"s"})


def test_no_job_passes_over_a_ready_card_for_longer_than_the_longest_wait():
    assert places(plan_for(sleepy(FAST_AND_SLOW, job(1), now_s=901.0, f=WAKING))) == {1: "s0"}


def test_the_solver_gives_the_ready_card_to_the_job_that_loses_least_by_it():
    plan = plan_for(sleepy(FAST_AND_SLOW, job(1, HEAVY), job(2, LIGHT), f=ASLEEP))
    assert (places(plan), plan.wakes) == ({2: "s0"}, {"f"})


def test_a_gang_keeps_its_awake_node_while_the_other_wakes():
    gpus, gang = node("a", "fast") + node("b", "fast"), job(1, gpus=2, min_nodes=2, max_nodes=2)
    snapshot = sleepy(gpus, gang, job(2), now_s=LATER_S, a=IDLE, b=ASLEEP)
    plan = plan_for(snapshot, {Setting(HEAVY, "fast", 2, True): estimate_of(50, 230)})
    assert (plan.starts, plan.wakes, plan.sleeps) == ((), {"b"}, set())
    assert 1 in plan.reserved_for


def test_a_job_runs_on_until_the_node_that_it_moves_to_is_ready():
    running = job(1, on="s0", **MOVABLE)
    for state, wakes, stops in ((ASLEEP, {"f"}, {}), (WAKING, set(), {}), (IDLE, set(), {1: "f0"})):
        plan = plan_for(sleepy(FAST_AND_SLOW, running, now_s=LATER_S, f=state))
        assert (plan.wakes, moves(plan), plan.sleeps) == (wakes, stops, set())


def test_a_move_that_cannot_pay_for_a_wake_up_is_not_made():
    running = job(1, on="s0", remaining_work=20_000.0, **MOVABLE)
    assert moves(plan_for(sleepy(FAST_AND_SLOW, running, now_s=LATER_S))) == {1: "f0"}
    assert not plan_for(sleepy(FAST_AND_SLOW, running, now_s=LATER_S, f=ASLEEP)).wakes


def test_a_node_sleeps_after_its_idle_time_unless_it_is_in_use_or_kept_awake():
    gpus = [gpu for each in "abcde" for gpu in node(each, "fast")]
    nodes = {"a": IDLE, "b": KEPT_AWAKE, "c": IDLE._replace(idle_since_s=1.0), "d": IDLE, "e": IDLE}
    on_cores = (CpuJob(2, nodes=("e",)),)
    assert plan_for(
        sleepy(gpus, job(1, on="d0"), now_s=600.0, cpu_jobs=on_cores, **nodes)
    ).sleeps == {"a"}


@pytest.mark.parametrize(
    ("spare", "sleeps", "wakes"),
    [
        ((), {"a", "b"}, set()),
        ((("", 2),), {"b"}, set()),
        ((("", 5),), set(), {"s"}),
        ((("slow", 1), ("", 2)), {"a", "b"}, {"s"}),
    ],
)
def test_spare_gpus_stay_awake_or_are_woken(spare, sleeps, wakes):
    gpus = node("a", "fast", 2) + node("b", "fast", 2) + node("s", "slow", 2)
    plan = plan_for(sleepy(gpus, now_s=LATER_S, a=IDLE, b=IDLE, s=ASLEEP), spare_gpus=spare)
    assert (plan.sleeps, plan.wakes) == (sleeps, wakes)


def test_a_job_with_no_gpu_takes_idle_cores_that_are_awake_and_else_wakes_a_node():
    jobs = (CpuJob(1, cpus=12), CpuJob(2, cpus=12))
    snapshot = sleepy(node("a", "fast"), cpu_jobs=jobs, cores=ASLEEP)
    plan = plan_for(replace(snapshot, nodes=(*snapshot.nodes, Node("cores", 16, 64.0))))
    assert [(each.job_id, each.placements[0].node) for each in plan.cpu_starts] == [(1, "a")]
    assert (plan.wakes, reason(plan, 2)) == ({"cores"}, "Its node, cores, is waking from sleep.")


def test_a_slower_limit_pays_for_the_host_that_it_keeps_awake():
    def limit_w(host_w):
        return limits(plan_for(scene(node("a", "fast", host_w=host_w, **SETTABLE), job(1))))[1]

    assert (limit_w(0.0), limit_w(1000.0)) == (175, None)


def test_validate_refuses_a_start_on_a_sleeping_node_and_sleep_under_a_job():
    gpus = node("a", "fast")
    start = plan_for(scene(gpus, job(1)))
    assert validate(start, sleepy(gpus, job(1), a=WAKING)) == [
        "node a is given a job, and is not awake"
    ]
    sleep = plan_for(sleepy(gpus, now_s=LATER_S, a=IDLE))
    for changed in (sleepy(gpus, job(1, on="a0"), a=IDLE), sleepy(gpus, a=KEPT_AWAKE), scene(gpus)):
        assert validate(sleep, changed) == [
            "node a may not sleep, since it is in use or kept awake"
        ]
