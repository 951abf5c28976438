"""Tracks whether a job could save its work in a move, and from which step it resumed."""

from __future__ import annotations

from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_agent.supervisor.stopping import warning
from gogh_agent.system.processes import Process

# A program installs its handler before it trains, and seldom later than this.
_STARTING_S = 60.0
_LOOK_INTERVAL_S = {None: 0.0, False: 5.0, True: 30.0}


class ResumeTracker:
    """`has_handler` is None until the job has had time to install one."""

    def __init__(self, signal_name: str) -> None:
        self.has_handler: bool | None = None
        self._signal_name = signal_name
        self._looked_s = 0.0
        self._first: list[ProgressEvent] = []

    def note(self, event: ProgressEvent) -> None:
        is_same_series = bool(self._first) and event.series == self._first[0].series
        if event.withdraws:
            self._first = [] if is_same_series else self._first
        elif self.work_from is None and event.work_done:
            if not is_same_series:
                self._first = [event]
            elif event.steps > 0:
                self._first.append(event)

    @property
    def work_from(self) -> float | None:
        """The count from which this attempt started, or None until two events have been seen.

        A resumed counter may show 0 and then jump, so the second event gives the usual increment. A
        count that starts within one increment of 0 is taken as 0.
        """
        if len(self._first) < 2:
            return None
        first, stride = self._first[0], self._first[1].steps
        count = (first.work_done or 0.0) - min(first.steps, stride)
        return count if count > stride + 1 else 0.0

    def look(self, supervisor: Process, started_s: float, now_s: float) -> None:
        is_at_work = bool(self._first) or now_s >= started_s + _STARTING_S
        if is_at_work and now_s >= self._looked_s + _LOOK_INTERVAL_S[self.has_handler]:
            save_signal = warning.SaveSignal(
                warning.signal_named(self._signal_name), supervisor.pid
            )
            self._looked_s = now_s
            if save_signal.has_processes:
                self.has_handler = bool(save_signal.handlers)
