"""Who has which GPUs: one job, or two on one GPU, whether they run already or are to start."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.costs.candidates import Candidates, Pricer
from scheduler.allocation.costs.pairs import Pair, running_curve
from scheduler.allocation.costs.power_curves import PowerCurve
from scheduler.allocation.model.snapshot import Job

Result = TypeVar("Result")


class GpuAssignment:
    """`jobs` are in the order of the curve's. A job with no `gpu_ids` is to start.

    `limit_w` is the power limit in force, and `point` the curve's at that limit. That is None for
    a new assignment, and where the limit is no longer on offer.

    It never changes, and serves round after round while its jobs stay the same. So what follows
    from it alone is kept in `known`.
    """

    def __init__(self, jobs: tuple[Job, ...], gpu_ids: tuple[str, ...], curve: PowerCurve) -> None:
        self.jobs = jobs
        self.gpu_ids = gpu_ids
        self.curve = curve
        self.shape = curve.shape
        self.is_new = not (jobs[0].gpu_ids and jobs[-1].gpu_ids)
        self.is_stopping = jobs[0].stopping or jobs[-1].stopping
        self.limit_w = _limit_in_force_w(jobs)
        self.point = None if self.is_new else curve.at(self.limit_w)
        self.known: dict[object, Any] = {}

    def on_curve(self, curve: PowerCurve) -> "GpuAssignment":
        if curve not in self.known:
            self.known[curve] = GpuAssignment(self.jobs, self.gpu_ids, curve)
        return self.known[curve]

    def stopping(self, replicas: Collection[tuple[int, int]]) -> "GpuAssignment":
        """The same, once these jobs' replicas have been asked to stop."""
        leaving = [job for job in self.jobs if (job.id, job.replica) in replicas]
        jobs = (replace(job, stopping=True) if job in leaving else job for job in self.jobs)
        return GpuAssignment(tuple(jobs), self.gpu_ids, self.curve) if leaving else self


def remembered(function: Callable[[GpuAssignment], Result]) -> Callable[[GpuAssignment], Result]:
    """For a function of an assignment alone."""

    @wraps(function)
    def once(assignment: GpuAssignment) -> Result:
        if function not in (known := assignment.known):
            known[function] = function(assignment)
        return known[function]

    return once


def running_assignments(
    running: Sequence[Job], candidates_of: Mapping[Job, Candidates], pricer: Pricer
) -> tuple[list[GpuAssignment], list[Job]]:
    """The assignments, and the jobs that have none since their needs no longer match their GPUs."""
    by_gpus: dict[tuple[str, ...], tuple[Job, ...]] = {}
    for job in running:
        by_gpus[job.gpu_ids] = (*by_gpus[job.gpu_ids], job) if job.gpu_ids in by_gpus else (job,)
    assignments, others, earlier = [], list[Job](), pricer.recent("assignments")
    for gpu_ids, jobs in by_gpus.items():
        if known := earlier.get(jobs):
            assignments.append(known)
            continue
        shape = pricer.hardware.shape_of(gpu_ids, jobs[0])
        if shape and (curve := _curve(jobs, shape, candidates_of, pricer)):
            assignments.append(GpuAssignment(jobs, gpu_ids, curve))
            if not (jobs[0].floor_varies or jobs[-1].floor_varies):
                earlier[jobs] = assignments[-1]
        else:
            others += jobs
    return assignments, others


def _curve(
    jobs: Sequence[Job], shape: Shape, candidates_of: Mapping[Job, Candidates], pricer: Pricer
) -> PowerCurve | None:
    first, last = candidates_of[jobs[0]], candidates_of[jobs[-1]]
    if len(jobs) == 1:
        return first.curves.get(shape)
    if len(jobs) == 2 and shape in first.curves and shape in last.curves:
        return running_curve(Pair(first, last, shape), _limit_in_force_w(jobs), pricer)
    return None


def _limit_in_force_w(jobs: Sequence[Job]) -> float | None:
    """Of two jobs on one GPU, the higher limit applies."""
    first, last = jobs[0].power_limit_w, jobs[-1].power_limit_w
    return None if first is None or last is None else max(first, last)
