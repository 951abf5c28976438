"""Times one counter: its passes, and the steps between the moments at which it rises."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from gogh_agent.measure.speed.formats import Epoch, Reading
from gogh_agent.measure.speed.vocabulary import Kind

# Lines that follow each other more closely came together, and only the last is dated truly.
BURST_GAP_S = 0.02
_LONGEST_BURST_S = 0.1
_SHORTEST_TICK_S = 0.05
# A tick of a rounded count spans this many of its last digit, or this many bursts of lines.
_ROUNDED_TICK = 10
_MOST_UNTAKEN_TICKS = 8
# A bar that is erased when it ends never shows its last steps.
_NEARLY_ALL = 0.9


class Tick(NamedTuple):
    """One timed rise of a counter.

    `steps` is 0 if the time was partly spent on other work. `spans` says that a whole pass of
    another counter lay within it.
    """

    start_s: float
    end_s: float
    steps: float
    done: float
    spans: bool = False


class Pass:
    """One run of a counter, from its start until it resets. `count` is its highest value."""

    def __init__(self, reading: Reading, time_s: float, epoch: Epoch | None) -> None:
        self.reading = reading
        self.epoch = epoch
        self.first_count = self.count = self._mark_count = reading.done or 0.0
        self.began_s = self.rose_s = self.mark_s = self._seen_s = time_s
        self.rises = 0
        self.tick_s = 0.0
        self.step_s = 0.0
        self.ticks: deque[Tick] = deque(maxlen=_MOST_UNTAKEN_TICKS)
        self.was_broken = False
        self._burst_s: float | None = time_s
        self._lines = 0
        self._aside_s: tuple[float, float] | None = None
        self._last_had_aside = self._last_spanned = False

    @property
    def finished(self) -> bool:
        return self.reading.total is not None and self.count >= self.reading.total

    @property
    def is_midway(self) -> bool:
        return self.reading.total is not None and self.count < _NEARLY_ALL * self.reading.total

    def see(self, reading: Reading, count: float, time_s: float) -> None:
        self.reading = reading
        self._lines += time_s - self._seen_s >= BURST_GAP_S
        self._seen_s = time_s
        if count > self.count:
            self.count, self.rose_s = count, time_s
            self.rises += 1
            self.was_broken = self.was_broken or reading.after_break
            self._burst_s = time_s if self._burst_s is None else self._burst_s
        elif reading.after_break:
            self.settle(spans=False)
            self._mark(time_s)

    def add_whole(self, start_s: float, end_s: float, steps: float) -> None:
        """Steps that the job timed itself."""
        self.began_s, self.rose_s, self._burst_s = min(self.began_s, start_s), end_s, None
        self._add(Tick(start_s, end_s, steps, self.count))
        self._mark(end_s)

    def note_aside(self, time_s: float, begins: bool) -> None:
        """Other work that lasts across ticks runs concurrently, so its time is not deducted."""
        if begins or self._aside_s:
            self._aside_s = (self._aside_s[0] if self._aside_s else time_s, time_s)

    def is_due(self, now_s: float) -> bool:
        if self._burst_s is None:
            return False
        return now_s - self.rose_s >= BURST_GAP_S or now_s - self._burst_s >= _LONGEST_BURST_S

    def settle(self, spans: bool) -> None:
        """Makes a tick of the rises since the last one, if they are enough to time."""
        burst_s, self._burst_s = self._burst_s, None
        if burst_s is None:
            return
        start_s, steps = self.mark_s, self.count - self._mark_count
        too_short = self.rose_s - start_s < _SHORTEST_TICK_S
        if burst_s == self.began_s and too_short and not self.finished:
            self._mark(self.rose_s)
            return
        too_rough = steps < _ROUNDED_TICK * self.reading.rounding * 0.99
        too_little = too_short or (too_rough and self._lines < _ROUNDED_TICK)
        if not steps or (too_little and not self.finished):
            return
        aside_s = self._aside_s
        is_exception = (aside_s and not self._last_had_aside) or (spans and not self._last_spanned)
        self._last_had_aside, self._last_spanned = aside_s is not None, spans
        if aside_s:
            start_s += max(0.0, min(aside_s[1], self.rose_s) - aside_s[0])
        if too_little or is_exception or self.was_broken:
            steps = 0.0
        self._add(Tick(start_s, self.rose_s, steps, self.count, spans))
        self._mark(self.rose_s)

    def _add(self, tick: Tick) -> None:
        self.ticks.append(tick)
        if tick.steps or not self.tick_s:
            self.tick_s = tick.end_s - tick.start_s
        if tick.steps:
            self.step_s = self.tick_s / tick.steps

    def _mark(self, time_s: float) -> None:
        self.mark_s, self._mark_count, self._lines, self.was_broken = time_s, self.count, 0, False
        self._aside_s = None


class Counter:
    """All readings under one label, perhaps from several ranks that are a few steps apart.

    It follows the leading rank. A lower count begins a new pass once the higher has stopped.
    """

    def __init__(self, reading: Reading, time_s: float, epoch: Epoch | None) -> None:
        self.current = Pass(reading, time_s, epoch)
        self.seen_s = time_s
        self.stride = 0.0
        self._earlier: Pass | None = None
        self._lower: Pass | None = None
        self._rises = self._even_rises = self._falls = 0
        self._last_rise = 0.0

    @property
    def is_even(self) -> bool:
        """Whether it mostly rises by the same `stride`."""
        return self._even_rises > 0 and 2 * self._even_rises >= self._rises - 1

    @property
    def is_orderly(self) -> bool:
        """Unlike the length of an episode or a batch, which rises only by chance."""
        reading = self.current.reading
        if reading.kind is Kind.BAR or reading.total is not None:
            return True
        return self.is_even or self._rises >= 8 * self._falls

    def see(self, reading: Reading, count: float, time_s: float, epoch: Epoch | None) -> None:
        self.seen_s = time_s
        current, lower = self.current, self._lower
        if lower is not None and count <= current.count:
            if _is_left_over(count, time_s, current, lower):
                return
        elif self._earlier is not None and _is_left_over(count, time_s, self._earlier, current):
            return
        if count > current.count or (count == current.count and lower is None):
            if count > current.count:
                self._note_rise(count - current.count)
            self._lower = None
            current.see(reading, count, time_s)
            return
        if lower is None or count < lower.count:
            self._falls += 1
            lower = self._lower = Pass(reading, time_s, epoch)
        else:
            if lower.is_due(time_s):
                lower.settle(spans=False)
            lower.see(reading, count, time_s)
        if self._has_restarted(lower, time_s):
            if lower.rises:
                self._note_rise((lower.count - lower.first_count) / lower.rises)
            self.begin(lower)

    def begin(self, new: Pass) -> None:
        self._earlier, self.current, self._lower = self.current, new, None

    def _has_restarted(self, lower: Pass, time_s: float) -> bool:
        current = self.current
        from_the_start = lower.first_count <= current.count / 2
        if from_the_start and (current.finished or not current.rises):
            return True
        if not lower.rises or time_s - current.rose_s <= 1.5 * current.tick_s:
            return False
        return from_the_start or time_s - lower.began_s > 3 * (current.tick_s or math.inf)

    def _note_rise(self, rise: float) -> None:
        self._rises += 1
        if math.isclose(rise, self._last_rise, rel_tol=1e-6):
            self._even_rises += 1
            self.stride = rise
        self._last_rise = rise


def _is_left_over(count: float, time_s: float, old: Pass, new: Pass) -> bool:
    """Whether a count comes from a rank that is still at the end of the old pass."""
    leap = count - new.count
    return leap > old.count / 2 and time_s - new.rose_s < leap * old.step_s / 4
