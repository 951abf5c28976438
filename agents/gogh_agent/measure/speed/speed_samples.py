"""Gathers an attempt's events into samples of steady speed in one setting."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Optional

from gogh_agent.devices.energy import Load
from gogh_agent.measure.speed import steadiness
from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_common.protocol import SpeedSample, SpeedSource

FIRST_SPEED_SAMPLE_S = 3.0
LONGEST_SPEED_SAMPLE_S = 3600.0
_GROWTH = 4
_SHORTEST_SPEED_SAMPLE_S = 0.5
_FEWEST_STEPS = 2
_FEWEST_EVENTS = 3
_LONGEST_LEVELLING_S = 15.0
_BLOCK_S = 3.0
_CONTEXT_EVENTS = 100
_RECENT_EVENTS = 40

# The mean load from the first time to the second, from samples that began after the third.
LoadLookup = Callable[[float, float, float], Load]
# Likewise how fast files were read, and how fast from storage, in MB/s.
ReadingLookup = Callable[[float, float, float], Optional[tuple[float, float]]]


@dataclass(frozen=True)
class Setting:
    """`limit_since_s` tells apart two limits that were each the GPU's default."""

    partner: str | None = None
    power_limit_w: float | None = None
    limit_since_s: float = 0.0
    cpus: int | None = None
    memory_gb: float | None = None
    storage_mb_s: float | None = None
    program: int | None = None


@dataclass
class _Sums:
    """`weighted` and `covered_s` are by field of SpeedSample, for its time-weighted means."""

    duration_s: float = 0.0
    steps: float = 0.0
    events: int = 0
    weighted: dict[str, float] = field(default_factory=dict)
    covered_s: dict[str, float] = field(default_factory=dict)

    def add(self, duration_s: float, **readings: float | None) -> None:
        for name, value in readings.items():
            if value is not None and duration_s:
                self.weighted[name] = self.weighted.get(name, 0.0) + value * duration_s
                self.covered_s[name] = self.covered_s.get(name, 0.0) + duration_s

    def speed_sample(self, last: ProgressEvent, setting: Setting) -> SpeedSample:
        means: dict[str, Any] = {
            name: total / self.covered_s[name] for name, total in self.weighted.items()
        }
        return SpeedSample(
            index=0,
            duration_s=self.duration_s,
            throughput=self.steps / self.duration_s,
            unit=last.unit,
            partner=setting.partner,
            power_limit_w=setting.power_limit_w,
            cpus=setting.cpus,
            memory_gb=setting.memory_gb,
            storage_mb_s=setting.storage_mb_s,
            source=SpeedSource(last.source),
            series=last.series,
            program=setting.program,
            **means,
        )


class SpeedSampleBuilder:
    """Appends to `speed_samples`. `closed_until_s` is the time up to which events are used up."""

    def __init__(
        self,
        speed_samples: list[SpeedSample],
        closed_until_s: float,
        load: LoadLookup,
        reading: ReadingLookup = lambda *times_s: None,
    ) -> None:
        self._reading = reading
        self.speed_samples = speed_samples
        self.closed_until_s = closed_until_s
        self._load = load
        self._setting = Setting()
        self._last: ProgressEvent | None = None
        self._target_s = FIRST_SPEED_SAMPLE_S
        self._recent: deque[ProgressEvent] = deque(maxlen=_CONTEXT_EVENTS)
        self.start_afresh()

    def add(self, event: ProgressEvent, setting: Setting, settled: bool = True) -> None:
        """`settled` is false while a partner does not train, or the setting changes."""
        if event.steps <= 0 or event.duration_s <= 0:
            return
        is_next_series = self._last is not None and event.series != self._last.series
        if is_next_series or setting != self._setting:
            self.close()
        self._setting, self._last = setting, event
        self._recent.append(event)
        if not settled or event.end_s <= self.closed_until_s:
            return
        self._pending.append(event)
        if self._steady_since_s is None:
            self._look_for_steady_speed()
        elif event.end_s - self._pending[0].start_s >= _BLOCK_S:
            self._count(steadiness.without_stalls(self._pending, self._recent))
        if self._sums.duration_s >= self._target_s:
            self._emit()
            self._target_s = min(self._target_s * _GROWTH, LONGEST_SPEED_SAMPLE_S)

    def close(self) -> None:
        """The setting changed, or the job ended."""
        if self._steady_since_s is None:
            self._count(self._steady_start())
        else:
            self._count(steadiness.without_stalls(self._pending, self._recent))
        self._emit()
        self.start_afresh()

    def describe(self, events: Sequence[ProgressEvent], setting: Setting) -> SpeedSample:
        """These events as one speed sample, which is not appended."""
        sums = _Sums()
        self._sum(sums, events, events[0].start_s)
        return sums.speed_sample(events[-1], setting)

    def append(self, speed_sample: SpeedSample) -> None:
        self.speed_samples.append(replace(speed_sample, index=len(self.speed_samples)))

    def recent_throughput(self) -> float | None:
        recent = list(self._recent)[-_RECENT_EVENTS:]
        steady = steadiness.without_warm_up(steadiness.without_stalls(recent, recent))
        return steadiness.throughput(steady) if steady else None

    def start_afresh(self) -> None:
        self._pending: list[ProgressEvent] = []
        self._recent.clear()
        self._sums = _Sums()
        self._steady_since_s: float | None = None
        self._levelling_since_s: float | None = None
        self._target_s = FIRST_SPEED_SAMPLE_S

    def _steady_start(self) -> list[ProgressEvent]:
        warm = steadiness.without_warm_up(self._pending)
        return steadiness.without_stalls(warm, self._pending)

    def _look_for_steady_speed(self) -> None:
        if steadiness.duration_s(self._pending) < FIRST_SPEED_SAMPLE_S:
            return
        steady = self._steady_start()
        if len(steady) < _FEWEST_EVENTS or steadiness.duration_s(steady) < FIRST_SPEED_SAMPLE_S:
            del self._pending[:-_CONTEXT_EVENTS]
            return
        self._levelling_since_s = self._levelling_since_s or steady[-1].end_s
        waited_s = steady[-1].end_s - self._levelling_since_s
        if steadiness.is_level(steady) or waited_s >= _LONGEST_LEVELLING_S:
            self._count(steady)
        else:
            del self._pending[0]

    def _count(self, steady: list[ProgressEvent]) -> None:
        self._pending = []
        if steady and self._steady_since_s is None:
            self._steady_since_s = steady[0].start_s
        self._sum(self._sums, steady, self._steady_since_s or 0.0)

    def _sum(self, sums: _Sums, events: Sequence[ProgressEvent], steady_since_s: float) -> None:
        sums.steps += sum(event.steps for event in events)
        sums.events += len(events)
        for start_s, end_s in _unbroken_spans(events):
            duration_s = end_s - start_s
            sums.duration_s += duration_s
            sums.add(duration_s, **self._load(start_s, end_s, steady_since_s)._asdict())
            if rates_mb_s := self._reading(start_s, end_s, steady_since_s):
                sums.add(duration_s, read_mb_s=rates_mb_s[0], disk_mb_s=rates_mb_s[1])

    def _emit(self) -> None:
        sums, self._sums = self._sums, _Sums()
        # An event may be a part of an epoch.
        too_few = max(sums.steps, sums.events) < _FEWEST_STEPS
        if self._last is None or too_few or sums.duration_s < _SHORTEST_SPEED_SAMPLE_S:
            return
        self.append(sums.speed_sample(self._last, self._setting))
        self.closed_until_s = self._last.end_s


def _unbroken_spans(events: Sequence[ProgressEvent]) -> list[tuple[float, float]]:
    """Events are far shorter than samples, so those that adjoin are looked up as one."""
    spans: list[tuple[float, float]] = []
    for event in events:
        adjoins = bool(spans) and spans[-1][1] == event.start_s
        spans.append((spans.pop()[0] if adjoins else event.start_s, event.end_s))
    return spans
