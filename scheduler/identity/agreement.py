"""Says whether two measurements could be of one workload."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from scheduler.catalog import TRAFFIC_UNIT, Observation

# Distances in log speed. Runs of one workload differ by a few percent, and more on a busy host.
ALIKE = math.log(1.15)
UNLIKE = math.log(1.35)
_ROWS_COMPARED = 10
# Speed falls faster than the limit near the bottom of a card's range, but not as its square.
_STEEPEST_WITH_LIMIT = 2
_SAME_SIZE = 0.1
# A row has no core count if its job shared its cores with another.
_WITH_SHARED_CORES = math.log(2)


class _Range(NamedTuple):
    """By how much one setting can be faster than another, in log speed."""

    low: float
    high: float


def disagrees(reading: Observation, rows: Iterable[Observation]) -> bool:
    """Whether none of the rows in the nearest setting allows this speed. Newest rows come first."""
    compared = []
    for row in rows:
        if row.unit != reading.unit and TRAFFIC_UNIT not in (row.unit, reading.unit):
            return True
        if (gain := _gain(reading, row)) is not None and (allowed := _allowed(reading, row)):
            compared.append((allowed, max(allowed.low - gain, gain - allowed.high)))
    if not compared:
        return False
    nearest, _ = min(compared, key=lambda each: each[0].high - each[0].low)
    excesses = [excess for allowed, excess in compared if allowed == nearest]
    return min(excesses[:_ROWS_COMPARED]) > UNLIKE


def distance(reading: Observation, rows: Iterable[Observation]) -> float | None:
    """To the closest row in the very same setting, by speed or by watts. None if there is none."""
    distances = [
        max(abs(gain), abs(_log_ratio(reading.power_w, row.power_w) or 0.0))
        for row in rows
        if row.unit == reading.unit
        and _allowed(reading, row) == (0, 0)
        and (gain := _gain(reading, row)) is not None
    ]
    return min(distances, default=None)


def _gain(reading: Observation, row: Observation) -> float | None:
    if reading.unit == row.unit:
        return _log_ratio(reading.throughput, row.throughput)
    return _log_ratio(_traffic_gb_s(reading), _traffic_gb_s(row))


def _traffic_gb_s(row: Observation) -> float | None:
    return row.throughput if row.unit == TRAFFIC_UNIT else row.traffic_gb_s


def _allowed(reading: Observation, row: Observation) -> _Range | None:
    """More of a resource never slows a job, and speeds it up by no more than in proportion."""
    here, there = reading.setting, row.setting
    if (here.gpu_type, here.gpus, here.spread) != (there.gpu_type, there.gpus, there.spread):
        return None
    gains = [_STEEPEST_WITH_LIMIT * _more_power(reading, row)]
    if bool(here.cpus) == bool(there.cpus):
        gains.append(_more(here.cpus, there.cpus))
    else:
        gains += [-_WITH_SHARED_CORES, _WITH_SHARED_CORES]
    for more in (
        _more(here.memory_gb, there.memory_gb),
        _more(here.storage_mb_s, there.storage_mb_s),
    ):
        gains.append(math.copysign(math.inf, more) if abs(more) > _SAME_SIZE else 0.0)
    return _Range(sum(min(gain, 0.0) for gain in gains), sum(max(gain, 0.0) for gain in gains))


def _more_power(reading: Observation, row: Observation) -> float:
    """The default limit counts as the draw under it, which is all of it that the job used."""
    here_w, there_w = reading.setting.power_limit_w, row.setting.power_limit_w
    if here_w and not there_w and row.power_w:
        there_w = max(here_w, row.power_w)
    elif there_w and not here_w and reading.power_w:
        here_w = max(there_w, reading.power_w)
    return _more(here_w, there_w)


def _more(here: float | None, there: float | None) -> float:
    """The log ratio of two amounts of a resource. None means unlimited."""
    if here and there:
        return math.log(here / there)
    return 0.0 if not (here or there) else -math.inf if here else math.inf


def _log_ratio(one: float | None, other: float | None) -> float | None:
    return math.log(one / other) if one and other else None
