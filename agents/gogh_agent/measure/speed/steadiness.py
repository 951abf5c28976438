"""Tells steady training from warm-up and stalls, in a list of events.

It takes the lower median throughout, since stalls only ever make steps longer.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from statistics import median_low

from gogh_agent.measure.speed.progress_events import ProgressEvent

_SHORTEST_STALL_S = 0.25
_RHYTHM_STEPS = 32
_WARM_RATIO = 1.3
_LEVEL_RATIO = 1.2


def duration_s(events: Iterable[ProgressEvent]) -> float:
    return sum(event.duration_s for event in events)


def throughput(events: Sequence[ProgressEvent]) -> float:
    return sum(event.steps for event in events) / duration_s(events)


def without_stalls(
    events: Sequence[ProgressEvent], context: Sequence[ProgressEvent]
) -> list[ProgressEvent]:
    """Drop the events that took far longer than is usual in `context`.

    A wait that comes every few steps, as with a slow data loader, is part of the job's speed.
    """
    if not events:
        return []
    durations_s = [event.end_s - event.start_s for event in context]
    counts = [event.steps for event in context]
    step_s = median_low(map(operator.truediv, durations_s, counts))
    allowed_s = max(_SHORTEST_STALL_S, median_low(durations_s))
    waits_s, gaps_steps, steps = [], [], 0.0
    for taken_s, count in zip(durations_s, counts):
        if (wait_s := taken_s - count * step_s) > allowed_s:
            waits_s.append(wait_s)
            gaps_steps.append(steps)
            steps = 0.0
        else:
            steps += count
    if len(waits_s) >= 3 and median_low(gaps_steps[1:]) <= _RHYTHM_STEPS:
        allowed_s = 3 * median_low(waits_s)
    return [one for one in events if one.duration_s - one.steps * step_s <= allowed_s]


def without_warm_up(events: Sequence[ProgressEvent]) -> list[ProgressEvent]:
    """Drop the first events, for as long as their speed is not that of the last ones."""
    if len(events) < 2:
        return list(events)
    last = events[-max(len(events) // 3, min(3, len(events) - 1)) :]
    step_s = median_low(event.step_s for event in last)
    for index, event in enumerate(events):
        if _within(event.step_s, step_s, _WARM_RATIO):
            return list(events[index:])
    return []


def is_level(events: Sequence[ProgressEvent]) -> bool:
    middle = len(events) // 2
    return _within(throughput(events[:middle]), throughput(events[middle:]), _LEVEL_RATIO)


def _within(first: float, second: float, ratio: float) -> bool:
    return first <= second * ratio and second <= first * ratio
