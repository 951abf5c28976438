"""When jobs will be gone from their GPUs: surely, by a time limit, or as their work suggests."""

import math

from scheduler.allocation.costs.power_curves import has_work_speed
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.estimates import Estimate


def latest_end_s(job: Job, now_s: float) -> float:
    """Infinite with no limit. A job that has not started is taken to start now."""
    if job.time_limit_s is None:
        return math.inf
    stay_s = job.time_limit_s + job.given_back_s + job.stop_s
    return max(now_s, (now_s if job.started_s is None else job.started_s) + stay_s)


def expected_end_s(job: Job, estimate: Estimate, now_s: float) -> float:
    if job.stopping:
        return now_s
    speed = None if job.from_counters else job.throughput
    speed = speed or (estimate.throughput if has_work_speed(estimate) else 0.0)
    if job.remaining_work is None or not speed:
        return latest_end_s(job, now_s)
    return min(latest_end_s(job, now_s), now_s + job.remaining_work / speed)


def vacated_s(assignment: GpuAssignment, now_s: float) -> float:
    estimates = (assignment.point or assignment.curve.best).estimates
    pairs = zip(assignment.jobs, estimates, strict=True)
    return max(expected_end_s(job, estimate, now_s) for job, estimate in pairs)
