"""Turns the solver's counts into jobs on devices: largest first, each on the tightest node."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

from scheduler.allocation.cluster import FreeGpus
from scheduler.allocation.ilp import Problem, Solution, SolverError, lifts_hold
from scheduler.allocation.job_classes import JobClass
from scheduler.allocation.options import Assignment, Option
from scheduler.allocation.snapshot import Job


def assign_devices(problem: Problem, solution: Solution) -> list[Assignment]:
    started = solution.jobs_started()
    held_gpu_ids = problem.walk.hold.gpu_ids if problem.walk.hold else frozenset()
    free = FreeGpus(problem.cluster, without=() if lifts_hold(problem, started) else held_gpu_ids)
    unplaced = {job_class: deque(job_class.jobs) for job_class in started}
    hosts: dict[JobClass, list[Job]] = {}

    assignments = []
    for option in sorted(solution.uses, key=_largest_then_fastest):
        for _ in range(solution.uses[option]):
            jobs = tuple(unplaced[seat.job_class].popleft() for seat in option.seats)
            if option.host:
                host_class = option.host.job_class
                if host_class not in hosts:
                    hosts[host_class] = [
                        job for job in host_class.jobs if held_gpu_ids.isdisjoint(job.gpu_ids)
                    ]
                host = hosts[host_class].pop()
                assignments.append(Assignment(option, jobs, host.gpu_ids, host))
            elif gpu_ids := free.take(option.card, option.free_gpus_needed):
                assignments.append(Assignment(option, jobs, gpu_ids))
            else:
                raise SolverError(f"its jobs do not pack onto the {option.card.gpu_type} nodes")
    return [*assignments, *_fill_gaps(problem, assignments, free)]


def _fill_gaps(
    problem: Problem, assignments: Sequence[Assignment], free: FreeGpus
) -> Iterator[Assignment]:
    """A solve that stops short of the optimum may leave a GPU free that a waiting job can use."""
    started_job_ids = {job.id for assignment in assignments for job in assignment.jobs}
    options: dict[JobClass, list[Option]] = defaultdict(list)
    for option in sorted(problem.options, key=lambda option: option.price):
        if not option.is_shared and free.room_for(option.card, option.free_gpus_needed):
            options[option.seats[0].job_class].append(option)
    for job in problem.queue:
        if job.id in started_job_ids:
            continue
        for option in options[problem.class_of[job.id]]:
            if gpu_ids := free.take(option.card, job.gpus):
                yield Assignment(option, (job,), gpu_ids)
                break


def _largest_then_fastest(option: Option) -> tuple[int, float]:
    """Within a class, the jobs that have waited longest get the fastest places."""
    return -option.seats[0].job_class.sample.gpus, -option.seats[0].estimate.throughput
