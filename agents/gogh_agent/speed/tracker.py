"""Follows every counter that a job shows, picks the one that counts training, and times it."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from gogh_agent.speed.advance import Advance
from gogh_agent.speed.formats import Epoch, Reading, Source

_SHORTEST_ADVANCE_S = 0.05
_MOST_SERIES = 32
_TOTAL_TOLERANCE = 0.05
_TRAINING_LABELS = ("train", "epoch", "step", "iter", "fine")


class Series:
    """One counter, over all of its passes: a bar that is drawn anew for each epoch is one."""

    def __init__(self, number: int, reading: Reading, time_s: float, epoch: Epoch | None) -> None:
        self.number = number
        self.latest = reading
        self.epoch = epoch
        self.count = reading.done or 0.0
        self.earlier_passes = 0
        self.earlier_work = 0.0
        self.updates = 0
        self.updates_in_a_row = 0
        self.seen_s = time_s
        self.mark_s = time_s
        self.mark_count = self.count
        # The time up to the first step is set-up.
        self.interrupted = reading.done == 0

    @property
    def finished(self) -> bool:
        return self.latest.total is not None and self.count >= self.latest.total

    def matches(self, reading: Reading) -> bool:
        own = self.latest
        if (own.source, own.label, own.unit) != (reading.source, reading.label, reading.unit):
            return False
        if own.source is Source.HOOK:
            return True
        if own.total is None or reading.total is None:
            # Keras learns the length of a generator at the end of the first epoch.
            return own.total == reading.total or (own.label == "keras" and own.total is None)
        return abs(own.total - reading.total) <= _TOTAL_TOLERANCE * own.total

    def counts_passes_of(self, inner: Series) -> bool:
        if self.number >= inner.number or self.latest.source is not Source.BAR:
            return False
        # A bar that gets its description after it is first drawn leaves such a twin behind.
        is_twin = self.latest.total == inner.latest.total and not self.updates
        ended_before = self.finished and not inner.earlier_passes
        return not is_twin and not ended_before and self.count <= inner.earlier_passes + 1

    def begin_pass(self, count: float, time_s: float) -> None:
        # A bar that is erased when it ends never shows its last steps.
        self.earlier_work += max(self.count, self.latest.total or 0.0)
        self.earlier_passes += 1
        self.count = count
        self.mark(time_s)

    def mark(self, time_s: float) -> None:
        self.mark_s = time_s
        self.mark_count = self.count
        self.interrupted = False


class Tracker:
    """`epoch` is the last "Epoch 2/10" that the job printed anywhere."""

    def __init__(self, emit: Callable[[Advance], None]) -> None:
        self.epoch: Epoch | None = None
        self._emit = emit
        self._series: list[Series] = []
        self._numbers = itertools.count()
        self._main: Series | None = None
        self._paused = False

    def add(self, reading: Reading, time_s: float) -> None:
        if reading.aside:
            self._pause(time_s)
            return
        series = next((known for known in self._series if known.matches(reading)), None)
        is_new = series is None
        series = series or self._follow(reading, time_s)
        series.seen_s = time_s
        if reading.done is None:
            self._add_rate(series, reading, time_s)
        elif reading.rate is not None:
            if not is_new:
                series.begin_pass(reading.done, time_s)
            self._update(series, time_s - reading.done / reading.rate, time_s, reading.done)
        else:
            self._add_count(series, reading, reading.done, time_s)

    def finish(self) -> None:
        """Record the steps since the last advance."""
        if self._main is None and self._series:
            self._main = max(self._series, key=lambda series: series.latest.source)
        if self._main is not None:
            self._record(self._main, self._main.seen_s, self._main.seen_s, 0.0, paused=True)

    def _follow(self, reading: Reading, time_s: float) -> Series:
        if len(self._series) >= _MOST_SERIES:
            others = (series for series in self._series if series is not self._main)
            self._series.remove(min(others, key=lambda series: series.seen_s))
        self._series.append(Series(next(self._numbers), reading, time_s, self.epoch))
        return self._series[-1]

    def _add_rate(self, series: Series, reading: Reading, time_s: float) -> None:
        start_s = series.mark_s
        if reading.rate and time_s - start_s >= _SHORTEST_ADVANCE_S:
            series.mark(time_s)
            self._update(series, start_s, time_s, reading.rate * (time_s - start_s))

    def _add_count(self, series: Series, reading: Reading, count: float, time_s: float) -> None:
        if count < series.count:
            series.begin_pass(count, time_s)
        series.latest = reading
        if count == series.count:
            if reading.after_break:
                series.mark(time_s)
            return
        series.count = count
        start_s, steps = series.mark_s, count - series.mark_count
        too_short = time_s - start_s < _SHORTEST_ADVANCE_S
        if too_short and not series.finished:
            return
        if too_short or series.interrupted or reading.after_break:
            steps = 0.0
        series.mark(time_s)
        self._update(series, start_s, time_s, steps)

    def _update(self, series: Series, start_s: float, end_s: float, steps: float) -> None:
        series.updates += 1
        series.updates_in_a_row += 1
        if self._takes_over(series):
            self._main = series
        if series is self._main:
            for other in self._series:
                other.updates_in_a_row = 0
            self._record(series, start_s, end_s, steps, paused=series.finished)

    def _takes_over(self, rival: Series) -> bool:
        """Training moves more often than the epochs around it or the evaluations within it."""
        main = self._main
        if main is None:
            return True
        if rival.latest.source != main.latest.source:
            return rival.latest.source > main.latest.source
        if rival.updates > 1.25 * main.updates + 1:
            return True
        named = rival.latest.label.startswith(_TRAINING_LABELS)
        main_named = main.latest.label.startswith(_TRAINING_LABELS)
        if named and not main_named and rival.updates_in_a_row >= 3:
            main.updates = 0
            return True
        return False

    def _pause(self, time_s: float) -> None:
        main = self._main
        if main is not None and main.latest.source <= Source.BAR:
            main.interrupted = True
            if not self._paused:
                self._record(main, time_s, time_s, 0.0, paused=True)

    def _record(
        self, series: Series, start_s: float, end_s: float, steps: float, paused: bool
    ) -> None:
        done = total = None
        if series.latest.done is not None:
            done = self._work_before(series) + series.earlier_work + series.count
            total = self._work_total(series)
        if done is not None and total is not None and done > total:
            total = None
        self._paused = paused
        unit = series.latest.unit
        self._emit(Advance(series.number, start_s, end_s, steps, unit, done, total, paused))

    def _work_before(self, series: Series) -> float:
        """The epochs that a resumed job did in an earlier run."""
        epoch, total = series.epoch, series.latest.total
        if series.latest.source is Source.HOOK or not (epoch and epoch.total and total):
            return 0.0
        return max(0, epoch.number - 1) * total

    def _work_total(self, series: Series) -> float | None:
        total = series.latest.total
        if total is None or series.latest.source in (Source.HOOK, Source.SUMMARY):
            return total
        if series.epoch is not None and series.epoch.total:
            return total * series.epoch.total
        for outer in self._series:
            if outer.latest.total and outer.counts_passes_of(series):
                return total * outer.latest.total
        one_of_many = series.earlier_passes or series.epoch is not None
        return None if one_of_many else total
