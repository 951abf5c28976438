"""Runs the core search on one job: it takes progress events, and says which count to try.

Each probe lies between two windows at the job's own core count, the base. It counts only if those
agree with each other and with earlier ones, so that a job's warm-up is not taken for an effect of
its cores.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from statistics import mean
from typing import NamedTuple

from gogh_agent.measure.profiling.window import Reading, Window
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_agent.measure.speed.speed_samples import Setting
from gogh_common import core_search
from gogh_common.protocol import SpeedSample

# Both count from the job's start.
LONGEST_WAIT_S = 300.0
LONGEST_S = 900.0
# A job that is being stopped may occupy the cores for this long at the start.
_CLEARING_S = 15.0
_DRIFT = 0.07
_MOST_FAILURES = 6
# Each probe that does not count adds this part to the windows, so that noise averages out.
_LENGTHENING = 0.5
_MOST_RESTARTS = 2
_GAP_S = 0.001
# A job that shows no progress for this long, and for this many of its updates, gets its share back.
_SILENCE_S = 15.0
_SILENT_EVENTS = 8

Describe = Callable[[Sequence[ProgressEvent], Setting], SpeedSample]


class CoreBudget(NamedTuple):
    """A job's own core count, and the most that it could have.

    `is_shared` says that another job is on its cores, and `is_crowded` that processes from outside
    GOGH are on its probe's.
    """

    base: int
    most: int
    is_shared: bool = False
    is_crowded: bool = False


class Profiler:
    """`wanted_cpus` is None where the job's own share will do. Once `is_over`, see `windows`."""

    def __init__(self, describe: Describe) -> None:
        self.is_over = False
        self.wanted_cpus: int | None = None
        self.windows: list[SpeedSample] = []
        self._describe = describe
        self._budget: CoreBudget | None = None
        self._is_steady = False
        self._setting: Setting | None = None
        self._last: ProgressEvent | None = None
        self._age_s = self._patient_until_s = 0.0
        self._failures = 0
        self._pauses_often = False
        self._speeds: dict[int, float] = {}
        self._full_speed: float | None = None
        self._restarts = 0
        self._window = Window()
        self._before: SpeedSample | None = None
        self._probe: SpeedSample | None = None

    @property
    def is_measuring(self) -> bool:
        return self._is_steady and self._budget is not None and not self.is_over

    def update(self, budget: CoreBudget, age_s: float, is_steady: bool) -> None:
        """`age_s` is the time since the job started."""
        is_blocked = budget.is_shared or budget.most == 1
        is_late = age_s > (LONGEST_S if is_steady else LONGEST_WAIT_S)
        if is_late or (is_blocked and (is_steady or age_s > _CLEARING_S)):
            self.end()
        elif self._budget is not None and budget.base != self._budget.base:
            self._speeds = {}
            self._drop_bracket()
        elif self.wanted_cpus and (self.wanted_cpus > budget.most or age_s > self._patient_until_s):
            self._drop_bracket()
        self._budget, self._is_steady, self._age_s = budget, is_steady, age_s

    def end(self) -> None:
        self.is_over, self.wanted_cpus = True, None

    def loss_s(self, event: ProgressEvent) -> float:
        """How much longer it took under the present probe than with the job's own share."""
        if not self.wanted_cpus or self._before is None or event.steps <= 0:
            return 0.0
        return max(0.0, event.duration_s - event.steps / self._before.throughput)

    def add(self, event: ProgressEvent, setting: Setting | None, workers: int) -> None:
        """`setting` is None where it changed during the event."""
        assert self._budget is not None
        last, self._last = self._last, event
        if setting is not None and setting.partner is not None:
            self.end()
            return
        if last is not None and event.series != last.series:
            self._speeds, self.windows = {}, []
            self._drop_bracket()
        if setting is not None:
            self._note(setting)
        is_training = event.steps > 0 and event.duration_s > 0
        if is_training:
            silence_s = max(_SILENCE_S, _SILENT_EVENTS * event.duration_s)
            self._patient_until_s = self._age_s + silence_s
        if setting is None or setting.cpus != (self.wanted_cpus or self._budget.base):
            if self._window.has_begun:
                self._drop_bracket()
            return
        if not is_training or (last is not None and event.start_s > last.end_s + _GAP_S):
            self._note_pause()
        if is_training and (reading := self._window.add(event, workers)):
            self._take(reading, setting)

    def _note(self, setting: Setting) -> None:
        """A new power limit voids all speeds. Any other change voids only the present probe."""
        known, self._setting = self._setting, dataclasses.replace(setting, cpus=None)
        if known is not None and known != self._setting:
            if known.limit_since_s != setting.limit_since_s:
                self._speeds = {}
            self._drop_bracket()

    def _note_pause(self) -> None:
        """A loader refills during an evaluation. With short epochs, that is how the job runs."""
        if self._window.has_begun and not self._pauses_often:
            self._restarts += 1
            self._pauses_often = self._restarts > _MOST_RESTARTS
            self._window = Window(self._full_speed, 1 + _LENGTHENING * self._failures)

    def _take(self, reading: Reading, setting: Setting) -> None:
        assert self._budget is not None
        base = self._budget.base
        measured = self._describe(reading.events, setting)
        window = dataclasses.replace(measured, throughput=reading.throughput, probe=True)
        if self.wanted_cpus is not None:
            self._probe = None if self._budget.is_crowded else window
            self._failures += self._budget.is_crowded
            self._open(None, window)
            return
        if self._before is not None and self._probe is not None:
            self._judge(self._before, self._probe, window, base)
        self._before, self._probe = window, None
        count = core_search.next_count(
            self._speeds or {base: window.throughput}, base, self._budget.most
        )
        if count is None or self._failures >= _MOST_FAILURES:
            self.end()
        else:
            self._open(count, window)

    def _judge(
        self, before: SpeedSample, probe: SpeedSample, after: SpeedSample, base: int
    ) -> None:
        assert probe.cpus is not None
        if not _agree(before.throughput, after.throughput):
            self._failures += 1
            return
        speed = mean([before.throughput, after.throughput])
        if self._speeds and not _agree(speed, self._speeds[base]):
            self._failures += 1
            self._speeds = {}
        if not self._speeds:
            self._speeds, self.windows = {base: speed}, []
        self._speeds[probe.cpus] = probe.throughput
        self.windows += [probe, after] if before in self.windows else [before, probe, after]

    def _open(self, cpus: int | None, previous: SpeedSample | None) -> None:
        self.wanted_cpus, self._restarts, self._full_speed = cpus, 0, None
        if self._budget and previous and (cpus or self._budget.base) < (previous.cpus or 0):
            self._full_speed = previous.throughput
        self._window = Window(self._full_speed, 1 + _LENGTHENING * self._failures)

    def _drop_bracket(self) -> None:
        self._before = self._probe = None
        self._open(None, None)


def _agree(first: float, second: float) -> bool:
    return abs(first - second) <= _DRIFT * max(first, second)
