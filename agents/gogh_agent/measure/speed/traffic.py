"""Uses a job's GPU memory traffic as its progress while it prints none.

A job moves about the same bytes in each step, whatever the clock, so traffic measures speed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gogh_agent.devices.energy import Load, Meter, mean_load
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_agent.store.programs import Programs
from gogh_agent.store.state import TrafficLedger
from gogh_common.protocol import TRAFFIC_UNIT, UNUSED_PERCENT, SpeedSource

# A driver's own readings are means over up to a second.
_SHORTEST_EVENT_S = 1.0
# For so long after its GPUs begin to work, a job may still turn out to print its progress.
_WAIT_FOR_OUTPUT_S = 4.0
# Output that has counted for this long while the GPUs worked is the job's progress for good. Less
# may be the end of a loop that only shares a sample with the start of their work.
_PROOF_OF_OUTPUT_S = 2.0
# A shorter pause, as for a slow data loader, is part of the job's speed.
_LONGEST_PAUSE_S = 10.0
# The total is known if the counters were read for all but this much of the time.
_MOST_UNREAD_SHARE = 0.05
_MOST_UNREAD_S = 3.0


def job_load(meters: Sequence[Meter], start_s: float, end_s: float, not_before_s: float) -> Load:
    """The mean load of a job's GPUs. Traffic is given only if all report it, and it is enough."""
    loads = [meter.load(start_s, end_s, not_before_s) for meter in meters]
    load = mean_load((one, 1.0) for one in loads)
    traffic = _traffic(meters, loads)
    return load if traffic is not None and traffic.is_enough else load._replace(traffic_gb_s=None)


@dataclass(frozen=True)
class _Traffic:
    """The total over a job's GPUs. `is_enough` says that one has enough to give a speed."""

    gb_s: float
    is_enough: bool


def _traffic(meters: Sequence[Meter], loads: Sequence[Load]) -> _Traffic | None:
    each_gb_s = [load.traffic_gb_s for load in loads if load.traffic_gb_s is not None]
    if not loads or len(each_gb_s) < len(loads):
        return None
    # Rounded, since a mean of readings that are just enough may be a hair under.
    is_enough = any(
        round(gb_s, 6) >= round(meter.least_traffic_gb_s, 6) and gb_s > 0
        for meter, gb_s in zip(meters, each_gb_s)
    )
    return _Traffic(sum(each_gb_s), is_enough)


@dataclass
class _Span:
    """The event being gathered. Traffic was last enough at `seen_s`, for `clear_gb` of its `gb`."""

    start_s: float
    seen_s: float
    gb: float = 0.0
    clear_gb: float = 0.0


class TrafficCounter:
    """Counts one attempt's traffic. Its other `nodes` are assumed to move as much as this one."""

    def __init__(
        self,
        ledger: TrafficLedger,
        meters: Callable[[], Sequence[Meter]],
        programs: Programs,
        nodes: int = 1,
    ) -> None:
        self._ledger = ledger
        self._meters = meters
        self._programs = programs
        self._nodes = nodes
        self._span: _Span | None = None
        self._waiting: list[ProgressEvent] = []
        self._is_paused = False
        self._printed_busy_s = 0.0

    @property
    def moved_gb(self) -> float | None:
        ledger = self._ledger
        is_whole = ledger.unread_s <= max(_MOST_UNREAD_S, _MOST_UNREAD_SHARE * ledger.read_s)
        return ledger.moved_gb if is_whole and ledger.moved_gb else None

    def merge(
        self,
        printed: Sequence[ProgressEvent],
        started_s: float,
        ended_s: float,
        visited_s: float = -1.0,
    ) -> list[ProgressEvent]:
        """The job's new events: those of its output, or else its traffic's.

        Its traffic is unknown up to `visited_s`, when a command of `gogh exec` last used its GPUs.
        """
        events = [event for one in printed for event in self._hear(one)]
        meters, ledger = self._meters(), self._ledger
        since_s = max(ledger.read_until_s, started_s)
        until_s = min([ended_s, *(meter.ledger.sampled_s or 0.0 for meter in meters)])
        if self._span is None:  # So an agent that has just started learns that it was counting.
            events += self._pause(since_s)
        if meters and until_s > since_s:
            ledger.read_until_s = until_s
            self._follow_program(since_s, until_s)
            loads = [meter.load(since_s, until_s, 0.0) for meter in meters]
            traffic = None if visited_s > since_s else _traffic(meters, loads)
            events += self._count(traffic, since_s, until_s)
        return events

    def _hear(self, event: ProgressEvent) -> list[ProgressEvent]:
        """A counter that runs while the GPUs idle, as in preparing data, does not count their work.

        An agent that restarts reads all of the output's events again.
        """
        ledger = self._ledger
        if event.withdraws:
            if ledger.printed_series in (event.series, None):
                ledger.printed_series, self._printed_busy_s = None, 0.0
            return [event]
        if event.steps <= 0 or event.end_s <= ledger.heard_until_s:
            return [] if ledger.is_counting else [event]
        ledger.heard_until_s = event.end_s
        self._follow_program(event.start_s, event.end_s)
        if event.series == ledger.printed_series:
            return [event]
        load = job_load(self._meters(), event.start_s, event.end_s, 0.0)
        if load.traffic_gb_s or (load.utilization_percent or 0.0) > UNUSED_PERCENT:
            self._printed_busy_s += event.duration_s
            if ledger.is_counting or self._printed_busy_s >= _PROOF_OF_OUTPUT_S:
                ledger.printed_series = event.series
        elif ledger.is_counting and load.utilization_percent is not None:
            return []
        self._waiting = []
        if not ledger.is_counting:
            return [event]
        withdrawal = self._event(event.start_s, event.start_s, 0.0)._replace(withdraws=True)
        ledger.withdrawn.append(ledger.series)
        self._begin_series()
        return [withdrawal, event]

    def _follow_program(self, start_s: float, end_s: float) -> None:
        """Of a script's programs, one may print its progress and the next none."""
        ledger, program = self._ledger, self._programs.during(start_s, end_s)
        if program is None or program == ledger.program:
            return
        if ledger.program is not None:
            ledger.printed_series, self._printed_busy_s = None, 0.0
            self._begin_series()
        ledger.program = program

    def _begin_series(self) -> None:
        self._ledger.series -= 1
        self._ledger.is_counting = False
        self._span, self._waiting = None, []

    def _count(
        self, traffic: _Traffic | None, since_s: float, until_s: float
    ) -> list[ProgressEvent]:
        ledger, span = self._ledger, self._span
        if traffic is None:
            ledger.unread_s += until_s - since_s
            return self._pause(since_s)
        gb = self._nodes * traffic.gb_s * (until_s - since_s)
        ledger.read_s += until_s - since_s
        ledger.moved_gb += gb
        if span is None or ledger.printed_series is not None:
            # The sample in which the traffic began is partly set-up.
            self._span = _Span(until_s, until_s) if traffic.is_enough else None
            return []
        span.gb += gb
        if not traffic.is_enough:
            return self._pause(span.seen_s) if until_s - span.seen_s > _LONGEST_PAUSE_S else []
        span.seen_s = until_s
        span.clear_gb += gb
        if until_s - span.start_s < _SHORTEST_EVENT_S:
            return []
        if span.clear_gb < span.gb / 2:
            return self._pause(span.start_s)
        self._span = _Span(until_s, until_s)
        return self._release(self._evenly(span))

    def _evenly(self, span: _Span) -> list[ProgressEvent]:
        """As one long event, a span with a pause in it would be left out as a stall."""
        duration_s = span.seen_s - span.start_s
        count = int(duration_s // _SHORTEST_EVENT_S)
        edges_s = [span.start_s + duration_s * index / count for index in range(count)]
        pieces = zip(edges_s, [*edges_s[1:], span.seen_s])
        return [self._event(start_s, end_s, span.gb / count) for start_s, end_s in pieces]

    def _release(self, events: list[ProgressEvent]) -> list[ProgressEvent]:
        self._waiting += events
        waited_s = self._waiting[-1].end_s - self._waiting[0].start_s
        if not self._ledger.is_counting and waited_s < _WAIT_FOR_OUTPUT_S:
            return []
        self._ledger.is_counting, self._is_paused = True, False
        released, self._waiting = self._waiting, []
        return released

    def _pause(self, time_s: float) -> list[ProgressEvent]:
        self._span, self._waiting = None, []
        was_paused, self._is_paused = self._is_paused, True
        if was_paused or not self._ledger.is_counting:
            return []
        return [self._event(time_s, time_s, 0.0)._replace(paused=True)]

    def _event(self, start_s: float, end_s: float, gb: float) -> ProgressEvent:
        source = SpeedSource.COUNTERS.value
        return ProgressEvent(
            self._ledger.series, start_s, end_s, gb, TRAFFIC_UNIT, None, None, False, source
        )
