"""The speed at which a job ends within its time limit, where its work and its speed are known.

Jobs with equal floors are priced and counted together, so a floor is rounded up to one of a few.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

from scheduler.allocation.costs.power_curves import PowerCurve, has_speed
from scheduler.allocation.model.snapshot import Job

# The share of a time limit that is kept for what a speed leaves out, such as the last save.
_RESERVE = 0.1
# A job that needs at most this many times its best speed may yet end within its time limit.
_OPTIMISM = 1.1
_STEP = 1.05
# Below its slowest speed alone, a floor only rules out partners. These shares of that speed are
# then the steps, and under the last one no partner is expected to matter.
_SLOW_STEPS = (0.5, 0.8)
_NEGLIGIBLE = 0.25


class SpeedRange(NamedTuple):
    """The lowest and highest speed to expect of a job alone, on any GPU and at any power limit."""

    lowest: float
    highest: float

    @classmethod
    def of(cls, curves: Iterable[PowerCurve]) -> "SpeedRange":
        estimates = (point.estimates[0] for curve in curves for point in curve.points)
        known = [each for each in estimates if has_speed(each) and each.throughput > 0]
        lows, highs = [each.low for each in known], [each.high for each in known]
        return cls(min(lows, default=0.0), max(highs, default=0.0))


def time_floor(job: Job, speeds: SpeedRange, in_traffic: bool, now_s: float) -> float:
    """0 if the job's end cannot be foreseen, or if it would make its limit anywhere or nowhere."""
    limit_s, past, work = job.time_limit_s or 0.0, job.past_run, job.remaining_work
    left_s = limit_s - (past.overhead_s if past else 0.0)
    work_is_traffic = False
    if work is not None and job.started_s is not None:
        left_s = limit_s - (now_s - job.started_s)
    elif work is None and past:
        work, work_is_traffic = past.work, past.in_traffic
    most = speeds.highest * _OPTIMISM
    if not work or work_is_traffic != in_traffic or work > most * left_s:
        return 0.0
    left_s -= _RESERVE * limit_s
    if work >= most * left_s:
        return most
    needed = work / left_s
    if needed <= _NEGLIGIBLE * speeds.lowest:
        return 0.0
    for share in _SLOW_STEPS:
        if needed <= share * speeds.lowest:
            return share * speeds.lowest
    return float(most * _STEP ** math.ceil(math.log(needed / most, _STEP)))
