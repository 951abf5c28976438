"""Keeps an attempt's speeds apart by the counter that gave them, so that any can be withdrawn.

The caller saves the attempt.
"""

from collections.abc import Collection
from operator import attrgetter

from gogh_common.protocol import AttemptReport, SpeedSample
from gogh_web.catalog import recognition
from gogh_web.jobs import progress
from gogh_web.jobs.models import Attempt, Series
from gogh_web.jobs.wording import about
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import TRAFFIC_UNIT

MOST_SERIES = 64

_OUTPUT_WINS = (
    "Its output turned out to show its progress, so the speed read from counters was withdrawn."
)
_NOT_TRAINING = "A count in its output turned out not to be its work, so that speed was withdrawn."


def follow(attempt: Attempt, report: AttemptReport, unit: str) -> None:
    """Go by the counter that the node reads now."""
    if unit != attempt.unit:
        # The mean follows the series of the new unit.
        attempt.unit, attempt.series = unit, attempt.series
        _forget_steady_speed(attempt)
    if report.series is not None and not _find(attempt, report.series, unit):
        add(attempt, report.series, unit)
    if report.speed_source or not attempt.measured_s:
        attempt.speed_source = report.speed_source.value if report.speed_source else ""


def add(attempt: Attempt, number: int, unit: str, speed_sample: SpeedSample | None = None) -> None:
    """Note the series as the latest, and count the `speed_sample` in its mean."""
    old = _find(attempt, number, unit) or Series(number, unit)
    new = old
    if speed_sample is not None:
        speed = mean(
            old.throughput, old.duration_s, speed_sample.throughput, speed_sample.duration_s
        )
        new = Series(number, unit, old.duration_s + speed_sample.duration_s, speed)
        attempt.speed_source = attempt.speed_source or speed_sample.source.value
    attempt.series = [*(one for one in attempt.series if one != old), new][-MOST_SERIES:]


def mean(earlier: float | None, earlier_s: float, latest: float, latest_s: float) -> float:
    if earlier is None or not earlier_s:
        return latest
    return (earlier * earlier_s + latest * latest_s) / (earlier_s + latest_s)


def sum_up(attempt: Attempt) -> None:
    """An attempt that has ended is known by what it spent longest on."""
    if len(attempt.series) > 1:
        attempt.series = sorted(attempt.series, key=attrgetter("duration_s"))


def withdraw(attempt: Attempt, numbers: Collection[int]) -> None:
    """Every report repeats the numbers, and only the first finds them among the attempt's."""
    withdrawn = [one for one in attempt.series if one.number in numbers] if numbers else []
    if not withdrawn:
        return
    if attempt.series[-1] in withdrawn:
        progress.forget(attempt)
    measured = [one for one in attempt.series if one.duration_s]
    if measured and measured[-1] in withdrawn:
        _forget_steady_speed(attempt)
        attempt.too_low_limit_w = 0.0
    attempt.series = [one for one in attempt.series if one not in withdrawn]
    gone = [one.number for one in withdrawn]
    rows, _ = attempt.entries.filter(series__in=gone).delete()
    attempt.forecasts.filter(series__in=gone).update(
        series=None, measured_at=None, measured_s=0, measured_throughput=None, measured_power_w=None
    )
    is_counted = all(one.unit == TRAFFIC_UNIT for one in withdrawn)
    if is_counted:
        # These can no longer be measured, and a setting keeps its first forecast.
        attempt.forecasts.filter(unit=TRAFFIC_UNIT, measured_at=None).delete()
    if rows or any(one.duration_s for one in withdrawn):
        attempt.job.add_event(about(attempt, _OUTPUT_WINS if is_counted else _NOT_TRAINING))
        dispatch.request(registry.REFINE, registry.ALLOCATE)
    if rows:
        recognition.take_back(attempt)


def _find(attempt: Attempt, number: int, unit: str) -> Series | None:
    return next((one for one in attempt.series if (one.number, one.unit) == (number, unit)), None)


def _forget_steady_speed(attempt: Attempt) -> None:
    attempt.steady_throughput = attempt.clock_share = None
