from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import PolicyName
from scheduler.catalog import Setting
from tests.allocation.scenes import (
    HEAVY,
    LATER_S,
    LIGHT,
    MOVABLE,
    SHARES,
    job,
    moves,
    node,
    places,
    plan_for,
    reason,
    scene,
)
from tests.support.table_estimates import estimate_of

MIXED = node("f", "fast") + node("s", "slow")
MISPLACED = job(1, HEAVY, on="s0", **MOVABLE)


def later(gpus, *jobs, changes=None, **policy):
    return plan_for(scene(gpus, *jobs, now_s=LATER_S), changes, **policy)


def test_a_job_moves_to_a_gpu_that_has_come_free():
    plan = later(MIXED, MISPLACED)
    assert moves(plan) == {1: "f0"}
    assert reason(plan, 1) == (
        "It moves to fast (30 steps/s expected): the rest of its work costs 53% less."
    )


@pytest.mark.parametrize(
    "change",
    [
        {"checkpointable": False},
        {"remaining_work": 600.0},
        {"started_s": LATER_S - 200},
        {"started_s": None},
        {"gpu_types": frozenset({"slow"})},
    ],
)
def test_a_job_stays_unless_it_may_move_and_gains_more_than_that_costs(change):
    assert moves(later(MIXED, replace(MISPLACED, **change))) == {}


@pytest.mark.parametrize("policy", [{"moves": False}, {"name": PolicyName.FASTEST_FIRST}])
def test_a_policy_without_moves_makes_none(policy):
    assert moves(later(MIXED, MISPLACED, **policy)) == {}


def test_two_jobs_swap_and_then_stay():
    light = job(2, LIGHT, on="f0", **MOVABLE)
    assert moves(later(MIXED, MISPLACED, light)) == {1: "f0", 2: "s0"}
    swapped = replace(MISPLACED, gpu_ids=("f0",)), replace(light, gpu_ids=("s0",))
    assert moves(later(MIXED, *swapped)) == {}


def test_a_job_makes_way_at_a_small_loss_for_one_that_gains_more():
    gpus = MIXED + node("b", "big")
    changes = {
        Setting(LIGHT, "slow"): estimate_of(0),
        Setting(LIGHT, "big"): estimate_of(100, 140),
        Setting(HEAVY, "big"): estimate_of(0),
    }
    plan = later(gpus, MISPLACED, job(2, LIGHT, on="f0", **MOVABLE), changes=changes)
    assert moves(plan) == {1: "f0", 2: "b0"}
    assert "job 1 gains more on its GPUs" in reason(plan, 2)


def test_a_new_job_waits_for_a_running_one_to_make_way():
    plan = later(MIXED, job(2, LIGHT, on="f0", **MOVABLE), job(1, HEAVY))
    assert (moves(plan), places(plan)) == ({2: "s0"}, {})
    assert (
        reason(plan, 1) == "It waits for the GPUs of job 2, which is moving. They suit it better."
    )


def test_a_destination_is_kept_for_the_job_until_it_arrives():
    leaving = replace(MISPLACED, stopping=True, destination=("f0",))
    assert places(later(MIXED, job(0), leaving)) == {}
    requeued = job(1, destination=("f0",), checkpointable=True)
    assert places(later(MIXED, job(0), requeued)) == {0: "s0", 1: "f0"}


def test_a_moved_job_waits_while_its_destination_is_being_vacated():
    other = job(2, LIGHT, on="f0", stopping=True, destination=("s0",), **MOVABLE)
    plan = later(MIXED + node("b", "big"), job(1, destination=("f0",)), other)
    assert places(plan) == {}
    assert "still saving its state" in reason(plan, 1)


def test_a_destination_that_is_lost_is_given_up():
    gpus = node("f", "fast", unavailable="its node is silent") + node("s", "slow")
    assert places(later(gpus, job(1, destination=("f0",)))) == {1: "s0"}


def test_only_a_few_jobs_move_at_once():
    gpus = node("f", "fast", 20) + node("s", "slow", 20)
    jobs = [job(number, on=f"s{number}", **MOVABLE) for number in range(20)]
    assert len(moves(later(gpus, *jobs))) == 6


def test_no_job_moves_onto_gpus_that_are_held_for_a_waiting_one():
    gpus = node("f", "fast", 2) + node("s", "slow")
    assert moves(later(gpus, MISPLACED, job(9, on="f0"), job(2, gpus=2))) == {}


def test_a_pair_is_parted_once_a_gpu_is_free_and_that_is_cheaper():
    pair = [job(number, on="f0", **SHARES, **MOVABLE) for number in (1, 2)]
    assert list(moves(later(node("f", "fast", 2), *pair)).values()) == ["f1"]


def test_a_pair_that_breaks_a_floor_is_parted_even_with_no_gpu_free():
    slowed = job(1, HEAVY, on="f0", min_throughput=23.0, throughput=20.0, **SHARES)
    partner = job(2, LIGHT, on="f0", **SHARES, **MOVABLE)
    plan = later(node("f", "fast"), slowed, partner)
    assert moves(plan) == {2: ""}
    assert "job 1 ran below its speed floor" in reason(plan, 2)
    assert moves(later(node("f", "fast"), replace(slowed, throughput=23.5), partner)) == {}


def test_a_job_that_runs_slower_than_expected_is_not_given_a_partner_again():
    def joined(throughput):
        host = job(
            1, HEAVY, on="f0", min_throughput=20.0, throughput=throughput, started_s=0.0, **SHARES
        )
        return bool(later(node("f", "fast"), host, job(2, LIGHT, **SHARES)).starts)

    assert (joined(30.0), joined(24.0), joined(None)) == (True, False, False)


def test_a_job_under_its_floor_moves_to_a_costlier_type_that_meets_it():
    slowed = job(1, LIGHT, on="s0", min_throughput=90.0, throughput=88.0, **MOVABLE)
    faster = {Setting(LIGHT, "fast"): estimate_of(110, 200)}
    plan = later(MIXED, slowed, changes=faster)
    assert moves(plan) == {1: "f0"}
    assert "ran below its speed floor" in reason(plan, 1)
    assert moves(later(MIXED, replace(slowed, throughput=92.0), changes=faster)) == {}


def test_a_pair_that_gets_less_done_than_by_taking_turns_is_parted():
    pair = [job(number, on="f0", **SHARES, **MOVABLE) for number in (1, 2)]
    plan = later(node("f", "fast"), *pair)
    assert moves(plan) == {2: ""}
    assert "taking turns" in reason(plan, 2)


def test_a_pair_that_gains_little_is_parted_only_under_a_backlog():
    pair = [job(number, on="f0", **SHARES, **MOVABLE) for number in (1, 2)]
    slight = {Setting(HEAVY, "fast", partner=HEAVY): estimate_of(16.5, 250)}
    assert moves(later(node("f", "fast"), *pair, changes=slight)) == {}
    assert moves(later(node("f", "fast"), *pair, job(3), changes=slight)) == {2: ""}
