"""How cores, memory and storage bandwidth are shared out, and how they bear on the GPU chosen."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import HostPolicy, ShareChange
from scheduler.allocation.model.validate import validate
from scheduler.catalog import Observation, Setting
from scheduler.hosts.demand import DemandCurve, HostRequest
from scheduler.hosts.profile import Profile
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import Share
from scheduler.hosts.tune import tune
from scheduler.simulation.yardsticks import optimum
from tests.allocation.closed_loop import run_rounds
from tests.allocation.scenes import (
    HEAVY,
    LATER_S,
    LIGHT,
    MOVABLE,
    SETTABLE,
    SHARES,
    job,
    moves,
    node,
    places,
    plan_for,
    reason,
    scene,
    shares,
)


def profiled(workload, speeds, **host):
    rows = [
        Observation(Setting(workload, "fast", cpus=cpus), speed, **host)
        for cpus, speed in speeds.items()
    ]
    return {"workload": workload, "profile": Profiles(rows).of(workload)}


# HEAVY does 30 steps/s on a fast card and 10 on a slow one, and here each core allows 3.
HUNGRY = profiled(HEAVY, {1: 3, 2: 6, 4: 12, 10: 30, 16: 30})
FRUGAL = profiled(LIGHT, {1: 100, 4: 100}, held_memory_gb=2 / 1.2, dataset_gb=0.0)
# A step reads 10 MB of 40 GB.
READER = profiled(HEAVY, {1: 30, 4: 30}, held_memory_gb=2 / 1.2, dataset_gb=40.0, read_mb_s=300.0)
# Four GPUs, and so 4 cores and 16 GB for each.
FOUR = node("a", "fast", 4)


def cores(plan):
    return {job_id: share.cpus for job_id, share in shares(plan).items()}


def running(kind, *gpu_ids, first_id=10, **fields):
    return [job(first_id + n, on=gpu_id, **kind, **fields) for n, gpu_id in enumerate(gpu_ids)]


def test_a_hungry_job_gets_the_cores_that_its_frugal_neighbours_do_not_need():
    plan = plan_for(scene(FOUR, job(1, **HUNGRY), *running(FRUGAL, "a1", "a2", "a3")))
    assert cores(plan) == {1: 10, 11: 1, 12: 1}
    assert plan.starts[0].estimate.throughput == 30
    assert "2.50 times as fast" in plan.starts[0].share_reason
    assert "needs no more" in reason(plan, 12)


def test_a_frugal_job_keeps_its_share_while_nobody_needs_it():
    assert shares(plan_for(scene(FOUR, job(1, **FRUGAL)))) == {1: Share(4, 16)}


def test_a_job_with_no_profile_keeps_its_whole_share():
    plan = plan_for(scene(FOUR, job(1, **HUNGRY), *running({}, "a1", "a2", "a3")))
    assert cores(plan) == {1: 4}
    assert plan.starts[0].estimate.throughput == 12
    assert "what its input allows" in reason(plan, 1)


def test_borrowed_cores_go_back_when_newcomers_need_their_share():
    limited = job(1, on="a0", shares=(Share(10, 16),), **HUNGRY)
    assert cores(plan_for(scene(FOUR, limited, job(2)))) == {2: 4}
    assert cores(plan_for(scene(FOUR, limited, job(2), job(3)))) == {1: 8, 2: 4, 3: 4}
    assert cores(plan_for(scene(FOUR, limited, job(2), job(3), job(4))))[1] == 4


def test_the_proportional_policy_ignores_profiles_but_not_their_effect_on_speed():
    snapshot = scene(FOUR, job(1, **HUNGRY), job(2, **FRUGAL))
    plan = plan_for(snapshot, hosts=HostPolicy.PROPORTIONAL)
    assert shares(plan) == {1: Share(4, 16), 2: Share(4, 16)}
    assert plan.starts[0].estimate.throughput == 12


def test_hungry_jobs_are_placed_beside_frugal_ones():
    jobs = [job(n, **(HUNGRY if n < 2 else FRUGAL)) for n in range(8)]
    plan = plan_for(scene([*FOUR, *node("b", "fast", 4)], *jobs))
    assert {places(plan)[0][0], places(plan)[1][0]} == {"a", "b"}
    assert (cores(plan)[0], cores(plan)[1]) == (10, 10)


def test_a_hungry_job_takes_the_node_with_enough_cores_over_a_tighter_one():
    others = [*running({}, "a1", "a2", "a3"), *running(FRUGAL, "b1", "b2", first_id=20)]
    plan = plan_for(scene([*FOUR, *node("b", "fast", 4)], job(1, **HUNGRY), *others))
    assert (places(plan)[1][0], cores(plan)[1]) == ("b", 10)


def test_a_job_that_its_pipeline_limits_is_not_given_the_fastest_gpu():
    gpus = [*node("a", "fast"), *node("b", "slow")]
    plan = plan_for(scene(gpus, job(1, **HUNGRY), cpus=3))
    assert places(plan) == {1: "b0"}
    assert "fast (9 steps/s, limited by its input" in reason(plan, 1)
    assert places(plan_for(scene(gpus, job(1), cpus=3))) == {1: "a0"}


def test_it_is_given_the_fastest_gpu_where_spare_cores_keep_it_busy():
    gpus = [*FOUR, *node("b", "slow", 4)]
    frugal, unknown = running(FRUGAL, "a1", "a2", "a3"), running({}, "a1", "a2", "a3")
    assert places(plan_for(scene(gpus, job(1, **HUNGRY), *frugal, cpus=12))) == {1: "a0"}
    assert places(plan_for(scene(gpus, job(1, **HUNGRY), *unknown, cpus=12)))[1][0] == "b"


def test_spare_cores_are_counted_once_when_two_hungry_jobs_choose_their_gpus():
    gpus = [*FOUR, *node("b", "slow", 4)]
    jobs = job(1, **HUNGRY), job(2, **HUNGRY), *running(FRUGAL, "a2", "a3")
    plan = plan_for(scene(gpus, *jobs, cpus=12))
    assert sorted(gpu_id[0] for gpu_id in places(plan).values()) == ["a", "b"]


def test_a_floor_that_needs_more_cores_gets_the_spare_ones_first():
    jobs = job(1, **HUNGRY), job(2, min_throughput=29.0, **HUNGRY), *running(FRUGAL, "a2", "a3")
    assert cores(plan_for(scene(FOUR, *jobs))).items() >= {1: 4, 2: 10}.items()


def test_a_profile_that_was_still_rising_is_given_more_cores_than_it_was_tried_with():
    still_rising = profiled(HEAVY, {2: 15, 4: 30})
    assert cores(plan_for(scene(FOUR, job(1, **still_rising)))) == {1: 8}


def test_cores_that_nobody_needs_stay_free_for_a_job_that_is_being_profiled():
    jobs = job(1, on="a0", profiling=True), *running(FRUGAL, "a1", "a2", "a3")
    assert cores(plan_for(scene(FOUR, *jobs))) == {10: 1, 11: 1, 12: 1}


def test_a_job_that_is_being_profiled_gets_no_partner_and_keeps_its_limit():
    host = job(1, on="a0", profiling=True, throughput=30.0, **SHARES)
    snapshot = scene(node("a", "fast", **SETTABLE), host, job(2, LIGHT, **SHARES))
    plan = plan_for(snapshot)
    assert (plan.starts, plan.limits) == ((), ())
    assert plan_for(replace(snapshot, running=(replace(host, profiling=False),))).starts


def test_partners_have_half_of_their_gpus_share_each():
    host = job(1, on="a0", shares=(Share(16, 64),), **SHARES)
    snapshot = scene(node("a", "fast"), host, job(2, LIGHT, **SHARES))
    assert shares(plan_for(snapshot)) == {1: Share(8, 32), 2: Share(8, 32)}


def test_a_job_that_holds_over_half_of_its_gpus_memory_share_gets_no_partner():
    host = job(1, on="a0", held_memory_gb=40.0, **SHARES)
    assert places(plan_for(scene(node("a", "fast"), host, job(2, LIGHT, **SHARES)))) == {}


def test_a_job_that_reads_much_gets_its_neighbours_cache_or_bandwidth():
    snapshot = scene(FOUR, job(1, **READER), *running(FRUGAL, "a1", "a2", "a3"), storage_mb_s=200)
    assert plan_for(snapshot, hosts=HostPolicy.PROPORTIONAL).starts[0].estimate.throughput < 8
    assert plan_for(snapshot).starts[0].estimate.throughput == 30


def test_bandwidth_feeds_a_job_where_its_neighbours_hold_their_memory():
    neighbours = running(FRUGAL, "a1", "a2", "a3", held_memory_gb=16.0)
    plan = plan_for(scene(FOUR, job(1, **READER), *neighbours, storage_mb_s=400))
    assert plan.starts[0].estimate.throughput == 30
    assert shares(plan)[1].storage_mb_s > 190
    assert {share.memory_gb for share in shares(plan).values()} == {16}


def test_bandwidth_that_nobody_needs_is_not_kept_from_the_jobs_that_run():
    assert shares(plan_for(scene(FOUR, job(1), storage_mb_s=400))) == {1: Share(4, 16, 400)}


def test_memory_is_never_cut_below_what_a_job_holds():
    grown = job(1, on="a0", held_memory_gb=30.0, shares=(Share(4, 16),), **FRUGAL)
    plan = plan_for(scene(FOUR, grown, job(2, **READER), storage_mb_s=100))
    assert shares(plan)[1].memory_gb == 30


def test_nobody_joins_a_job_on_a_node_whose_memory_is_overdrawn():
    grown = running({}, "a1", "a2", "a3", held_memory_gb=20.0, shares=(Share(4, 20),))
    host = job(1, on="a0", shares=(Share(4, 16),), **SHARES)
    assert not plan_for(scene(FOUR, host, *grown, job(2, LIGHT, **SHARES))).starts


def with_memory(snapshot, **memory_gb):
    nodes = tuple(replace(each, memory_gb=memory_gb[each.name]) for each in snapshot.nodes)
    return replace(snapshot, nodes=nodes)


@pytest.mark.parametrize("gpu_type", ["fast", "slow"])
@pytest.mark.parametrize("held_gb", [100.0, 1000.0])
def test_a_job_starts_only_on_a_node_that_has_what_it_held_or_else_the_largest(gpu_type, held_gb):
    snapshot = scene([*node("a", "fast"), *node("b", gpu_type, 2)], job(1, held_memory_gb=held_gb))
    assert places(plan_for(with_memory(snapshot, a=64.0, b=512.0))) == {1: "b0"}


def test_a_job_is_not_moved_to_a_faster_gpu_whose_node_has_no_room_for_it():
    jobs = job(1, on="b0", memory_gb=40.0, **MOVABLE), *running({}, "a1", "a2", "a3")
    snapshot = scene([*FOUR, *node("b", "slow")], *jobs, now_s=LATER_S)
    assert not plan_for(snapshot).stops


def test_room_to_grow_is_no_reason_to_keep_a_gpu_idle():
    large = profiled(LIGHT, {1: 100, 4: 100}, held_memory_gb=15.0)
    assert len(plan_for(scene(FOUR, *(job(n, **large) for n in range(4)))).starts) == 4


def test_shares_do_not_follow_the_noise_in_a_profile():
    def crowd(kind):
        return [job(1, **kind), *(job(n, held_memory_gb=16.0, **FRUGAL) for n in (2, 3, 4))]

    _, settled = run_rounds(scene(FOUR, *crowd(READER), storage_mb_s=400), 1)
    noisy = replace(READER["profile"], read_mb=READER["profile"].read_mb * 1.02)
    reader, *others = settled.running
    assert not plan_for(replace(settled, running=(replace(reader, profile=noisy), *others))).shares
    afresh = plan_for(scene(FOUR, *crowd({"profile": noisy}), storage_mb_s=400))
    assert shares(afresh)[1] != reader.shares[0]


def test_a_job_gets_exactly_the_cores_and_memory_that_its_user_fixed():
    plan = plan_for(scene(FOUR, job(1, cpus=2, memory_gb=40.0, **HUNGRY)))
    assert shares(plan) == {1: Share(2, 40)}
    assert plan.starts[0].estimate.throughput == 6


def test_a_job_that_fixed_more_than_its_share_starts_where_frugal_jobs_leave_room():
    assert places(plan_for(scene(FOUR, job(1, cpus=12), *running(FRUGAL, "a1", "a2", "a3"))))
    plan = plan_for(scene(FOUR, job(1, cpus=12), *running({}, "a1", "a2")))
    assert not plan.starts
    assert "too few cores" in reason(plan, 1)


def test_a_job_does_not_start_where_fixed_cores_leave_it_less_than_its_share():
    plan = plan_for(scene(FOUR, job(1, on="a0", cpus=14), job(2), job(3, **FRUGAL)))
    assert not plan.starts
    assert places(plan_for(scene(FOUR, job(1, on="a0", cpus=14), job(3, **FRUGAL)))) == {3: "a1"}


def test_small_jobs_cannot_starve_one_that_needs_most_of_a_nodes_memory():
    jobs = job(1, memory_gb=60.0), job(2), job(3), *running({}, "a3")
    plan = plan_for(scene(FOUR, *jobs))
    assert not plan.starts
    assert "It is next" in reason(plan, 1)


def test_a_request_that_no_node_can_meet_says_so_and_holds_nothing():
    plan = plan_for(scene(FOUR, job(1, cpus=17), job(2)))
    assert list(places(plan)) == [2]
    assert "17 cores" in reason(plan, 1)


def test_greedy_leaves_gpus_idle_and_passes_over_jobs_whose_demand_does_not_fit():
    jobs = job(1, **HUNGRY), job(2, **HUNGRY), job(3, **FRUGAL)
    assert list(places(plan_for(scene(FOUR, *jobs), hosts=HostPolicy.GREEDY))) == [1, 3]
    assert list(places(plan_for(scene(FOUR, *jobs)))) == [1, 2, 3]


def test_opt_finds_a_division_that_tune_misses():
    """Five cores are spare. The best buy for a core takes three, and leaves two of no use."""
    jumps = Profile(by_cores=((3, 10), (5, 10), (6, 19)), best_seen=19)
    leaps = Profile(by_cores=((3, 10), (7, 10), (8, 24)), best_seen=24)
    node = Share(11, 64)
    demands = [
        DemandCurve(HostRequest(node, Share(3, 16), profile=each)) for each in (jumps, leaps)
    ]
    assert [share.cpus for share in tune(node, demands)] == [6, 3]
    assert [share.cpus for share in optimum(node, demands)] == [3, 8]


def test_a_starved_job_moves_to_a_node_with_spare_cores_and_stays_there():
    jobs = job(1, on="a0", **HUNGRY, **MOVABLE), *running({}, "a1", "a2", "a3")
    plans, last = run_rounds(scene([*FOUR, *node("b", "fast", 4)], *jobs, now_s=LATER_S), 30)
    assert [moves(plan) for plan in plans if plan.stops] == [{1: "b0"}]
    assert next(each for each in last.running if each.id == 1).shares == (Share(10, 16),)


def test_in_a_full_cluster_a_starved_job_trades_nodes_with_a_frugal_one():
    hungry = running(HUNGRY, "a0", "a1", first_id=1, **MOVABLE)
    frugal = running(FRUGAL, "a2", "a3", "b0", "b1", "b2", "b3", **MOVABLE)
    snapshot = scene([*FOUR, *node("b", "fast", 4)], *hungry, *frugal, now_s=LATER_S)
    plans, last = run_rounds(snapshot, 30)
    assert sum(len(plan.stops) for plan in plans) == 2
    assert [each.shares[0].cpus for each in last.running if each.id < 10] == [10, 10]


def test_a_starved_job_that_is_not_checkpointable_stays():
    jobs = job(1, on="a0", started_s=0.0, **HUNGRY), *running({}, "a1", "a2", "a3")
    assert not plan_for(scene([*FOUR, *node("b", "fast", 4)], *jobs, now_s=LATER_S)).stops


@pytest.mark.parametrize(
    ("fields", "given", "fault"),
    [
        ({}, {"cpus": 5}, "more than its share of cores"),
        ({"cpus": 4}, {"cpus": 3}, "not what its user fixed"),
        ({"held_memory_gb": 10.0}, {"memory_gb": 8.0}, "and holds 10"),
        ({}, {"gpu_ids": ("a1",)}, "GPUs that it does not have"),
    ],
)
def test_validation_refuses_a_bad_change_of_shares(fields, given, fault):
    fair = {"shares": (Share(4, 16),)}
    plan = plan_for(scene(FOUR, job(1, **fields), *running(fair, "a1", "a2", "a3")))
    snapshot = scene(FOUR, job(1, on="a0", **fair, **fields), *running(fair, "a1", "a2", "a3"))
    change = ShareChange(1, (replace(plan.starts[0].placements[0], **given),), "why")
    assert fault in validate(replace(plan, starts=(), shares=(change,)), snapshot)[0]


def test_validation_refuses_a_start_on_a_node_whose_memory_has_since_been_given_away():
    plan = plan_for(scene(FOUR, job(1)))
    later = scene(FOUR, job(1), job(2, on="a3", shares=(Share(4, 60),)))
    assert "would have 76 GB" in validate(plan, later)[0]
