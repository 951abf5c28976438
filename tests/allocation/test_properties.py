"""What holds for any cluster, queue and estimates."""

from collections import Counter
from dataclasses import replace
from itertools import combinations
from unittest import mock

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.common.solver import SolverError
from scheduler.allocation.decide import decide
from scheduler.allocation.model.plan import Policy, PolicyName, SolverStatus
from scheduler.allocation.model.validate import validate
from scheduler.allocation.placement import ilp, partners
from scheduler.allocation.placement.problem import find_due_jobs
from scheduler.allocation.placement.starts import choose_starts, price_options
from scheduler.allocation.round.context import RoundContext
from tests.allocation.random_scenes import (
    WORKLOADS,
    PartlyCounted,
    RandomEstimates,
    random_scene,
    with_everything,
    with_many_users,
    with_sleepers,
    with_unlike_cards,
)
from tests.allocation.scenes import gpus_of, job

seeds = st.integers(0, 2**32)
examples = settings(
    max_examples=100, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)


def assert_is_sound(plan, snapshot):
    assert validate(plan, snapshot) == []
    entries = plan.starts + plan.waits
    services = {each.id for each in snapshot.waiting if each.service}
    mentioned = sorted(entry.job_id for entry in entries if entry.job_id not in services)
    assert mentioned == [each.id for each in snapshot.waiting if each.id not in services]
    assert services <= {entry.job_id for entry in entries}
    assert all(entry.reason for entry in entries + plan.stops + plan.limits)


@settings(examples, max_examples=200)
@given(seeds, st.sampled_from([0, 150, 10_000]))
def test_no_plan_breaks_capacity_memory_a_pin_or_a_floor(seed, speed_price_w):
    snapshot = random_scene(seed, [1, 2, 3, 4, 8], [1, 1, 1, 1, 2, 4], most_jobs=14)
    snapshot, estimates = with_everything(snapshot, seed), RandomEstimates(seed)
    plan = decide(snapshot, estimates, Policy(speed_price_w=speed_price_w))
    assert plan.status is not SolverStatus.GREEDY
    assert_is_sound(plan, snapshot)

    jobs, gpus = {each.id: each for each in snapshot.waiting}, {g.id: g for g in snapshot.gpus}
    jobs_on = Counter(gpu_id for each in snapshot.running for gpu_id in each.gpu_ids)
    for start in plan.starts:
        job = jobs[start.job_id]
        assert start.estimate == estimates.of(start.setting)
        assert start.best_effort or start.estimate.low >= (job.min_throughput or 0)
        for gpu in map(gpus.get, gpus_of(start)):
            jobs_on[gpu.id] += 1
            assert jobs_on[gpu.id] <= 2
            assert gpu.memory_gb >= (job.gpu_memory_gb or 0)
            assert gpu.gpu_type in (job.gpu_types or {gpu.gpu_type})


@examples
@given(seeds, st.sampled_from(list(PolicyName)))
def test_every_policy_makes_a_valid_plan_for_jobs_of_awkward_sizes(seed, name):
    snapshot = with_everything(random_scene(seed, [3, 4, 5, 7], [1, 2, 3, 5], most_jobs=10), seed)
    assert_is_sound(decide(snapshot, RandomEstimates(seed), Policy(name)), snapshot)


@examples
@given(seeds)
def test_a_plan_with_silent_jobs_and_jobs_that_may_wait_is_valid_too(seed):
    snapshot = with_everything(random_scene(seed, [8, 16], [1, 1, 1, 2], most_jobs=4), seed)
    taken = {gpu_id for job in snapshot.running for gpu_id in job.gpu_ids}
    rest = [gpu.id for gpu in snapshot.gpus if gpu.node == "x" and gpu.id not in taken]
    fillers = [job(500 + number, WORKLOADS[0], gpu_id) for number, gpu_id in enumerate(rest)]
    snapshot = replace(
        snapshot,
        waiting=tuple(replace(job, submitted_s=snapshot.now_s) for job in snapshot.waiting),
        running=tuple(
            replace(
                job,
                started_s=snapshot.now_s - 1800,
                from_counters=job.id % 2 == 0,
                clock_share=(None, 0.5, 1.0)[job.id % 3],
            )
            for job in (*snapshot.running, *fillers)
        ),
    )
    plan = decide(snapshot, PartlyCounted(seed), Policy(foresight=10))
    assert plan.status is not SolverStatus.GREEDY
    assert_is_sound(plan, snapshot)


@examples
@given(seeds)
def test_the_greedy_plan_is_valid_too(seed):
    snapshot = with_everything(random_scene(seed, [1, 2, 4, 8], [1, 1, 1, 2, 3], 14), seed)
    with mock.patch.object(ilp, "solve", side_effect=SolverError):
        assert_is_sound(decide(snapshot, RandomEstimates(seed), Policy()), snapshot)


@settings(examples, max_examples=200)
@given(seeds, st.sampled_from([PolicyName.GOGH] * 3 + list(PolicyName)), st.sampled_from([0, 150]))
def test_no_plan_breaks_a_quota_or_enters_a_closed_node(seed, name, most_exact):
    snapshot = with_everything(random_scene(seed, [2, 4, 8], [1, 1, 1, 2, 4], 20), seed)
    snapshot = with_many_users(snapshot, seed)
    with mock.patch.object(ilp, "_MOST_OPTIONS_SOLVED_EXACTLY", most_exact):
        plan = decide(snapshot, RandomEstimates(seed), Policy(name, foresight=50))
    assert plan.status is not SolverStatus.GREEDY
    assert_is_sound(plan, snapshot)
    assert set(plan.expected_starts_s) <= {wait.job_id for wait in plan.waits}


@examples
@given(seeds, st.sampled_from([PolicyName.GOGH] * 3 + list(PolicyName)), st.booleans())
def test_sleeping_nodes_get_no_job_and_never_stall_the_queue(seed, name, is_varied):
    snapshot = with_everything(random_scene(seed, [1, 2, 4], [1, 1, 1, 2, 4], 10), seed)
    if is_varied:
        snapshot = with_unlike_cards(with_many_users(snapshot, seed), seed)
    snapshot, policy = with_sleepers(snapshot, seed), Policy(name, foresight=50)
    plan = decide(snapshot, RandomEstimates(seed), policy)
    assert plan.status is not SolverStatus.GREEDY
    assert_is_sound(plan, snapshot)
    if decide(replace(snapshot, sleepers={}), RandomEstimates(seed), policy).starts:
        assert plan.starts or plan.wakes or any("waking" in each.reason for each in plan.waits)


def assert_solves_a_crowded_scene(seed):
    snapshot = with_everything(random_scene(seed, [4, 8], [1, 1, 1, 2], most_jobs=25), seed)
    plan = decide(snapshot, RandomEstimates(seed), Policy())
    assert plan.status is not SolverStatus.GREEDY
    assert_is_sound(plan, snapshot)


@examples
@given(seeds)
def test_a_plan_that_is_rounded_from_the_relaxation_is_valid_too(seed):
    with mock.patch.object(ilp, "_MOST_OPTIONS_SOLVED_EXACTLY", 0):
        assert_solves_a_crowded_scene(seed)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(examples, max_examples=60)
@given(seeds)
def test_a_plan_from_guessed_partners_is_valid_too(seed):
    with mock.patch.object(partners, "MAX_PAIRS", 4):
        assert_solves_a_crowded_scene(seed)


@settings(examples, max_examples=40)
@given(seeds, st.sampled_from(list(PolicyName)))
def test_a_snapshot_gives_the_same_plan_whatever_the_estimate_cache_has_seen(seed, name):
    before, snapshot = (
        with_everything(random_scene(each, [2, 4], [1, 1, 2], most_jobs=12), each)
        for each in (seed + 1, seed)
    )
    estimate_cache = EstimateCache(RandomEstimates(seed))
    decide(before, estimate_cache, Policy(name))
    plans = [
        decide(snapshot, each, Policy(name))
        for each in (estimate_cache, estimate_cache, RandomEstimates(seed))
    ]
    assert plans[0] == plans[1] == plans[2]


@examples
@given(seeds, st.data())
def test_validation_catches_a_start_moved_onto_a_gpu_that_is_not_free(seed, data):
    snapshot = random_scene(seed, [2, 4], [1], most_jobs=8)
    plan = decide(snapshot, RandomEstimates(seed), Policy())
    assume(plan.starts)
    moved, *others = data.draw(st.permutations(plan.starts))
    taken = {gpu.id for gpu in snapshot.gpus if gpu.unavailable}
    taken.update(each.gpu_ids[0] for each in snapshot.running)
    taken.update(gpus_of(start)[0] for start in others)
    taken.discard(gpus_of(moved)[0])
    assume(taken)
    gpu_id = data.draw(st.sampled_from(sorted(taken)))
    placements = (replace(moved.placements[0], node=gpu_id[0], gpu_ids=(gpu_id,)),)
    broken = replace(plan, starts=(replace(moved, placements=placements), *others))
    assert validate(broken, snapshot)


def price_of(curve, partner_candidates=None):
    """At the best of all its power limits, less what the running job costs alone."""
    price = min(point.score for point in curve.usable if point.limit_w is None or is_tunable(curve))
    return price - (price_of(partner_candidates.curves[curve.shape]) if partner_candidates else 0)


def is_tunable(curve):
    return curve.top.estimates[0].source != "p1" or not curve.top.meets_floor


def every_outcome(problem, queue, taken=frozenset()):
    """Each way to put real jobs on real devices: the jobs started, GPUs taken and the price."""
    if not queue:
        yield frozenset(), taken, 0.0
        return
    first, *rest = queue
    yield from every_outcome(problem, rest, taken)
    for jobs in [[first], *([first, other] for other in rest)]:
        classes = tuple(problem.class_of[each] for each in jobs)
        remaining = [each for each in rest if each not in jobs]
        for option in problem.options:
            if option.classes in (classes, classes[::-1]):
                own_price = price_of(option.curve, option.joins and option.joins.candidates)
                for gpu_ids in devices_for(option, problem, taken):
                    for started, used, price in every_outcome(problem, remaining, taken | gpu_ids):
                        yield started | set(jobs), used, price + own_price


def devices_for(option, problem, taken):
    if option.joins:
        choices = [set(each.gpu_ids) for each in option.joins.jobs]
        return [
            gpu_ids for gpu_ids in choices if gpu_ids.isdisjoint(taken | problem.reserved_gpu_ids)
        ]
    shape, capacity = option.curve.shape, problem.capacity
    return [
        {gpu.id for gpu in chosen}
        for gpus in capacity.hardware.gpus_by_class[shape.gpu_class].values()
        for chosen in combinations(gpus, shape.gpus)
        if not any(gpu.unavailable or capacity.jobs_on[gpu.id] or gpu.id in taken for gpu in chosen)
    ]


@settings(examples, max_examples=200)
@given(seeds)
def test_on_small_cases_the_ilp_equals_brute_force(seed):
    snapshot = random_scene(seed, [1, 2], [1, 1, 1, 2], most_jobs=5)
    context = RoundContext(
        snapshot, EstimateCache(RandomEstimates(seed)), Policy(solver_time_limit_s=None)
    )
    problem = find_due_jobs(price_options(context))
    assume(problem.walk.assignments)
    reservation, due = problem.walk.reservation, problem.walk.due
    cheapest = {}
    for started, used, price in every_outcome(problem, list(problem.class_of)):
        keeps_reserved = (
            not reservation or reservation.job in started or used.isdisjoint(reservation.gpu_ids)
        )
        if due <= started and keeps_reserved:
            cheapest[started] = min(price, cheapest.get(started, price))

    def urgency_of(jobs):
        return sum(problem.urgency.get(each, 0) for each in jobs)

    assignments = next(choose_starts(problem)).starts
    chosen = frozenset(
        each for assignment in assignments for each in assignment.jobs if not each.gpu_ids
    )
    price = sum(
        price_of(
            assignment.curve,
            assignment.jobs[0].gpu_ids and context.candidates_of[assignment.jobs[0]],
        )
        for assignment in assignments
    )
    assert urgency_of(chosen) == max(map(urgency_of, cheapest))
    assert price == pytest.approx(cheapest[chosen], rel=2 * ilp.RELATIVE_GAP)
