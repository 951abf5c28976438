"""Quotas and closed nodes bound what the ILP may choose."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import SolverStatus
from scheduler.allocation.model.snapshot import AccountKey, FairShareState, Service
from scheduler.allocation.model.validate import validate
from tests.allocation.scenes import (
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

FIRST, SECOND, OTHER = (
    AccountKey.of("u1", "lab"),
    AccountKey.of("u2", "lab"),
    AccountKey.of("u3", "other"),
)
USER, PROJECT = FIRST


def limited(snapshot, account, max_gpus):
    return replace(snapshot, fair_shares={account: FairShareState(max_gpus=max_gpus)})


def test_a_user_gets_no_more_than_the_quota_and_others_get_the_rest():
    jobs = [job(1, on="a0", accounts=FIRST), *(job(n, accounts=FIRST) for n in (2, 3, 4))]
    plan = plan_for(limited(scene(node("a", "fast", 4), *jobs, job(5, accounts=SECOND)), USER, 2))
    assert places(plan).keys() == {2, 5}
    assert reason(plan, 4) == (
        "It waits for room under the quota of user u1, 2 GPUs. "
        "Jobs that wait ahead of it count too."
    )
    assert not plan.reserved_for


def test_a_projects_quota_is_shared_between_its_users():
    jobs = [job(n, accounts=FIRST) for n in (1, 2)] + [
        job(3, accounts=SECOND),
        job(4, accounts=OTHER),
    ]
    plan = plan_for(limited(scene(node("a", "fast", 4), *jobs), PROJECT, 2))
    assert places(plan).keys() == {1, 3, 4}
    assert "quota of project lab" in reason(plan, 2)


def test_the_ilp_still_finds_the_cheapest_places_under_a_quota():
    gpus = node("a", "fast") + node("b", "slow") + node("c", "big")
    jobs = job(1, LIGHT, accounts=FIRST), job(2, accounts=FIRST), job(3, accounts=FIRST)
    plan = plan_for(limited(scene(gpus, *jobs), USER, 2))
    assert places(plan) == {1: "b0", 2: "a0"}
    assert plan.status is SolverStatus.OPTIMAL


def test_two_jobs_on_one_gpu_count_as_one():
    jobs = [job(n, LIGHT, accounts=FIRST, **SHARES) for n in (1, 2, 3)]
    plan = plan_for(limited(scene(node("a", "fast", 3), *jobs), USER, 1))
    assert places(plan).keys() == {1, 2}
    assert len(set(places(plan).values())) == 1


@pytest.mark.parametrize(("max_gpus", "started"), [(1, {}), (1.5, {3: "a0"})])
def test_half_of_a_teammates_gpu_counts_as_half(max_gpus, started):
    running = job(1, LIGHT, on="a0", accounts=SECOND, **SHARES), job(2, on="a1", accounts=FIRST)
    snapshot = scene(node("a", "fast", 3), *running, job(3, LIGHT, accounts=FIRST, **SHARES))
    assert places(plan_for(limited(snapshot, USER, max_gpus))) == started


def test_a_users_small_jobs_do_not_keep_their_large_one_out_of_the_quota():
    jobs = job(1, on="a0", accounts=FIRST), job(2, gpus=2, accounts=FIRST), job(3, accounts=FIRST)
    plan = plan_for(limited(scene(node("a", "fast", 4), *jobs, job(4, accounts=SECOND)), USER, 2))
    assert places(plan).keys() == {4}


def test_a_job_that_a_lowered_quota_can_never_hold_blocks_nothing():
    jobs = job(1, gpus=4, accounts=FIRST), job(2, accounts=FIRST)
    plan = plan_for(limited(scene(node("a", "fast", 4), *jobs), USER, 1))
    assert places(plan).keys() == {2}
    assert reason(plan, 1) == "It needs 4 GPUs, which is more than the quota of user u1, 1 GPU."


def test_a_services_replicas_count():
    service = job(1, service=Service(required_rate=100.0, max_replicas=4), accounts=FIRST)
    assert len(plan_for(scene(node("a", "fast", 4), service)).starts) == 4
    assert len(plan_for(limited(scene(node("a", "fast", 4), service), USER, 2)).starts) == 2


def test_a_job_does_not_leave_its_partner_for_a_gpu_beyond_the_quota():
    pair = [job(n, on="a0", accounts=FIRST, **SHARES, **MOVABLE) for n in (1, 2)]
    snapshot = scene(node("a", "fast", 2), *pair, now_s=LATER_S)
    assert "a1" in moves(plan_for(snapshot)).values()
    assert "a1" not in moves(plan_for(limited(snapshot, USER, 1))).values()


def test_validation_catches_a_plan_over_a_quota():
    snapshot = scene(node("a", "fast", 2), job(1, accounts=FIRST), job(2, accounts=FIRST))
    violations = validate(plan_for(snapshot), limited(snapshot, USER, 1))
    assert violations == ["user u1 would have 2 GPUs, over its quota"]


def test_a_job_runs_only_in_the_pools_that_are_open_to_it():
    gpus = node("a", "fast", pool="a") + node("b", "slow", pool="b")
    jobs = [job(n, pools=frozenset(pools)) for n, pools in enumerate(["b", "b", ""])]
    plan = plan_for(snapshot := scene(gpus, *jobs))
    assert places(plan) == {0: "b0"}
    assert "A free fast is on a node that may not run it." in reason(plan, 1)
    assert "map its user to a Unix account" in reason(plan, 2)
    closed = replace(snapshot, waiting=(jobs[1], jobs[2], replace(jobs[2], id=0)))
    assert validate(plan, closed) == ["job 0: may not run on the node of GPU b0"]


def test_a_job_gets_as_many_nodes_as_it_insists_on():
    gpus = node("a", "fast", 2) + node("b", "fast", 2)
    (start,) = plan_for(scene(gpus, job(1, gpus=2, min_nodes=2, max_nodes=2))).starts
    assert {placement.node for placement in start.placements} == {"a", "b"}


def test_a_job_whose_smallest_shape_is_over_a_lowered_quota_keeps_nobody_waiting():
    gpus = [gpu for name in "abcd" for gpu in node(name, "fast")]
    wide = job(1, max_gpus=4, min_nodes=4, max_nodes=4, accounts=FIRST)
    assert set(places(plan_for(limited(scene(gpus, wide, job(2, accounts=FIRST)), USER, 2)))) == {2}


def test_nobody_waits_behind_a_job_that_only_a_services_end_would_make_room_for():
    service = {"service": Service(None, 1), "accounts": FIRST}
    jobs = [job(1, on="a0", **service), job(1, **service)]
    jobs += [job(2, gpus=2, accounts=FIRST), job(3, accounts=FIRST)]
    assert set(places(plan_for(limited(scene(node("a", "fast", 4), *jobs), USER, 2)))) == {3}


def test_a_range_starts_at_the_one_count_that_its_nodes_can_give():
    gpus = [gpu for name in "abc" for gpu in node(name, "fast", 2)]
    (start,) = plan_for(scene(gpus, job(1, gpus=2, max_gpus=8, min_nodes=3, max_nodes=3))).starts
    assert [len(part.gpu_ids) for part in start.placements] == [1, 1, 1]
