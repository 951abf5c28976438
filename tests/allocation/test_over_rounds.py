"""What only shows over many rounds: the allocator settles, and gives nothing up in vain."""

from dataclasses import replace

import pytest

from scheduler.allocation.model.snapshot import Service
from scheduler.catalog import Setting
from tests.allocation.closed_loop import run_rounds
from tests.allocation.scenes import (
    HEAVY,
    LIGHT,
    SETTABLE,
    SHARES,
    TABLE,
    job,
    limits,
    node,
    places,
    scene,
)

MIXED = node("f", "fast", 2) + node("s", "slow", 2)


def where(snapshot, job_id):
    return sorted(each.gpu_ids[0] for each in snapshot.running if each.id == job_id)


def serving(rate, most, *gpu_ids, **fields):
    service = job(5, service=Service(rate, most), **fields)
    replicas = (
        replace(service, gpu_ids=(gpu_id,), replica=number, started_s=0.0)
        for number, gpu_id in enumerate(gpu_ids)
    )
    return service, *replicas


def test_twins_of_unknown_length_never_swap():
    twins = [
        job(n, on=gpu.id, checkpointable=True, started_s=-1e3 * n) for n, gpu in enumerate(MIXED)
    ]
    plans, _ = run_rounds(scene(MIXED, *twins), 30)
    assert not any(plan.stops for plan in plans)


def test_a_swap_is_seen_through_and_not_undone():
    jobs = [job(1, HEAVY, on="s0"), job(2, LIGHT, on="f0"), job(8, on="f1"), job(9, on="s1")]
    jobs[:2] = [replace(each, checkpointable=True, started_s=-1e4) for each in jobs[:2]]
    plans, last = run_rounds(scene(MIXED, *jobs, job(3)), 40)
    assert (where(last, 1), where(last, 2)) == (["f0"], ["s0"])
    assert sum(len(plan.stops) for plan in plans) == 2


@pytest.mark.parametrize("power_cap_w", [None, 330])
def test_a_job_does_not_return_to_a_limit_at_which_it_was_too_slow(power_cap_w):
    def speed_of(each, is_shared):
        expected = TABLE[Setting(HEAVY, "fast", power_limit_w=each.power_limit_w)].throughput
        return 20 if each.id == 1 and (each.power_limit_w or 999) <= too_low_w else expected

    too_low_w = 150 if power_cap_w else 175
    jobs = job(1, min_throughput=21.0), job(2)
    gpus = node("f", "fast", 2, **SETTABLE)
    plans, _ = run_rounds(scene(gpus, *jobs, power_cap_w=power_cap_w), 30, speed_of)
    history = [limits(plan)[1] for plan in plans if 1 in limits(plan)]
    assert history[0] == too_low_w
    assert history[-1] == too_low_w + 25
    assert not any(plan.limits for plan in plans[10:])


def test_a_pair_that_was_parted_for_a_floor_is_not_made_again():
    shares = SHARES | {"checkpointable": True}
    jobs = job(1, LIGHT, **shares), job(2, LIGHT, min_throughput=80.0, **shares)
    plans, _ = run_rounds(
        scene(node("f", "fast"), *jobs), 50, lambda _, shared: 75 if shared else 100
    )
    assert sum(len(plan.stops) for plan in plans) == 1


def test_a_service_at_its_maximum_trades_one_replica_at_a_time_and_keeps_the_gpu_for_it():
    plans, last = run_rounds(scene(MIXED, *serving(55, 2, "s0", "s1")), 12)
    assert where(last, 5) == ["f0", "f1"]
    assert max(len(plan.stops) for plan in plans) == 1

    first = run_rounds(scene(MIXED[1:], *serving(35, 2, "s0", "s1")), 1)[1]
    _, last = run_rounds(replace(first, waiting=(*first.waiting, job(6))), 6)
    assert (where(last, 5), where(last, 6)) == (["f1", "s0"], ["s1"])


@pytest.mark.parametrize(
    ("others", "service", "power_cap_w"),
    [
        ([job(1, on="f0"), job(2, gpus=2)], {}, None),
        ([], {}, 300),
        ([], {"not_before_s": 1e6}, None),
        ([job(1, on="f0"), job(2, on="f1")], {"outgrew_gpu_memory_gb": 12.0}, None),
    ],
    ids=["held", "capped", "backing off", "outgrown"],
)
def test_a_service_keeps_a_replica_whose_successor_could_not_start(others, service, power_cap_w):
    jobs = *others, *serving(20, 1, "s0", **service)
    plans, _ = run_rounds(scene(MIXED[:3], *jobs, power_cap_w=power_cap_w), 3)
    assert not any(plan.stops for plan in plans)


def test_a_service_takes_a_costlier_gpu_when_the_cheapest_is_taken():
    service = job(5, LIGHT, service=Service(50, 2))
    (plan,), _ = run_rounds(scene(MIXED[1:], job(1, on="s0"), job(2, gpus=2), service), 1)
    assert places(plan) == {5: "f1"}


def test_watts_that_a_service_keeps_are_not_waited_for():
    jobs = *serving(None, 1, "f0"), job(6, gpu_types=frozenset({"fast"})), job(7, LIGHT)
    (plan,), _ = run_rounds(scene(MIXED, *jobs, power_cap_w=450), 1)
    assert list(places(plan)) == [7]
