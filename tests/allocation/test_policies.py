from collections import Counter
from dataclasses import replace

import pytest

from scheduler.allocation.model.plan import PolicyName
from tests.allocation.scenes import HEAVY, LIGHT, SHARES, job, node, places, plan_for, scene

MIXED = node("f", "fast") + node("s", "slow")


def test_min_power_takes_the_fewest_watts_that_hold_the_floor():
    for floor, gpu_id in [(None, "s0"), (15.0, "f0")]:
        snapshot = scene(MIXED, job(1, HEAVY, min_throughput=floor))
        assert places(plan_for(snapshot, name=PolicyName.MIN_POWER)) == {1: gpu_id}


def test_min_power_packs_jobs_that_would_get_more_done_apart():
    snapshot = scene(node("f", "fast", 2), job(1, **SHARES), job(2, **SHARES))
    assert places(plan_for(snapshot, name=PolicyName.MIN_POWER)) == {1: "f0", 2: "f0"}


def test_fastest_first_serves_the_queue_in_order_whatever_the_cost():
    plan = plan_for(scene(MIXED, job(1, LIGHT), job(2, HEAVY)), name=PolicyName.FASTEST_FIRST)
    assert places(plan) == {1: "f0", 2: "s0"}


def test_type_blind_gives_every_free_gpu_the_same_chance():
    snapshot = scene(node("f", "fast") + node("s", "slow", 3), job(1))
    plans = (plan_for(replace(snapshot, seed=n), name=PolicyName.TYPE_BLIND) for n in range(400))
    assert 70 < Counter(places(plan)[1][0] for plan in plans)["f"] < 130


@pytest.mark.parametrize("name", [PolicyName.TYPE_BLIND, PolicyName.FASTEST_FIRST])
def test_the_baselines_keep_pins_and_never_share(name):
    jobs = [job(n, LIGHT, gpu_types=frozenset({"fast"}), **SHARES) for n in (1, 2)]
    assert places(plan_for(scene(MIXED, *jobs), name=name)) == {1: "f0"}
