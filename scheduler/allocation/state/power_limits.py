"""Chooses the power limit of every tenancy: the cheapest that holds its floors, under the cap."""

import heapq
import math
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from scheduler.allocation.costs.power_curves import Rung
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import Tenancy

# A running job's limit changes only for this share of its price.
MIN_GAIN = 0.01
# A running job is slowed only to this far above its floor, so that noise does not undo it.
_FLOOR_MARGIN = 1.03


class Cause(Enum):
    PRICE = auto()
    FLOOR = auto()
    CAP = auto()


class Choice(NamedTuple):
    rung: Rung
    cause: Cause


def measured(job: Job) -> float | None:
    """Its speed in its own unit. A service's shows the demand on it, and not what it could do."""
    return None if job.service or job.from_counters else job.throughput


def pace(tenancy: Tenancy, index: int) -> float:
    """A job's measured speed as a share of its estimate, if it is slower than that."""
    speed, rung = measured(tenancy.jobs[index]), tenancy.rung
    if speed is None or rung is None or rung.estimates[index].throughput <= 0:
        return 1.0
    if tenancy.ladder.customers[index].in_traffic:
        return 1.0
    return min(1.0, speed / rung.estimates[index].throughput)


def under_floor(tenancy: Tenancy) -> list[int]:
    """The places in the tenancy of the jobs whose speed or clock showed them under their floor."""
    customers = tenancy.ladder.customers
    if not (customers[0].floor or customers[-1].floor) or tenancy.is_new:
        return []
    too_slow = []
    for index, job in enumerate(tenancy.jobs):
        speed = measured(job)
        if customers[index].in_traffic:
            speed = _least_speed_by_clock(tenancy, index) if tenancy.limit_w else None
        if speed is not None and speed < customers[index].floor:
            too_slow.append(index)
    return too_slow


def _least_speed_by_clock(tenancy: Tenancy, index: int) -> float | None:
    """A job slows by no more than its SM clock does. None until there is a reading of that."""
    job, ladder = tenancy.jobs[index], tenancy.ladder
    if job.throughput is None or job.clock_share is None:
        return None
    top = ladder.top.estimates[index]
    # The floor is a share of the fastest type's speed, so there the counter's error cancels.
    is_fastest = ladder.sweeps[index][-1].throughput >= ladder.customers[index].best_throughput
    return job.clock_share * (top.throughput if is_fastest else top.low)


def _rungs_by_clock(tenancy: Tenancy, present: Rung) -> Sequence[Rung]:
    """For a floor that only the clock can vouch for. The limit falls one step at a time."""
    ladder, job = tenancy.ladder, tenancy.jobs[0]
    customer, at = ladder.customers[0], ladder.rungs.index(present)
    if len(tenancy.jobs) > 1 or customer.hurried or customer.has_unknown_floor:
        return (ladder.top,)
    if job.throughput is None:
        return (present,)
    if (speed := _least_speed_by_clock(tenancy, 0)) is None:
        return (ladder.top,)
    if speed < customer.floor:
        return ladder.rungs[at + 1 :] or (ladder.top,)
    if at == 0 or (ladder.rungs[at - 1].limit_w or 0) <= job.too_low_limit_w:
        return ladder.rungs[at:]
    # The clock will fall at least as far as the speed is expected to.
    now, then = (rung.estimates[0].throughput for rung in (present, ladder.rungs[at - 1]))
    may_hold = speed * min(then, now) >= customer.floor * _FLOOR_MARGIN * now
    return ladder.rungs[at - may_hold :]


def usable_rungs(tenancy: Tenancy) -> Sequence[Rung]:
    """The limits that hold the floors, going by the jobs' own speeds where they were measured."""
    ladder, present = tenancy.ladder, tenancy.rung
    if present is None:
        return ladder.usable
    if tenancy.jobs[0].is_unreachable:
        return (present,)
    if not (ladder.customers[0].floor or ladder.customers[-1].floor):
        return ladder.usable
    if any(customer.in_traffic and customer.floor for customer in ladder.customers):
        return _rungs_by_clock(tenancy, present)
    too_low_w = max(job.too_low_limit_w for job in tenancy.jobs)
    if under_floor(tenancy):
        too_low_w = present.limit_w or math.inf
    if not too_low_w and all(measured(job) is None for job in tenancy.jobs):
        return ladder.usable
    floors = [
        customer.floor * _FLOOR_MARGIN / max(pace(tenancy, index), 1e-9)
        for index, customer in enumerate(ladder.customers)
    ]
    rungs = (rung for rung in ladder.rungs if (rung.limit_w or math.inf) > too_low_w)
    return [
        rung
        for rung in rungs
        if rung is present
        or all(each.low >= floor for each, floor in zip(rung.estimates, floors, strict=True))
    ] or (ladder.top,)


def least_watts(tenancy: Tenancy) -> float:
    return min(rung.watts for rung in usable_rungs(tenancy))


def choose_limits(
    tenancies: Sequence[Tenancy], most_w: float, awaited: Collection[str]
) -> dict[Tenancy, Choice]:
    """`most_w` is what all of them together may draw above idle.

    A job with a time limit is not slowed on `awaited` GPUs, since it would then stay for longer.
    """
    choices = {tenancy: _preferred(tenancy) for tenancy in tenancies}
    for tenancy in tenancies if awaited else ():
        is_timed = any(job.time_limit_s is not None for job in tenancy.jobs)
        if is_timed and any(gpu_id in awaited for gpu_id in tenancy.gpu_ids):
            lowest = tenancy.rung or tenancy.ladder.top
            if (choices[tenancy].rung.limit_w or math.inf) < (lowest.limit_w or math.inf):
                choices[tenancy] = Choice(lowest, Cause.PRICE)
    excess_w = sum(choice.rung.watts for choice in choices.values()) - most_w
    if excess_w > 0:
        excess_w = _squeeze(choices, {each: usable_rungs(each) for each in tenancies}, excess_w)
    if excess_w > 1e-6:
        # The cap protects the room, so it comes before the floors of jobs that already run.
        running = [each for each in tenancies if not (each.is_new or each.jobs[0].is_unreachable)]
        _squeeze(choices, {each: each.ladder.rungs for each in running}, excess_w)
    return choices


def _preferred(tenancy: Tenancy) -> Choice:
    ladder = tenancy.ladder
    if len(ladder.rungs) == 1:
        return Choice(ladder.best, Cause.PRICE)
    present, usable = tenancy.rung, usable_rungs(tenancy)
    if present and (tenancy.is_stopping or (tenancy.jobs[0].profiling and present in usable)):
        return Choice(present, Cause.PRICE)
    best = ladder.best
    if usable is not ladder.usable and (best not in usable or ladder.customers[0].in_traffic):
        best = min(reversed(usable), key=lambda rung: rung.bid)
    if present is None or present is best:
        return Choice(best, Cause.PRICE)
    if present not in usable:
        return Choice(best, Cause.FLOOR)
    is_lower = ladder.rungs.index(best) < ladder.rungs.index(present)
    # Each limit is measured before a lower one is tried.
    if is_lower and any(job.throughput is None and not job.is_unreadable for job in tenancy.jobs):
        return Choice(present, Cause.PRICE)
    must_be_default = best is ladder.top and present.bid < best.bid
    gains = best.bid < present.bid * (1 - MIN_GAIN)
    return Choice(best if gains or must_be_default else present, Cause.PRICE)


def _squeeze(
    choices: dict[Tenancy, Choice], rungs: Mapping[Tenancy, Sequence[Rung]], excess_w: float
) -> float:
    """Lower limits, always where a watt costs least, and return the excess that is left."""
    steps: list[tuple[float, int, Rung]] = []
    tenancies = sorted(rungs, key=lambda tenancy: tenancy.gpu_ids)

    def offer(number: int) -> None:
        now = choices[tenancies[number]].rung
        leaner = [
            ((rung.bid - now.bid) / (now.watts - rung.watts), number, rung)
            for rung in rungs[tenancies[number]]
            if rung.watts < now.watts
        ]
        if leaner:
            heapq.heappush(steps, min(leaner, key=lambda step: (step[0], -step[2].watts)))

    for number in range(len(tenancies)):
        offer(number)
    while steps and excess_w > 0:
        _, number, rung = heapq.heappop(steps)
        excess_w -= choices[tenancies[number]].rung.watts - rung.watts
        choices[tenancies[number]] = Choice(rung, Cause.CAP)
        offer(number)
    return excess_w
