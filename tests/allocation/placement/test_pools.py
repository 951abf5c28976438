"""Many pools, and jobs with no GPU."""

import random
from dataclasses import replace
from unittest import mock

import pytest

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import Placement, Policy, SolverStatus
from scheduler.allocation.model.snapshot import AccountKey, CpuJob, FairShareState, Node
from scheduler.allocation.model.validate import validate
from scheduler.allocation.placement import ilp
from scheduler.allocation.round.context import RoundContext
from tests.allocation.random_scenes import (
    RandomEstimates,
    random_job,
    random_scene,
    with_everything,
)
from tests.allocation.scenes import LATER_S, job, node, scene


def pooled_scene(seed):
    rng, names = random.Random(seed), "abcdefgh"
    gpus = [
        replace(gpu, pool=name)
        for name in names
        for gpu in node(name, rng.choice(["fast", "slow"]), 2)
    ]
    jobs = [
        replace(random_job(rng, number, [1]), pools=frozenset(rng.sample(names, rng.randint(1, 8))))
        for number in range(24)
    ]
    return scene(gpus, *jobs, now_s=LATER_S)


@pytest.mark.parametrize("seed", range(10))
def test_twin_classes_cost_what_they_would_if_each_were_priced(seed):
    def priced(has_twins):
        snapshot, cache = pooled_scene(seed), EstimateCache(RandomEstimates(seed))
        assert cache.begin_round(snapshot).has_twins
        cache.begin_round(snapshot).has_twins = has_twins
        return {
            each.id: ({c.shape: c.best for c in own.choices}, own.obstacles, own.waived)
            for each, own in RoundContext(snapshot, cache, Policy()).candidates_of.items()
        }

    assert priced(True) == priced(False)


@pytest.mark.parametrize("seed", range(10))
def test_a_program_with_only_a_few_twins_for_each_job_still_gives_a_valid_plan(seed):
    snapshot = pooled_scene(seed)
    with mock.patch.object(ilp, "_MOST_OPTIONS_ON_ALL_TWINS", 0):
        plan = decide(snapshot, RandomEstimates(seed), Policy())
    assert plan.starts
    assert (plan.status is SolverStatus.GREEDY, validate(plan, snapshot)) == (False, [])


def test_rounding_a_relaxation_up_keeps_within_the_gpus_the_cap_and_the_quotas(monkeypatch):
    raised, to_round_up = [], ilp._Program.to_round_up

    def spy(program):
        raised.append(to_round_up(program))
        return raised[-1]

    monkeypatch.setattr(ilp._Program, "to_round_up", spy)
    monkeypatch.setattr(ilp, "_MOST_OPTIONS_SOLVED_EXACTLY", 0)
    monkeypatch.setattr(ilp, "_MOST_OPTIONS_LEFT", 0)
    for seed in range(20):
        quota = {job(0).accounts[0]: FairShareState(max_gpus=9 + seed % 8)}
        snapshot = replace(pooled_scene(seed), power_cap_w=2000 + 100 * seed, fair_shares=quota)
        plan = decide(snapshot, RandomEstimates(seed), Policy())
        assert (plan.status is SolverStatus.GREEDY, validate(plan, snapshot)) == (False, [])
    assert any(raised)


@pytest.mark.parametrize("seed", range(25))
def test_jobs_with_no_gpu_change_nothing_for_the_others(seed):
    rng = random.Random(seed)
    without = with_everything(random_scene(seed, [1, 2, 4], [1, 1, 2], most_jobs=8), seed)
    cpu_jobs = [
        CpuJob(
            1000 + n, rng.choice([1, 4, 16]), rng.choice([None, 8.0]), 0.0, rng.choice([1, 1, 2])
        )
        for n in range(20)
    ]
    snapshot = replace(without, cpu_jobs=tuple(cpu_jobs))
    plain, plan = (decide(each, RandomEstimates(seed), Policy()) for each in (without, snapshot))
    assert validate(plan, snapshot) == []
    assert (plan.starts, plan.shares, plan.stops) == (plain.starts, plain.shares, plain.stops)
    assert plan.cpu_starts
    assert len(plan.cpu_starts) + len(plan.waits) == len(plain.waits) + 20


def cpu_scene(*cpu_jobs):
    nodes = (Node("a", 8, 64.0), Node("b", 8, 64.0))
    return replace(scene([]), nodes=nodes, cpu_jobs=cpu_jobs)


def started(snapshot):
    plan = decide(snapshot, RandomEstimates(0), Policy())
    assert validate(plan, snapshot) == []
    return {start.job_id: start.placements[0].node for start in plan.cpu_starts}


def test_a_large_job_keeps_small_ones_off_the_emptiest_node():
    running = CpuJob(1, 2, nodes=("a",)), CpuJob(2, 6, nodes=("b",))
    small = [CpuJob(number) for number in range(4, 9)]
    assert started(cpu_scene(*running, CpuJob(3, 8), *small)) == {4: "b", 5: "b"}


def test_two_users_share_the_cores_whoever_came_first():
    first, second = AccountKey.of("a", "p"), AccountKey.of("b", "p")
    jobs = [CpuJob(n, 4, accounts=first if n < 10 else second) for n in range(20)]
    assert sorted(started(cpu_scene(*jobs))) == [0, 1, 10, 11]


@pytest.mark.parametrize(
    ("change", "violation"),
    [
        ({"spans": (frozenset("z"),)}, "may not run on these nodes"),
        ({"node_count": 2}, "needs 2 nodes"),
        ({"cpus": 9}, "other cores than it asked for"),
        ({"memory_gb": 17.0}, "would have too much of x"),
        ({"whole_nodes": True}, "cannot be one job's alone"),
        ({"nodes": ("x",)}, "is not waiting"),
    ],
)
def test_validate_catches_a_wrong_start_with_no_gpu(change, violation):
    snapshot = replace(scene(node("x", "fast", 1)), nodes=(Node("x", 8, 64.0),))
    plan = decide(replace(snapshot, cpu_jobs=(CpuJob(1),)), RandomEstimates(0), Policy())
    assert plan.cpu_starts[0].placements == (Placement("x", (), 1, 2.0),)
    changed = replace(snapshot, cpu_jobs=(CpuJob(1, **change),))
    assert violation in " ".join(validate(plan, changed))


def test_validate_catches_a_part_of_a_node_and_a_job_across_its_spans():
    gpus = [replace(gpu, pool=name) for name in "xy" for gpu in node(name, "fast", 2)]
    loose = job(1, gpus=2, min_nodes=2, max_nodes=2)
    plan = decide(scene(gpus, loose), RandomEstimates(1), Policy())
    strict = replace(loose, whole_nodes=True, spans=(frozenset("x"), frozenset("y")))
    assert validate(plan, scene(gpus, strict)) == [
        "job 1: its nodes are not all in one of the sets that it may use",
        "job 1: needs whole nodes, and is given a part of one",
    ]
