"""Tells steady training from warm-up and stalls, in a list of advances."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence

from gogh_agent.measure.speed.advance import Advance

_SHORTEST_STALL_S = 0.25
_RHYTHM_STEPS = 32
_WARM_RATIO = 1.3
_LEVEL_RATIO = 1.2


def duration_s(advances: Iterable[Advance]) -> float:
    return sum(advance.duration_s for advance in advances)


def throughput(advances: Sequence[Advance]) -> float:
    return sum(advance.steps for advance in advances) / duration_s(advances)


def without_stalls(advances: Sequence[Advance], context: Sequence[Advance]) -> list[Advance]:
    """Drop the advances that took far longer than is usual in `context`.

    A wait that comes every few steps, as with a slow data loader, is part of the job's speed.
    """
    if not advances:
        return []
    durations_s = [advance.end_s - advance.start_s for advance in context]
    counts = [advance.steps for advance in context]
    step_s = _median(map(operator.truediv, durations_s, counts))
    allowed_s = max(_SHORTEST_STALL_S, _median(durations_s))
    waits_s, gaps_steps, steps = [], [], 0.0
    for taken_s, count in zip(durations_s, counts):
        if (wait_s := taken_s - count * step_s) > allowed_s:
            waits_s.append(wait_s)
            gaps_steps.append(steps)
            steps = 0.0
        else:
            steps += count
    if len(waits_s) >= 3 and _median(gaps_steps[1:]) <= _RHYTHM_STEPS:
        allowed_s = 3 * _median(waits_s)
    return [one for one in advances if one.duration_s - one.steps * step_s <= allowed_s]


def without_warm_up(advances: Sequence[Advance]) -> list[Advance]:
    """Drop the first advances, for as long as their speed is not that of the last ones."""
    if len(advances) < 2:
        return list(advances)
    last = advances[-max(len(advances) // 3, min(3, len(advances) - 1)) :]
    step_s = _median(advance.step_s for advance in last)
    for index, advance in enumerate(advances):
        if _within(advance.step_s, step_s, _WARM_RATIO):
            return list(advances[index:])
    return []


def is_level(advances: Sequence[Advance]) -> bool:
    middle = len(advances) // 2
    return _within(throughput(advances[:middle]), throughput(advances[middle:]), _LEVEL_RATIO)


def _within(first: float, second: float, ratio: float) -> bool:
    return first <= second * ratio and second <= first * ratio


def _median(values: Iterable[float]) -> float:
    """The lower one of an even number, since stalls only ever lengthen."""
    ordered = sorted(values)
    return ordered[(len(ordered) - 1) // 2]
