"""Chooses each assignment's power limit: the cheapest that meets its floors, under the cap."""

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from scheduler.allocation.costs.power_curves import PowerPoint
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment, remembered

# A running job's limit changes only for this share of its price.
MIN_GAIN = 0.01
# A running job is slowed only to this far above its floor, so that noise does not undo it.
_FLOOR_MARGIN = 1.03


class Cause(Enum):
    PRICE = auto()
    FLOOR = auto()
    CAP = auto()


class Choice(NamedTuple):
    point: PowerPoint
    cause: Cause


def measured(job: Job) -> float | None:
    """Its speed in its own unit. A service's shows the demand on it, and not what it could do."""
    return None if job.service or job.from_counters else job.throughput


def pace(assignment: GpuAssignment, index: int) -> float:
    """A job's measured speed as a share of its estimate, if it is slower than that."""
    speed, point = measured(assignment.jobs[index]), assignment.point
    if speed is None or point is None or point.estimates[index].throughput <= 0:
        return 1.0
    if assignment.curve.jobs[index].in_traffic:
        return 1.0
    return min(1.0, speed / point.estimates[index].throughput)


def under_floor(assignment: GpuAssignment) -> list[int]:
    """The indices of the jobs whose speed or clock showed them under their floor."""
    jobs = assignment.curve.jobs
    if not (jobs[0].floor or jobs[-1].floor) or assignment.is_new:
        return []
    too_slow = []
    for index, job in enumerate(assignment.jobs):
        speed = measured(job)
        if jobs[index].in_traffic:
            speed = _least_speed_by_clock(assignment, index) if assignment.limit_w else None
        if speed is not None and speed < jobs[index].floor:
            too_slow.append(index)
    return too_slow


def _least_speed_by_clock(assignment: GpuAssignment, index: int) -> float | None:
    """A job slows by no more than its SM clock does. None until there is a reading of that."""
    job, curve = assignment.jobs[index], assignment.curve
    if job.throughput is None or job.clock_share is None:
        return None
    top = curve.top.estimates[index]
    # The floor is a share of the fastest type's speed, so there the counter's error cancels.
    is_fastest = curve.sweeps[index][-1].throughput >= curve.jobs[index].best_throughput
    return job.clock_share * (top.throughput if is_fastest else top.low)


def _points_by_clock(assignment: GpuAssignment, present: PowerPoint) -> Sequence[PowerPoint]:
    """For a floor that only the clock can vouch for. The limit falls one step at a time."""
    curve, job = assignment.curve, assignment.jobs[0]
    priced, at = curve.jobs[0], curve.points.index(present)
    if len(assignment.jobs) > 1 or priced.at_risk or priced.has_unknown_floor:
        return (curve.top,)
    if job.throughput is None:
        return (present,)
    if (speed := _least_speed_by_clock(assignment, 0)) is None:
        return (curve.top,)
    if speed < priced.floor:
        return curve.points[at + 1 :] or (curve.top,)
    if at == 0 or (curve.points[at - 1].limit_w or 0) <= job.too_low_limit_w:
        return curve.points[at:]
    # The clock will fall at least as far as the speed is expected to.
    now, then = (point.estimates[0].throughput for point in (present, curve.points[at - 1]))
    may_step_down = speed * min(then, now) >= priced.floor * _FLOOR_MARGIN * now
    return curve.points[at - may_step_down :]


@remembered
def usable_points(assignment: GpuAssignment) -> Sequence[PowerPoint]:
    """The limits that meet the floors, going by the jobs' own speeds where they were measured."""
    curve, present = assignment.curve, assignment.point
    if present is None:
        return curve.usable
    if assignment.jobs[0].is_unreachable:
        return (present,)
    if not (curve.jobs[0].floor or curve.jobs[-1].floor):
        return curve.usable
    if any(priced.in_traffic and priced.floor for priced in curve.jobs):
        return _points_by_clock(assignment, present)
    too_low_w = max(job.too_low_limit_w for job in assignment.jobs)
    if under_floor(assignment):
        too_low_w = present.limit_w or math.inf
    if not too_low_w and all(measured(job) is None for job in assignment.jobs):
        return curve.usable
    floors = [
        priced.floor * _FLOOR_MARGIN / max(pace(assignment, index), 1e-9)
        for index, priced in enumerate(curve.jobs)
    ]
    points = (point for point in curve.points if (point.limit_w or math.inf) > too_low_w)
    return [
        point
        for point in points
        if point is present
        or all(each.low >= floor for each, floor in zip(point.estimates, floors, strict=True))
    ] or (curve.top,)


@remembered
def least_watts(assignment: GpuAssignment) -> float:
    return min(point.watts for point in usable_points(assignment))


def choose_limits(
    assignments: Sequence[GpuAssignment], most_w: float, awaited: Collection[str]
) -> dict[GpuAssignment, Choice]:
    """`most_w` is what all of them together may draw above idle.

    A job with a time limit is not slowed on `awaited` GPUs, since it would then stay for longer.
    """
    choices = {assignment: _preferred(assignment) for assignment in assignments}
    for assignment in assignments if awaited else ():
        is_timed = any(job.time_limit_s is not None for job in assignment.jobs)
        if is_timed and any(gpu_id in awaited for gpu_id in assignment.gpu_ids):
            lowest = assignment.point or assignment.curve.top
            if (choices[assignment].point.limit_w or math.inf) < (lowest.limit_w or math.inf):
                choices[assignment] = Choice(lowest, Cause.PRICE)
    if math.isinf(most_w):
        return choices
    excess_w = sum(choice.point.watts for choice in choices.values()) - most_w
    if excess_w > 0:
        excess_w = _squeeze(choices, {each: usable_points(each) for each in assignments}, excess_w)
    if excess_w > 1e-6:
        # The cap protects the power supply, so it comes before the floors of running jobs.
        running = [each for each in assignments if not (each.is_new or each.jobs[0].is_unreachable)]
        _squeeze(choices, {each: each.curve.points for each in running}, excess_w)
    return choices


@remembered
def _preferred(assignment: GpuAssignment) -> Choice:
    curve = assignment.curve
    if len(curve.points) == 1:
        return Choice(curve.best, Cause.PRICE)
    present, usable = assignment.point, usable_points(assignment)
    if present and (assignment.is_stopping or (assignment.jobs[0].profiling and present in usable)):
        return Choice(present, Cause.PRICE)
    best = curve.best
    if usable is not curve.usable and (best not in usable or curve.jobs[0].in_traffic):
        best = min(reversed(usable), key=lambda point: point.score)
    if present is None or present is best:
        return Choice(best, Cause.PRICE)
    if present not in usable:
        return Choice(best, Cause.FLOOR)
    is_lower = curve.points.index(best) < curve.points.index(present)
    # Each limit is measured before a lower one is tried.
    if is_lower and any(j.throughput is None and not j.is_unreadable for j in assignment.jobs):
        return Choice(present, Cause.PRICE)
    must_be_default = best is curve.top and present.score < best.score
    gains = best.score < present.score * (1 - MIN_GAIN)
    return Choice(best if gains or must_be_default else present, Cause.PRICE)


def _squeeze(
    choices: dict[GpuAssignment, Choice],
    points: Mapping[GpuAssignment, Sequence[PowerPoint]],
    excess_w: float,
) -> float:
    """Lower limits, always where a watt costs least, and return the excess that is left."""
    steps: list[tuple[float, int, PowerPoint]] = []
    assignments = sorted(points, key=lambda assignment: assignment.gpu_ids)

    def offer(number: int) -> None:
        now = choices[assignments[number]].point
        leaner = [
            ((point.score - now.score) / (now.watts - point.watts), number, point)
            for point in points[assignments[number]]
            if point.watts < now.watts
        ]
        if leaner:
            heapq.heappush(steps, min(leaner, key=lambda step: (step[0], -step[2].watts)))

    for number in range(len(assignments)):
        offer(number)
    while steps and excess_w > 0:
        _, number, point = heapq.heappop(steps)
        excess_w -= choices[assignments[number]].point.watts - point.watts
        choices[assignments[number]] = Choice(point, Cause.CAP)
        offer(number)
    return excess_w
