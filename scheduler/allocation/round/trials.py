"""Gives one job to a GPU type that the site has stopped using on estimates alone.

One wrong reading can make a type look bad for every workload. Nothing then runs on it, so nothing
would ever correct that.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import PowerCurve
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.free_capacity import FreeCapacity

_FEWEST_WORKLOADS = 8


class Trial(NamedTuple):
    job: Job
    curve: PowerCurve


def choose_trial(
    queue: Sequence[Job],
    running: Sequence[Job],
    candidates_of: Mapping[Job, Candidates],
    capacity: FreeCapacity,
) -> Trial | None:
    """The type is idle, and none of many running workloads with a speed was ever seen on it."""
    gpus = capacity.hardware.gpus
    busy = {gpus[gpu_id].gpu_type for gpu_id in capacity.jobs_on if gpu_id in gpus}
    idle = capacity.hardware.available_types - busy
    if not idle or not (job := next((job for job in queue if _is_free_to_try(job)), None)):
        return None
    known = {each for each in {candidates_of[other] for other in running} if each.has_speed}
    if len({candidates.needs.workload for candidates in known}) < _FEWEST_WORKLOADS:
        return None
    candidates = candidates_of[job]
    tried = {
        shape.gpu_type
        for each in (*known, candidates)
        for shape, curve in each.curves.items()
        if shape.gpu_type in idle and any(e.source.is_observed for e in curve.sweeps[0])
    }
    for curve in candidates.choices if candidates.has_speed else ():
        if curve.shape.gpu_type in idle - tried and curve.shape.gpus == 1:
            return Trial(job, curve)
    return None


def _is_free_to_try(job: Job) -> bool:
    return job.gpus == 1 and job.priority <= 0 and not job.service and job.deadline_s is None
