from dataclasses import replace

from scheduler.allocation.model.snapshot import Service
from scheduler.catalog import Source
from scheduler.readiness import NEVER_READY, READY_WITHIN_S
from tests.allocation.scenes import (
    HEAVY,
    LIGHT,
    SETTABLE,
    SHARES,
    UNSEEN,
    gpus_of,
    job,
    limits,
    moves,
    node,
    plan_for,
    reason,
    scene,
)

MIXED = node("f", "fast", 3) + node("s", "slow", 3)


def serve(gpus, rate, most=4, on=(), workload=HEAVY, others=(), started_s=0.0, unready=(), **more):
    """The plan for service 1, whose replicas run on the GPUs in `on`.

    Those on the GPUs in `unready` do not serve, after the seconds that it gives.
    """
    service = job(1, workload, service=Service(rate, most), **SHARES, **more)
    replicas = [
        replace(service, gpu_ids=(gpu_id,), replica=number, started_s=started_s)
        for number, gpu_id in enumerate(on)
    ]
    for gpu_id, ran_s in dict(unready).items():
        number, since_s = on.index(gpu_id), scene(gpus).now_s - ran_s
        replicas[number] = replace(replicas[number], is_serving=False, started_s=since_s)
    return plan_for(scene(gpus, service, *replicas, *others))


def new_types(plan):
    return sorted(start.setting.gpu_type for start in plan.starts if start.job_id == 1)


def test_a_service_gets_the_mix_of_gpus_that_holds_its_rate_for_the_fewest_watts():
    assert new_types(serve(MIXED, 8)) == ["slow"]
    assert new_types(serve(MIXED, 25)) == ["fast"]
    plan = serve(MIXED, 65)
    assert new_types(plan) == ["fast", "fast", "slow"]
    assert sorted(start.replica for start in plan.starts) == [0, 1, 2]
    assert plan.waits == ()


def test_replicas_run_at_the_lowest_limit_that_holds_the_rate():
    gpus = node("f", "fast", **SETTABLE)
    assert [limits(serve(gpus, rate)) for rate in (20, 27, 29.5)] == [{1: 150}, {1: 175}, {1: None}]


def test_a_service_that_holds_its_rate_is_left_alone():
    plan = serve(MIXED, 55, on=["f0", "f1"])
    assert (plan.starts, plan.stops, plan.limits, plan.waits) == ((), (), (), ())


def test_a_higher_rate_adds_a_replica_and_a_lower_one_stops_it():
    (start,) = serve(MIXED, 55, on=["f0"]).starts
    assert (start.replica, start.setting.gpu_type) == (1, "fast")
    (stop,) = serve(MIXED, 25, on=["f0", "f1"]).stops
    assert stop.replica == 1


def test_a_replica_gives_way_to_a_cheaper_one_only_once_that_runs():
    plan = serve(MIXED, 8, on=["f0"])
    assert (new_types(plan), plan.stops) == (["slow"], ())
    assert serve(MIXED, 8, on=["f0", "s0"], started_s=None).stops == ()
    assert [stop.replica for stop in serve(MIXED, 8, on=["f0", "s0"]).stops] == [0]


def stopped(plan):
    return [stop.replica for stop in plan.stops]


def test_a_replica_that_serves_stays_until_its_successor_is_ready():
    plan = serve(MIXED, 8, on=["f0", "s0"], unready={"s0": 600})
    assert (plan.stops, plan.starts) == ((), ())
    assert reason(plan, 1) == "Replica 1 runs, and will be listed once ready on GOGH_PORT."


def test_a_replica_that_serves_is_not_slowed_for_one_that_does_not_yet():
    gpus = node("f", "fast", 2, **SETTABLE)
    plan = serve(gpus, 55, on=["f0", "f1"], unready={"f1": 5})
    assert [change.replica for change in plan.limits if change.replica == 0] == []


def test_of_too_many_replicas_those_that_do_not_serve_go_first():
    assert stopped(serve(MIXED, 25, on=["f0", "f1"], unready={"f0": 5})) == [0]
    assert stopped(serve(MIXED, None, on=["f0", "f1"], unready={"f0": 5})) == [0]
    assert stopped(serve(MIXED, 8, most=1, on=["f0", "s0"], unready={"s0": 5})) == [1]


def test_a_replica_on_a_silent_node_is_not_the_one_that_is_kept():
    def silent(gpu_id):
        return [replace(gpu, unavailable="silent") if gpu.id == gpu_id else gpu for gpu in MIXED]

    assert stopped(serve(silent("f0"), 25, on=["f0", "f1"])) == [0]
    assert 0 not in stopped(serve(silent("s0"), 8, on=["f0", "s0"]))


def test_a_successor_that_never_gets_ready_is_given_up_unless_the_rate_needs_it():
    late = {"s0": READY_WITHIN_S + 1}
    (stop,) = serve(MIXED, 8, on=["f0", "s0"], unready=late).stops
    assert (stop.replica, stop.reason) == (1, NEVER_READY)
    assert serve(MIXED, 35, on=["f0", "s0"], unready=late).stops == ()
    assert serve(MIXED, 8, on=["f0"], moves_lose_work=True).starts == ()
    assert serve(MIXED, 55, on=["f0"], moves_lose_work=True).starts != ()


def test_a_service_that_never_listens_is_still_scaled_and_replaced():
    assert stopped(serve(MIXED, 25, on=["f0", "f1"], unready={"f0": 9e4, "f1": 9e4})) == [1]
    assert stopped(serve(MIXED, 8, on=["f0", "s0"], unready={"f0": 9e4, "s0": 20})) == []
    assert stopped(serve(MIXED, 8, on=["f0", "s0"], unready={"f0": 9e4, "s0": 61})) == [0]
    assert moves(serve(MIXED, 25, most=1, on=["s0"], unready={"s0": 9e4})) == {1: "f0"}


def test_a_service_at_its_maximum_trades_replicas_for_its_rate_but_never_its_last():
    assert serve(MIXED, 8, most=1, on=["f0"]).stops == ()
    plan = serve(MIXED, 25, most=1, on=["s0"])
    assert (plan.stops, plan.starts) == ((), ())
    assert "room for one more replica" in reason(plan, 1)
    plan = serve(MIXED, 55, most=2, on=["s0", "s1"])
    assert (moves(plan), plan.starts) == ({1: "f0"}, ())
    assert serve(MIXED, 55, most=2, on=["s0", "f0"], unready={"f0": 5}).stops == ()


def test_a_rate_that_cannot_be_held_gets_the_most_that_can_and_says_so():
    plan = serve(MIXED, 100, most=2)
    assert new_types(plan) == ["fast", "fast"]
    assert plan.waits[0].reason == (
        "Its replicas can guarantee 60 steps/s of the 100 steps/s required, "
        "and it has its maximum of 2."
    )
    assert "no more GPUs are free" in serve(node("f", "fast"), 100).waits[0].reason


def test_a_service_with_no_gpu_free_waits_like_any_job():
    plan = serve(node("f", "fast"), 10, others=[job(9, on="f0")])
    assert reason(plan, 1) == "Every GPU that it can use (fast) is busy."


def test_a_service_of_unknown_speed_gets_one_replica_to_measure():
    plan = serve(MIXED, 1000, workload=UNSEEN)
    assert [start.estimate.source for start in plan.starts] == [Source.PRIOR]
    assert "no speed yet" in plan.waits[0].reason


def test_a_service_with_no_rate_has_one_replica():
    assert len(serve(MIXED, None).starts) == 1
    assert [stop.replica for stop in serve(MIXED, None, on=["f0", "f1"]).stops] == [1]


def test_a_service_never_shares():
    plan = serve(node("f", "fast"), 10, on=["f0"], others=[job(2, LIGHT, **SHARES)])
    assert plan.starts == ()


def test_two_services_do_not_count_on_the_same_free_gpu():
    second = job(2, service=Service(8, 2))
    plan = serve(node("f", "fast") + node("s", "slow"), 8, others=[second])
    assert {start.job_id: gpus_of(start) for start in plan.starts} == {1: ["s0"], 2: ["f0"]}


def test_a_large_job_does_not_wait_for_gpus_that_a_service_holds():
    gpus = node("f", "fast", 2) + node("s", "slow", 2)
    others = [job(8, on="s0"), job(2, gpus=2), job(3)]
    plan = serve(gpus, 25, on=["f0"], others=others)
    assert [gpus_of(start) for start in plan.starts] == [["f1"]]
    assert "GPUs on s are reserved" in reason(plan, 2)
