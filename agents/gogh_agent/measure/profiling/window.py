"""One measurement of a job's speed at one core count, which lasts until it can be trusted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gogh_agent.measure.speed import steadiness
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_common.core_search import CHANGE
from gogh_common.protocol import SpeedSource

_SETTLING_S = 1.0
_SHORTEST_S = 4.0
_FEWEST_EVENTS = 6
# A loader's workers deliver in rounds, and each keeps this many batches ready.
_ROUNDS = 6
_PREFETCH = 2
# Traffic does not tell how many batches a job takes, so it is assumed to be a slow one.
_ASSUMED_BATCHES_PER_S = 2.0
# Past this a window ends as soon as it has its fewest events.
_TIMEOUT_S = 30.0


class Reading(NamedTuple):
    throughput: float
    events: list[ProgressEvent]


class Window:
    """`full_speed` is the speed just before this window, if this one has fewer cores."""

    def __init__(self, full_speed: float | None = None, length: float = 1.0) -> None:
        self._shortest_s = length * _SHORTEST_S
        self._full_speed = full_speed
        self._slow_from_s = 0.0
        self._events: list[ProgressEvent] = []

    @property
    def has_begun(self) -> bool:
        return bool(self._events)

    def add(self, event: ProgressEvent, workers: int) -> Reading | None:
        self._events.append(event)
        elapsed_s = steadiness.duration_s(self._events)
        if elapsed_s < _SETTLING_S + self._shortest_s:
            return None
        has_waited = elapsed_s >= _TIMEOUT_S
        latest = self._latest(0 if has_waited else _ROUNDS * workers, has_waited)
        if latest is None:
            return None
        reading = Reading(_slope(latest), latest)
        if has_waited or (_is_level(latest) and self._has_drained(reading, workers)):
            return reading
        return None

    def _latest(self, steps: float, has_waited: bool) -> list[ProgressEvent] | None:
        """The shortest run of latest events that is long enough and begins after settling."""
        events = self._events
        first = next(i for i, one in enumerate(events) if one.end_s >= self._settled_s) + 1
        steady = steadiness.without_stalls(events[first:], events)
        shortest_s = _TIMEOUT_S / 2 if has_waited else self._shortest_s
        duration_s = 0.0
        for count, event in enumerate(reversed(steady), 1):
            duration_s += event.duration_s
            steps -= _batches(event)
            if count >= _FEWEST_EVENTS and duration_s >= shortest_s and steps <= 0:
                return steady[-count:]
        return None

    @property
    def _settled_s(self) -> float:
        return self._events[0].start_s + _SETTLING_S

    def _has_drained(self, reading: Reading, workers: int) -> bool:
        """N prefetched batches hide a loader that is 10% too slow for 10 N steps."""
        if self._full_speed is None:
            return True
        if reading.throughput < (1 - CHANGE) * self._full_speed:
            # The last of them may be at the start of the first reading that shows it.
            self._slow_from_s = self._slow_from_s or reading.events[0].start_s
            return reading.events[0].start_s >= self._slow_from_s + _SETTLING_S
        earlier = (one for one in self._events if one.end_s <= reading.events[0].start_s)
        return sum(map(_batches, earlier)) >= _PREFETCH * workers / CHANGE


def _batches(event: ProgressEvent) -> float:
    is_counted = event.source == SpeedSource.COUNTERS
    return _ASSUMED_BATCHES_PER_S * event.duration_s if is_counted else event.steps


def _is_level(events: Sequence[ProgressEvent]) -> bool:
    middle = len(events) // 2
    slower, faster = sorted([_slope(events[:middle]), _slope(events[middle:])])
    return slower >= (1 - CHANGE) * faster


def _slope(events: Sequence[ProgressEvent]) -> float:
    """Steps against time, by least squares: where a burst of batches is cut then matters little."""
    times_s, steps = [0.0], [0.0]
    for event in events:
        times_s.append(times_s[-1] + event.duration_s)
        steps.append(steps[-1] + event.steps)
    mean_s = sum(times_s) / len(times_s)
    spread = sum((time_s - mean_s) ** 2 for time_s in times_s)
    return sum((time_s - mean_s) * done for time_s, done in zip(times_s, steps)) / spread
