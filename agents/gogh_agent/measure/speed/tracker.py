"""Follows every counter that a job shows, and passes on the events of the one that is training.

A choice that proves wrong is withdrawn whole, and its series number is never used again.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from gogh_agent.measure.speed import selection
from gogh_agent.measure.speed.counters import BURST_GAP_S, Counter, Pass
from gogh_agent.measure.speed.formats import Epoch, Reading, Source, Summary
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_agent.measure.speed.series import Series
from gogh_agent.measure.speed.vocabulary import STEPS, Evidence, Kind

_MOST_COUNTERS = 32
_MOST_SERIES = 16
# After so many, the output is not understood, and no longer read.
_MOST_WITHDRAWALS = 50
_SHORTEST_RATE_S = 0.05
_RISES_TO_COMPARE = 4


class Tracker:
    """`epoch` is the last "Epoch 2/10" that the job printed anywhere."""

    def __init__(self, emit: Callable[[ProgressEvent], None], started_s: float) -> None:
        self._emit = emit
        self._started_s = started_s
        self._epoch: Epoch | None = None
        self._epoch_s = self._loss_s = -math.inf
        self._counters: dict[tuple[object, ...], Counter] = {}
        self._unsettled: dict[Counter, None] = {}
        self._series: list[Series] = []
        self._numbers = itertools.count()
        self._main: Series | None = None
        self._unit = STEPS
        self._paused = False
        self._withdrawals = 0
        self._aside: Reading | None = None
        self._evaluations_s: list[tuple[float, float]] = []

    def add(self, reading: Reading, time_s: float) -> None:
        if reading.aside:
            self._add_aside(reading, time_s)
            return
        total = reading.total if reading.source is Source.OUTPUT else None
        key = (reading.source, reading.label, reading.unit, total)
        counter = self._counters.get(key)
        if counter is None:
            counter = self._follow(key, reading, time_s)
        elif reading.done is not None and reading.rate is None:
            self._count(counter, reading, reading.done, time_s)
        elif reading.done is not None:
            counter.begin(Pass(reading, time_s, self._epoch))
        if reading.rate:
            self._add_rate(counter, reading, reading.rate, time_s)
        self._unsettled[counter] = None

    def note_epoch(self, epoch: Epoch, time_s: float) -> None:
        if self._epoch is None or epoch.number != self._epoch.number or epoch.total:
            self._epoch, self._epoch_s = epoch, time_s

    def note_loss(self, time_s: float) -> None:
        """A training loss that is printed in the middle of a bar shows what the bar is."""
        self._loss_s = time_s

    def add_summary(self, summary: Summary, time_s: float) -> None:
        """The Trainer's bars have no description, but the line after each says what it was."""
        self.update(time_s, is_final=True)
        bars = [
            one
            for one in self._series
            if one.reading.kind is Kind.BAR
            and one.reading.source is Source.OUTPUT
            and math.isclose(one.reading.total or 0, summary.steps, rel_tol=0.1, abs_tol=1)
        ]
        bar = max(bars, key=lambda one: one.current.rose_s, default=None)
        if not summary.is_training:
            self._evaluations_s = [*self._evaluations_s[-255:], (time_s, summary.duration_s)]
            if bar is not None and not bar.evidence and bar.current.finished:
                self._forget(bar)
        elif bar is not None:
            bar.evidence = Evidence.SURE
            self._consider(bar, time_s)
        elif self._main is None:
            self._take_summary(summary, time_s)

    def update(self, now_s: float, is_final: bool = False) -> None:
        """Call before each line, and now and then between lines."""
        due = [one for one in self._unsettled if is_final or one.current.is_due(now_s)]
        advanced = [self._settle(counter) for counter in due]
        if self._main and not selection.is_credible(self._main, self._started_s, now_s):
            self._withdraw(self._main)
        for series in sorted(filter(None, advanced), key=selection.precedence, reverse=True):
            self._consider(series, now_s)

    def finish(self, now_s: float) -> None:
        self.update(now_s, is_final=True)
        if self._main is None:
            for series in sorted(self._series, key=selection.precedence, reverse=True):
                is_certain = series.reading.source > Source.OUTPUT or (
                    series.evidence and series.ticks and not series.is_guess
                )
                if is_certain or selection.has_shown_enough(series):
                    self._offer(series, now_s)
        if self._main is not None:
            self._send_pause(self._main, self._main.counter.seen_s)

    def _follow(self, key: tuple[object, ...], reading: Reading, time_s: float) -> Counter:
        if len(self._counters) >= _MOST_COUNTERS:
            # A log that is seen once a minute must outlast the passing lines between.
            def worth(known: tuple[object, ...]) -> tuple[bool, float]:
                counter = self._counters[known]
                is_main = self._main is not None and counter is self._main.counter
                is_likely = counter.current.reading.evidence and time_s - counter.seen_s < 3600
                return is_main or bool(is_likely), math.inf if is_main else counter.seen_s

            self._unsettled.pop(self._counters.pop(min(self._counters, key=worth)), None)
        counter = self._counters[key] = Counter(reading, time_s, self._epoch)
        if reading.kind is Kind.BAR and not any(one.is_shown_like(reading) for one in self._series):
            self._begin_series(counter)  # At once, since even a bar at 0 tells of those under it.
        return counter

    def _count(self, counter: Counter, reading: Reading, count: float, time_s: float) -> None:
        current = counter.current
        if count < current.count:
            # A pass that ends in the middle of a burst ended at some time before it.
            is_fresh_bar = count == 0 and reading.kind is Kind.BAR
            is_buffered = time_s - current.rose_s < BURST_GAP_S and not is_fresh_bar
            if count <= current.count / 2 and (is_buffered or current.finished):
                current.was_broken = current.was_broken or is_buffered
                if series := self._settle(counter):
                    self._consider(series, time_s)
        elif count > current.count and current.rises and current.rose_s <= self._loss_s < time_s:
            series = self._series_of(current)
            if series is not None and reading.kind >= Kind.BATCH and not series.is_outer:
                series.evidence = Evidence.SURE if series.ticks > 1 else series.evidence
        counter.see(reading, count, time_s, self._epoch)

    def _add_rate(self, counter: Counter, reading: Reading, rate: float, time_s: float) -> None:
        current, counter.seen_s = counter.current, time_s
        if reading.done is not None:
            # Keras rounds its step time to the millisecond, so our own clock is better.
            printed_s, seen_s = reading.done / rate, time_s - self._epoch_s
            duration_s = seen_s if 1 / 1.5 < seen_s / (printed_s or math.inf) < 1.5 else printed_s
            current.add_whole(time_s - duration_s, time_s, reading.done)
        elif time_s - current.mark_s >= _SHORTEST_RATE_S:
            current.add_whole(current.mark_s, time_s, rate * (time_s - current.mark_s))
        if series := self._settle(counter):
            self._consider(series, time_s)

    def _add_aside(self, reading: Reading, time_s: float) -> None:
        last, self._aside = self._aside, reading
        begins = last is None or (last.label, last.total) != (reading.label, reading.total)
        if last is not None and not begins:
            is_redrawn = reading.kind is Kind.BAR and reading.done == last.done
            begins = (reading.done or 0) <= (last.done or 0) and not is_redrawn
        if begins:
            self.update(time_s, is_final=True)
        for counter in self._counters.values():
            if counter.current.reading.source is Source.OUTPUT:
                counter.current.note_aside(time_s, begins)
        main = self._main
        if begins and main and main.reading.source is Source.OUTPUT and not self._paused:
            self._send_pause(main, time_s)

    def _settle(self, counter: Counter) -> Series | None:
        """Times the counter's latest rises. Returns its series if that has advanced."""
        self._unsettled.pop(counter, None)
        current = counter.current
        spans = current.reading.source is Source.OUTPUT and any(
            current.mark_s <= other.current.began_s
            and (current.reading.line or None) != other.current.reading.line
            and other.current.began_s + 0.1 < other.current.rose_s < current.rose_s
            and other.current.reading.kind >= Kind.FRACTION
            for other in self._counters.values()
        )
        current.settle(spans)
        series = (self._series_of(current) or self._place(counter)) if current.ticks else None
        if series is not None:
            series.take_ticks(self._epoch)
        return series

    def _series_of(self, current: Pass) -> Series | None:
        return next((one for one in self._series if one.current is current), None)

    def _place(self, counter: Counter) -> Series | None:
        """The series of a new pass. Passes that look alike are told apart by their speed."""
        new = counter.current
        alike = [one for one in self._series if one.is_shown_like(new.reading)]
        if not alike:
            return self._begin_series(counter)
        known = self._main if self._main in alike else alike[-1]
        is_plain = bool(known.reading.evidence and new.reading.evidence) or not known.step_s
        if not is_plain and not (known.earlier_passes and len(alike) == 1):
            # The first tick of a bar includes the start of its loader.
            is_timed = new.rises > 1 or new.finished or new.reading.kind is not Kind.BAR
            same = [one for one in alike if is_timed and one.has_speed_of(new)]
            if not same:
                is_clear = len(new.ticks) >= _RISES_TO_COMPARE or new.finished
                return self._begin_series(counter) if is_clear else None
            known = known if known in same else same[-1]
        known.go_on_with(counter)
        return known

    def _begin_series(self, counter: Counter) -> Series:
        if len(self._series) >= _MOST_SERIES:
            others = (one for one in self._series if one is not self._main)
            self._series.remove(min(others, key=lambda one: one.counter.seen_s))
        self._series.append(Series(counter))
        return self._series[-1]

    def _consider(self, series: Series, now_s: float) -> None:
        if series is self._main:
            self._send(series)
        elif selection.has_shown_enough(series) and not selection.is_in_doubt(series, self._series):
            self._offer(series, now_s)

    def _offer(self, series: Series, now_s: float) -> None:
        main = self._main
        if self._withdrawals >= _MOST_WITHDRAWALS and series.reading.source is Source.OUTPUT:
            return
        if series not in self._series or not selection.is_credible(series, self._started_s, now_s):
            return
        if main is not None:
            if not selection.takes_over(series, main):
                return
            if selection.is_earlier_training(main, series):
                self._send_pause(main, main.current.rose_s)
                self._series.remove(main)
            else:
                self._withdraw(main)
        self._main, self._unit, series.number = series, series.unit, next(self._numbers)
        self._send(series)

    def _forget(self, series: Series) -> None:
        if series is self._main:
            self._withdraw(series)
        self._series.remove(series)

    def _withdraw(self, series: Series) -> None:
        time_s = series.current.rose_s
        self._emit(self._event(series, time_s, time_s, 0.0)._replace(withdraws=True))
        self._withdrawals += 1
        self._main = series.number = None

    def _take_summary(self, summary: Summary, time_s: float) -> None:
        start_s = time_s - summary.duration_s
        start_s += sum(taken_s for end_s, taken_s in self._evaluations_s if end_s > start_s)
        steps = float(round(summary.steps))
        if start_s < time_s:
            number = next(self._numbers)
            self._emit(
                ProgressEvent(number, start_s, time_s, steps, STEPS, steps, steps, paused=True)
            )

    def _send(self, series: Series) -> None:
        while series.unsent:
            tick, work, finished = series.unsent.popleft()
            self._paused = finished
            self._emit(self._event(series, tick.start_s, tick.end_s, tick.steps, work))

    def _send_pause(self, series: Series, time_s: float) -> None:
        self._paused = True
        self._emit(self._event(series, time_s, time_s, 0.0, series.work))

    def _event(
        self, series: Series, start_s: float, end_s: float, steps: float, work: float | None = None
    ) -> ProgressEvent:
        assert series.number is not None
        done = total = None
        if work is not None and series.reading.done is not None:
            done, total = series.work_before() + work, series.work_total(self._series)
        if done is not None and total is not None and done > total:
            total = None
        source = series.reading.source.name.lower()
        return ProgressEvent(
            series.number, start_s, end_s, steps, self._unit, done, total, self._paused, source
        )
