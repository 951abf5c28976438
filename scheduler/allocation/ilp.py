"""The integer program: how often to use each option.

x[o]  how many times option o is used             n[c]  how many jobs of class c start

first maximise   Σ urgency[j] · starts[j]         (waiting costs more than any price)
then minimise    Σ price[o] · x[o]                with every n[c] kept

subject to       Σ seats[o, c] · x[o] = n[c]                     for each waiting class c
                 Σ ⌊gpus[o] / g⌋ · x[o] ≤ Σ ⌊free[node] / g⌋     for each card and job size g
                 Σ x[o] over the options joining h ≤ hosts[h]    for each running class h
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulp

from scheduler.allocation.cluster import Card, Cluster, FreeGpus
from scheduler.allocation.greedy import Walk
from scheduler.allocation.job_classes import JobClass
from scheduler.allocation.options import Option
from scheduler.allocation.snapshot import MAX_JOBS_PER_GPU, Job

# Estimates are far less exact than this, so a closer optimum is not worth the solver's time.
RELATIVE_GAP = 0.002


class SolverError(RuntimeError):
    """The solver ended without a solution."""


@dataclass(frozen=True, slots=True)
class Problem:
    queue: Sequence[Job]
    class_of: Mapping[int, JobClass]
    options: Sequence[Option]
    cluster: Cluster
    walk: Walk


@dataclass(frozen=True, slots=True)
class Solution:
    uses: Mapping[Option, int]
    is_optimal: bool

    def jobs_started(self) -> Counter[JobClass]:
        started: Counter[JobClass] = Counter()
        for option, count in self.uses.items():
            for seat in option.seats:
                started[seat.job_class] += count
        return started


def solve(problem: Problem, time_limit_s: float) -> Solution:
    started = Counter(problem.class_of[job_id] for job_id in problem.walk.due_job_ids)
    urgency = urgencies(problem)
    if not urgency:
        return _place_cheaply(problem, started, time_limit_s)
    admitted = _admit_most_urgent(problem, started, urgency, time_limit_s / 2)
    placed = _place_cheaply(problem, admitted.jobs_started(), time_limit_s / 2)
    return Solution(placed.uses, admitted.is_optimal and placed.is_optimal)


def urgencies(problem: Problem) -> dict[int, int]:
    """By job id, the cost of leaving a contender waiting: per GPU, more the earlier it stands."""
    contenders, hold = _contenders(problem), problem.walk.hold
    urgency = {job.id: (len(contenders) - rank) * job.gpus for rank, job in enumerate(contenders)}
    if hold and hold.job.id in urgency:
        # More than all the later jobs that could share the GPUs that it takes.
        urgency[hold.job.id] = (MAX_JOBS_PER_GPU + 1) * max(urgency.values())
    return urgency


def _contenders(problem: Problem) -> list[Job]:
    """The jobs that are not due but could start, less those too far back to have a chance."""
    free = FreeGpus(problem.cluster)
    free_gpus = sum(free.room_for(card, 1) for card in problem.cluster.gpus_by_card)
    hosts = {option.host.job_class for option in problem.options if option.host}
    most_starts = MAX_JOBS_PER_GPU * free_gpus + sum(len(host.jobs) for host in hosts)

    # Jobs that want the same thing form a line, and only its first `most_starts` can be served.
    lines_of: dict[JobClass, set[object]] = defaultdict(set)
    for option in problem.options:
        for seat in option.seats:
            if option.is_shared:
                lines_of[seat.job_class].add((option, seat.job_class))
            else:
                lines_of[seat.job_class].add((option.card, option.free_gpus_needed))
    lengths: Counter[object] = Counter()
    contenders = []
    for job in problem.queue:
        lines = lines_of[problem.class_of[job.id]]
        if job.id not in problem.walk.due_job_ids:
            if not any(lengths[line] < most_starts for line in lines):
                continue
            contenders.append(job)
        lengths.update(lines)
    return contenders


def _admit_most_urgent(
    problem: Problem, due: Counter[JobClass], urgency: Mapping[int, int], time_limit_s: float
) -> Solution:
    hold = problem.walk.hold
    model = pulp.LpProblem("admission", pulp.LpMaximize)
    starts = {}
    started = {job_class: pulp.LpAffineExpression(constant=n) for job_class, n in due.items()}
    for rank, job_id in enumerate(urgency):
        # A class's count is whole and goes to its most urgent jobs, so these come out whole too.
        category = pulp.LpInteger if hold and job_id == hold.job.id else pulp.LpContinuous
        starts[job_id] = model.add_variable(f"starts_{rank}", 0, 1, category)
        job_class = problem.class_of[job_id]
        started.setdefault(job_class, pulp.LpAffineExpression()).addterm(starts[job_id], 1)
    hold_is_lifted = starts.get(hold.job.id, 0) if hold else 0
    uses = _add_options(model, problem, started, hold_is_lifted)
    model.setObjective(pulp.LpAffineExpression({starts[j]: urgency[j] for j in starts}))
    # On a long queue HiGHS's presolve runs past the time limit.
    return _run(model, uses, time_limit_s, presolve="off")


def _place_cheaply(problem: Problem, started: Counter[JobClass], time_limit_s: float) -> Solution:
    model = pulp.LpProblem("placement", pulp.LpMinimize)
    uses = _add_options(model, problem, started, int(lifts_hold(problem, started)))
    model.setObjective(pulp.LpAffineExpression({x: option.price for option, x in uses.items()}))
    return _run(model, uses, time_limit_s)


def lifts_hold(problem: Problem, started: Counter[JobClass]) -> bool:
    """Whether the job that GPUs are held for is among those that start."""
    hold = problem.walk.hold
    if hold is None:
        return False
    job_class = problem.class_of[hold.job.id]
    return hold.job in job_class.jobs[: started[job_class]]


Uses = Mapping[Option, pulp.LpVariable]


def _add_options(
    model: pulp.LpProblem,
    problem: Problem,
    started: Mapping[JobClass, pulp.LpAffineExpression | int],
    hold_is_lifted: pulp.LpVariable | int,
) -> Uses:
    uses = {
        option: model.add_variable(f"x_{index}", 0, None, pulp.LpInteger)
        for index, option in enumerate(problem.options)
        if all(seat.job_class in started for seat in option.seats)
    }
    held_gpu_ids = problem.walk.hold.gpu_ids if problem.walk.hold else frozenset()
    _every_started_job_has_a_seat(model, uses, started)
    _jobs_fit_the_free_gpus(model, uses, problem.cluster, held_gpu_ids, hold_is_lifted)
    _a_running_job_is_joined_once(model, uses, held_gpu_ids)
    return uses


def _every_started_job_has_a_seat(
    model: pulp.LpProblem, uses: Uses, started: Mapping[JobClass, pulp.LpAffineExpression | int]
) -> None:
    seats = {job_class: pulp.LpAffineExpression() for job_class in started}
    for option, x in uses.items():
        for seat in option.seats:
            seats[seat.job_class].addterm(x, 1)
    for job_class, n in started.items():
        model.addConstraint(seats[job_class] == n)


def _jobs_fit_the_free_gpus(
    model: pulp.LpProblem,
    uses: Uses,
    cluster: Cluster,
    held_gpu_ids: frozenset[str],
    hold_is_lifted: pulp.LpVariable | int,
) -> None:
    """Exact where job sizes divide one another, as 1, 2, 4 and 8 do; otherwise optimistic."""
    all_free, not_held = FreeGpus(cluster), FreeGpus(cluster, without=held_gpu_ids)
    gpus_by_card: dict[Card, dict[pulp.LpVariable, int]] = defaultdict(dict)
    for option, x in uses.items():
        if option.free_gpus_needed:
            gpus_by_card[option.card][x] = option.free_gpus_needed
    for card, gpus in gpus_by_card.items():
        for g in sorted({1, *gpus.values()}):
            taken = pulp.LpAffineExpression({x: gpus[x] // g for x in gpus if gpus[x] >= g})
            room = not_held.room_for(card, g)
            held_room = all_free.room_for(card, g) - room
            model.addConstraint(taken <= room + held_room * hold_is_lifted)


def _a_running_job_is_joined_once(
    model: pulp.LpProblem, uses: Uses, held_gpu_ids: frozenset[str]
) -> None:
    joins: dict[JobClass, list[pulp.LpVariable]] = defaultdict(list)
    for option, x in uses.items():
        if option.host:
            joins[option.host.job_class].append(x)
    for host_class, variables in joins.items():
        hosts = sum(held_gpu_ids.isdisjoint(job.gpu_ids) for job in host_class.jobs)
        model.addConstraint(pulp.lpSum(variables) <= hosts)


def _run(
    model: pulp.LpProblem, uses: Uses, time_limit_s: float, presolve: str = "choose"
) -> Solution:
    solver = pulp.HiGHS(
        msg=False, threads=1, gapRel=RELATIVE_GAP, timeLimit=time_limit_s, presolve=presolve
    )
    model.solve(solver)
    # `status` says Optimal for a solve that was cut off too; only `sol_status` tells them apart.
    if model.sol_status not in (pulp.LpSolutionOptimal, pulp.LpSolutionIntegerFeasible):
        raise SolverError(f"{model.name}: {pulp.LpSolution[model.sol_status]}")
    counts = {option: round(x.value()) for option, x in uses.items()}
    used = {option: count for option, count in counts.items() if count > 0}
    return Solution(used, model.sol_status == pulp.LpSolutionOptimal)
