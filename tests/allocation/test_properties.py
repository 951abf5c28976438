"""What holds for any cluster, queue and estimates."""

import random
from dataclasses import replace
from itertools import combinations
from unittest import mock

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from scheduler.allocation import ilp
from scheduler.allocation.cluster import Card, Cluster
from scheduler.allocation.decide import decide, pose_problem
from scheduler.allocation.options import Pricing
from scheduler.allocation.plan import Policy, SolverStatus
from scheduler.allocation.validate import validate
from scheduler.catalog import Source, Workload
from tests.allocation.scenes import MEMORY_GB, job, node, scene
from tests.support.table_estimates import estimate_of

WORKLOADS = [Workload(name) for name in "abc"]
SOURCES = [Source.MEASURED] * 4 + [Source.P2] * 3 + [Source.P1]
seeds = st.integers(0, 2**32)
examples = settings(
    max_examples=150, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)


class RandomEstimates:
    """Arbitrary figures, zeros among them, but always the same for a setting."""

    def __init__(self, seed):
        self.seed = seed

    def estimate(self, asked):
        return [self._one(setting) for setting in asked]

    def _one(self, setting):
        dice = random.Random(f"{self.seed} {setting}")
        if dice.random() < 0.08:
            return estimate_of(0)
        speed = dice.uniform(5, 20) * (0.8 if setting.partner else 1)
        source = dice.choice(SOURCES)
        return estimate_of(speed, dice.uniform(20, 300), source, 0 if source.is_observed else 0.2)


def random_job(dice, job_id, sizes):
    return job(
        job_id,
        dice.choice(WORKLOADS),
        gpus=dice.choice(sizes),
        gpu_types=frozenset(dice.choice([[], [], [], [], ["fast"], ["slow", "big"]])),
        min_throughput=dice.choice([None] * 5 + [9.0]),
        min_speed_share=dice.choice([None] * 5 + [0.6]),
        gpu_memory_gb=dice.choice([None, 2.0, 2.0, 2.0, 7.0, 14.0]),
        outgrew_gpu_memory_gb=dice.choice([None] * 9 + [12.0]),
        sharing_group=dice.choice(["lab"] * 6 + ["other", None]),
        workload_named=dice.random() < 0.7,
        not_before_s=dice.choice([0.0] * 9 + [200.0]),
    )


def random_scene(seed, node_sizes, job_sizes, most_jobs):
    dice = random.Random(seed)
    gpus = [
        replace(gpu, unavailable=dice.choice([""] * 9 + ["drained"]))
        for name in "xyz"
        for gpu in node(name, dice.choice(list(MEMORY_GB)), dice.choice(node_sizes))
    ]
    occupied = [gpu.id for gpu in gpus for _ in range(dice.choice([0, 0, 0, 0, 1, 1, 2]))]
    running = [
        replace(random_job(dice, 100 + index, [1]), gpu_ids=(gpu_id,))
        for index, gpu_id in enumerate(occupied)
    ]
    templates = [random_job(dice, 0, job_sizes) for _ in range(most_jobs)]
    count = dice.randint(1, most_jobs)
    return scene(gpus, *running, *(replace(dice.choice(templates), id=n) for n in range(count)))


def assert_is_sound(plan, snapshot):
    assert validate(plan, snapshot) == []
    entries = plan.starts + plan.waits
    assert sorted(entry.job_id for entry in entries) == [each.id for each in snapshot.waiting]
    assert all(entry.reason for entry in entries)


@examples
@given(seeds, st.sampled_from([0, 150, 10_000]))
def test_the_solvers_own_plan_is_valid_and_accounts_for_every_job(seed, speed_price_w):
    snapshot = random_scene(seed, [1, 2, 3, 4, 8], [1, 1, 1, 1, 2, 4], most_jobs=14)
    plan = decide(snapshot, RandomEstimates(seed), Policy(speed_price_w))
    assert plan.status in (SolverStatus.OPTIMAL, SolverStatus.NOT_NEEDED)
    assert_is_sound(plan, snapshot)


@examples
@given(seeds)
def test_jobs_of_awkward_sizes_get_a_valid_plan(seed):
    snapshot = random_scene(seed, [3, 4, 5, 7], [1, 2, 3, 5], most_jobs=10)
    assert_is_sound(decide(snapshot, RandomEstimates(seed), Policy()), snapshot)


@examples
@given(seeds)
def test_the_greedy_plan_is_valid_too(seed):
    snapshot = random_scene(seed, [1, 2, 4, 8], [1, 1, 1, 1, 2, 3, 4], most_jobs=14)
    with mock.patch.object(ilp, "solve", side_effect=ilp.SolverError):
        assert_is_sound(decide(snapshot, RandomEstimates(seed), Policy()), snapshot)


@settings(examples, max_examples=40)
@given(seeds)
def test_the_same_snapshot_gives_the_same_plan(seed):
    snapshot = random_scene(seed, [2, 4], [1, 1, 2], most_jobs=12)
    first, second = (decide(snapshot, RandomEstimates(seed), Policy()) for _ in range(2))
    assert first == second


@examples
@given(seeds, st.data())
def test_validation_catches_a_start_moved_onto_a_gpu_that_is_not_free(seed, data):
    snapshot = random_scene(seed, [2, 4], [1], most_jobs=8)
    plan = decide(snapshot, RandomEstimates(seed), Policy())
    assume(plan.starts)
    moved, *others = data.draw(st.permutations(plan.starts))
    taken = {gpu.id for gpu in snapshot.gpus if gpu.unavailable}
    taken.update(each.gpu_ids[0] for each in snapshot.running)
    taken.update(start.placements[0].gpu_ids[0] for start in others)
    taken.discard(moved.placements[0].gpu_ids[0])
    assume(taken)
    target = Cluster(snapshot).placement((data.draw(st.sampled_from(sorted(taken))),))
    broken = replace(plan, starts=(replace(moved, placements=(target,)), *others))
    assert validate(broken, snapshot)


def every_outcome(problem, queue, taken=frozenset()):
    """Each way to put real jobs on real devices: the jobs started, GPUs taken and the price."""
    if not queue:
        yield frozenset(), taken, 0.0
        return
    first, *rest = queue
    yield from every_outcome(problem, rest, taken)
    for jobs in [[first], *([first, other] for other in rest)]:
        classes = [problem.class_of[each.id] for each in jobs]
        remaining = [each for each in rest if each not in jobs]
        for option in problem.options:
            if [seat.job_class for seat in option.seats] in (classes, classes[::-1]):
                for gpu_ids in devices_for(option, problem, taken):
                    for started, used, price in every_outcome(problem, remaining, taken | gpu_ids):
                        yield started | {each.id for each in jobs}, used, price + option.price


def devices_for(option, problem, taken):
    if option.host:
        held = problem.walk.hold.gpu_ids if problem.walk.hold else frozenset()
        choices = [set(host.gpu_ids) for host in option.host.job_class.jobs]
        return [gpu_ids for gpu_ids in choices if gpu_ids.isdisjoint(taken | held)]
    free = [
        gpu
        for gpu in problem.cluster.gpus.values()
        if problem.cluster.is_free(gpu) and gpu.id not in taken and Card.of(gpu) == option.card
    ]
    choices = combinations(free, option.free_gpus_needed)
    return [{gpu.id for gpu in gpus} for gpus in choices if len({gpu.node for gpu in gpus}) == 1]


@examples
@given(seeds)
def test_on_small_cases_the_ilp_equals_brute_force(seed):
    snapshot = random_scene(seed, [1, 2], [1, 1, 1, 2], most_jobs=5)
    problem = pose_problem(snapshot, RandomEstimates(seed), Pricing(Cluster(snapshot), Policy()))
    assume(problem.walk.assignments)
    hold, due = problem.walk.hold, problem.walk.due_job_ids
    cheapest = {}
    for started, used, price in every_outcome(problem, list(problem.queue)):
        keeps_the_hold = not hold or hold.job.id in started or used.isdisjoint(hold.gpu_ids)
        if due <= started and keeps_the_hold:
            cheapest[started] = min(price, cheapest.get(started, price))
    urgency = ilp.urgencies(problem)

    def urgency_of(job_ids):
        return sum(urgency.get(job_id, 0) for job_id in job_ids)

    solution = ilp.solve(problem, time_limit_s=60)
    chosen = frozenset(
        each.id
        for job_class, count in solution.jobs_started().items()
        for each in job_class.jobs[:count]
    )
    price = sum(option.price * count for option, count in solution.uses.items())
    assert urgency_of(chosen) == max(map(urgency_of, cheapest))
    assert price == pytest.approx(cheapest[chosen], rel=ilp.RELATIVE_GAP)
