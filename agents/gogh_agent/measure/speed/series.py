"""The passes of a counter that are the same work, such as a bar that is drawn for each epoch."""

from __future__ import annotations

from collections import deque

from gogh_agent.measure.speed.counters import Counter, Pass, Tick
from gogh_agent.measure.speed.formats import Epoch, Reading, Source
from gogh_agent.measure.speed.vocabulary import SAMPLES, STEPS, Evidence, Kind

_TOTAL_TOLERANCE = 0.05
_SAME_SPEED_RATIO = 2.0
_MOST_UNSENT_TICKS = 128
_RECENT_TICKS = 9
_GUESSED_KINDS = (Kind.UNKNOWN_WORD, Kind.UNNAMED)


class Series:
    """`number` is set while this series is the job's speed.

    Until then its ticks wait in `unsent`, each with the work done by its end and whether it ended a
    pass.
    """

    def __init__(self, counter: Counter) -> None:
        self.number: int | None = None
        self.counter = counter
        self.current = counter.current
        self.epoch = self.current.epoch
        self.began_s = self.current.began_s
        self.evidence = Evidence.NONE
        self.earlier_passes = 0
        self.ticks = 0
        self.spans_epochs = False
        self.last_spanning: Tick | None = None
        self.unsent: deque[tuple[Tick, float, bool]] = deque(maxlen=_MOST_UNSENT_TICKS)
        self._spanning_ticks = 0
        self._earlier_work = self._earlier_busy_s = 0.0
        self._timed_steps = self._timed_s = 0.0
        self._recent_steps_s: deque[float] = deque(maxlen=_RECENT_TICKS)

    @property
    def reading(self) -> Reading:
        return self.current.reading

    @property
    def work(self) -> float:
        return self._earlier_work + self.current.count

    @property
    def busy_s(self) -> float:
        return self._earlier_busy_s + self.current.rose_s - self.current.began_s

    @property
    def step_s(self) -> float:
        ordered = sorted(self._recent_steps_s)
        return ordered[(len(ordered) - 1) // 2] if ordered else 0.0

    @property
    def is_outer(self) -> bool:
        """Whether it counts epochs, by its name or since other counters run between its ticks."""
        return self.reading.kind is Kind.EPOCH or 2 * self._spanning_ticks >= max(1, self.ticks)

    @property
    def is_guess(self) -> bool:
        """Whether the only sign that this number is a counter is that it rises."""
        return self.reading.kind in _GUESSED_KINDS

    @property
    def keeps_time(self) -> bool:
        """Whether it could be a clock, in seconds or milliseconds."""
        counted_s = (self._timed_steps, self._timed_steps / 1000)
        return any(
            abs(one_s - self._timed_s) <= rounding_s + 0.02 * self._timed_s
            for one_s, rounding_s in zip(counted_s, (1.1, 0.02))
        )

    @property
    def unit(self) -> str:
        """People log every 10 or 50 steps, so a nameless count in 64s or 640s is of samples."""
        if self.reading.kind in (Kind.FRACTION, *_GUESSED_KINDS) and self.reading.unit == STEPS:
            stride = int(self.counter.stride) if self.counter.is_even else 1
            digits = int(str(stride).rstrip("0") or 0)
            if digits > 8 and digits % 8 == 0:
                return SAMPLES
        return self.reading.unit

    def is_shown_like(self, reading: Reading) -> bool:
        own = self.reading
        if (own.source, own.label, own.unit) != (reading.source, reading.label, reading.unit):
            return False
        if own.total is None or reading.total is None:
            # Keras learns the length of a generator at the end of the first epoch.
            return own.total == reading.total or (own.label == "keras" and own.total is None)
        return abs(own.total - reading.total) <= _TOTAL_TOLERANCE * own.total

    def has_speed_of(self, new: Pass) -> bool:
        return 1 / _SAME_SPEED_RATIO <= new.step_s / (self.step_s or 1e-9) <= _SAME_SPEED_RATIO

    def go_on_with(self, counter: Counter) -> None:
        old, new = self.current, counter.current
        self._earlier_busy_s = self.busy_s
        if new.first_count < old.count / 2 or not old.is_midway:
            self._earlier_work += max(old.count, old.reading.total or 0.0)
            self.earlier_passes += 1
        self.counter, self.current = counter, new

    def take_ticks(self, epoch: Epoch | None) -> None:
        current = self.current
        self.evidence = max(self.evidence, current.reading.evidence)
        if current.is_midway and epoch and current.epoch and epoch.number > current.epoch.number:
            self.spans_epochs = self.spans_epochs or len(current.ticks) < current.rises
        current.epoch = epoch if current.rises <= 1 else current.epoch
        while current.ticks:
            tick = current.ticks.popleft()
            is_set_up = not self.ticks and current.first_count == 0 and self._is_drawn_ahead()
            if is_set_up:
                tick = tick._replace(steps=0.0)
            self.ticks += 1
            if tick.spans:
                self._spanning_ticks += 1
                self.last_spanning = tick
            if tick.steps:
                self._timed_steps += tick.steps
                self._timed_s += tick.end_s - tick.start_s
                self._recent_steps_s.append((tick.end_s - tick.start_s) / tick.steps)
            finished = current.finished and not current.ticks
            self.unsent.append((tick, self._earlier_work + tick.done, finished))

    def work_before(self) -> float:
        """The epochs that a resumed job did in an earlier run."""
        epoch, total = self.epoch, self.reading.total
        if not (self._has_a_pass_for_each_epoch() and epoch and epoch.total and total):
            return 0.0
        return max(0, epoch.number - 1) * total

    def work_total(self, others: list[Series]) -> float | None:
        total = self.reading.total
        if total is None or not self._has_a_pass_for_each_epoch():
            return total
        if self.epoch is not None and self.epoch.total:
            return total * self.epoch.total
        for outer in others:
            if outer.reading.total and outer._counts_passes_of(self):
                return total * outer.reading.total
        one_of_many = self.earlier_passes or self.epoch is not None
        return None if one_of_many else total

    def _is_drawn_ahead(self) -> bool:
        return self.reading.kind is Kind.BAR and self.reading.done is not None

    def _has_a_pass_for_each_epoch(self) -> bool:
        is_whole = self.reading.source is Source.HOOK or self.reading.kind is Kind.EPOCH
        return not is_whole and not self.spans_epochs

    def _counts_passes_of(self, inner: Series) -> bool:
        own = self.reading
        if self.began_s > inner.began_s or (own.source, own.kind) != (Source.OUTPUT, Kind.BAR):
            return False
        # A bar that gets its description after it is first drawn leaves such a twin behind.
        is_twin = self is inner or (own.total == inner.reading.total and not self.ticks)
        ended_before = not self.current.is_midway and self.current.rose_s < inner.began_s
        return not is_twin and not ended_before and self.current.count <= inner.earlier_passes + 1
