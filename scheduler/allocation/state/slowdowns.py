"""Bounds how much slower than at its best a job with a time limit runs, where a round puts it.

Too low a bound kills a job that would have fitted, and too high a one lets a runaway job go on for
longer. So each doubt counts for the job.
"""

from collections.abc import Mapping

from scheduler.allocation.common.hardware import Shape
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.power_curves import PowerPoint, has_speed
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.power_limits import Choice
from scheduler.estimates import Estimate
from scheduler.time_limits import Slowdown

# An estimate's 80% interval is made this many times as wide, in the logarithm.
_WIDENING = 2.0
# With no speed, an interval is mostly doubt about the job's unit, which cancels between types.
# The ratio of two types is then taken to be off by up to twice.
_DOUBT_WITH_NO_SPEED = 2.0**0.5
_MOST_DOUBT = 2.5
# Likewise, doubt about a GPU's speed cancels between two settings of that GPU.
_MOST_DOUBT_ON_ONE_CARD = 1.25
_MOST_SLOWDOWN = 50.0


def slowdowns(
    choices: Mapping[GpuAssignment, Choice], candidates_of: Mapping[Job, Candidates]
) -> dict[int, Slowdown]:
    """By job."""
    return {
        job.id: _slowdown(candidates_of[job], assignment, point, index)
        for assignment, (point, _) in choices.items()
        for index, job in enumerate(assignment.jobs)
        if job.time_limit_s is not None and not job.stopping
    }


def gpu_slowdown(candidates: Candidates, shape: Shape) -> float:
    """Alone there, at the default power limit."""
    return _ratio(_best_elsewhere(candidates, shape), _least(candidates.alone(shape)))


def _slowdown(
    candidates: Candidates, assignment: GpuAssignment, point: PowerPoint, index: int
) -> Slowdown:
    job, shape = assignment.jobs[index], assignment.shape
    if point.limit_w is None and len(assignment.jobs) == 1:
        return Slowdown(gpu_slowdown(candidates, shape))
    alone, expected = candidates.alone(shape), point.estimates[index]
    is_comparable = has_speed(alone) and job.from_counters == candidates.priced.in_traffic
    if job.throughput and is_comparable and point is assignment.point:
        elsewhere = _best_elsewhere(candidates, shape)
        on_gpu = _ratio(elsewhere, alone.throughput)
        return Slowdown(on_gpu, _ratio(max(elsewhere, _most(alone)) / on_gpu, job.throughput))
    doubt = min(_doubt(expected), _MOST_DOUBT_ON_ONE_CARD)
    in_setting = _ratio(alone.throughput * doubt, expected.throughput)
    return Slowdown(gpu_slowdown(candidates, shape), in_setting)


def _best_elsewhere(candidates: Candidates, shape: Shape) -> float:
    """The most that it may do with any other type, GPU count or spread that is open to it."""
    if shape not in candidates.best_elsewhere:
        others = (each for each in candidates.curves if _is_another_kind(each, shape))
        speeds = (_most(candidates.alone(each)) for each in others)
        candidates.best_elsewhere[shape] = max(speeds, default=0.0)
    return candidates.best_elsewhere[shape]


def _is_another_kind(one: Shape, other: Shape) -> bool:
    """GPUs of one type have one estimate, whatever their memory or pool."""
    if one.gpu_type != other.gpu_type:
        return True
    return one.gpus > other.gpus or (one.gpus == other.gpus and one.nodes == 1 < other.nodes)


def _most(estimate: Estimate) -> float:
    return estimate.throughput * _doubt(estimate)


def _least(estimate: Estimate) -> float:
    return estimate.throughput / _doubt(estimate)


def _doubt(estimate: Estimate) -> float:
    if not has_speed(estimate) or estimate.throughput <= 0:
        return _DOUBT_WITH_NO_SPEED
    return min(_MOST_DOUBT, float((estimate.high / estimate.throughput) ** _WIDENING))


def _ratio(faster: float, slower: float) -> float:
    return round(min(max(1.0, faster / slower), _MOST_SLOWDOWN), 2) if slower > 0 else 1.0
