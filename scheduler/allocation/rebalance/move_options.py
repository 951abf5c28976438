"""Where else a job could run, with what that would save and what the move would cost."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.costs.move_costs import MoveCosts
from scheduler.allocation.costs.power_curves import PowerCurve, has_speed
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment, remembered
from scheduler.allocation.state.power_limits import measured, pace, under_floor

# A place where the job runs under its floor counts as this many times its price.
_REPAIR = 10.0
# A still better GPU often comes free before a move has paid off, so its cost counts double.
CAUTION = 2.0


class MoveOption(NamedTuple):
    """The move takes `saved` off the job's price, which is the share `saving` of it."""

    job: Job
    to: PowerCurve
    saved: float
    cost: float
    saving: float
    is_repair: bool


def options_of_start(
    assignment: GpuAssignment, candidates_of: Mapping[Job, Candidates], costs: MoveCosts
) -> list[MoveOption]:
    """Of a job that is about to start, and would wait for another's GPUs instead."""
    job, here = assignment.jobs[0], assignment.curve
    if len(assignment.jobs) > 1 or job.service:
        return []
    others = (curve for curve in candidates_of[job].choices if curve is not here.base)
    savings = ((there, here.best.score - there.best.score) for there in others)
    return [
        MoveOption(job, there, saved, costs.of_putting_off, saved / here.best.score, False)
        for there, saved in savings
    ]


def options_of_running(
    assignment: GpuAssignment, candidates_of: Mapping[Job, Candidates], costs: MoveCosts
) -> list[list[MoveOption]]:
    """For each of its jobs that has any. They hold for as long as the assignment does."""
    if MoveOption not in assignment.known:
        by_job = (
            list(_options(assignment, index, candidates_of, costs))
            for index, estimate in enumerate(assignment.curve.top.estimates)
            if assignment.jobs[index].checkpointable and has_speed(estimate)
        )
        assignment.known[MoveOption] = [options for options in by_job if options]
    return assignment.known[MoveOption]


@remembered
def beyond_the_limit(assignment: GpuAssignment) -> list[int]:
    """The jobs that are under their floor although the power limit is as high as it goes."""
    return under_floor(assignment) if assignment.limit_w is None else []


def _options(
    assignment: GpuAssignment, index: int, candidates_of: Mapping[Job, Candidates], costs: MoveCosts
) -> Iterator[MoveOption]:
    job, here = assignment.jobs[index], assignment.curve
    candidates, price = candidates_of[job], here.best.price
    if len(assignment.jobs) > 1:
        price -= candidates_of[assignment.jobs[1 - index]].curves[here.shape].best.price
    floor = candidates.priced.floor
    too_slow = beyond_the_limit(assignment)
    # A job that shares leaves no place to others, so it moves only for its own sake.
    most_price = price if len(assignment.jobs) > 1 and not too_slow else math.inf
    own_pace = pace(assignment, index) if floor else 1.0
    for there in candidates.choices:
        is_twin = there.points is here.base.points
        if there is here.base or there.best.price >= most_price or (is_twin and not too_slow):
            continue
        if floor:
            low = there.top.estimates[0].low * own_pace
            is_faster = index in too_slow and low > (measured(job) or 0.0) * 1.1
            if low < floor and not is_faster:
                continue
        saved = (_REPAIR * here.best.price if too_slow else price) - there.best.price
        cost = costs.of_moving(candidates, there) * (1 if too_slow else CAUTION)
        saving = 1 - there.best.price / price if price > 0 else 0.0
        yield MoveOption(job, there, saved, cost, saving, bool(too_slow))
