"""The boundary between estimation and its users. Importing it loads no torch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from scheduler.catalog import DEFAULT_UNIT, Setting, Source

NORMAL_80 = 1.2816  # standard deviations from the mean to either end of an 80% interval


@dataclass(frozen=True, slots=True)
class Estimate:
    """What to expect of a workload in one setting. Every number is finite.

    `low` and `high` bound an 80% interval, as do the two power bounds. Power is the whole draw of
    one GPU, the partner's part included. `fit_probability` is the chance that the setting runs at
    all, and the speeds are those to expect if it does. A setting that was seen not to run has
    zero for both.
    """

    throughput: float
    low: float
    high: float
    power_w: float
    power_low_w: float
    power_high_w: float
    source: Source
    fit_probability: float = 1.0
    unit: str = DEFAULT_UNIT

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Estimate":
        return cls(**{**stored, "source": Source(stored["source"])})

    def within(self, limit_w: float | None) -> "Estimate":
        """As a forecast under this power limit, though a card may have been seen to overshoot."""
        if limit_w is None or max(self.power_w, self.power_high_w) <= limit_w:
            return self
        return replace(
            self,
            power_w=min(self.power_w, limit_w),
            power_low_w=min(self.power_low_w, limit_w),
            power_high_w=limit_w,
        )


@dataclass(frozen=True, slots=True)
class Range:
    """The figure to go by, and the least and the most that is likely."""

    expected: float
    low: float
    high: float

    @classmethod
    def total(cls, weighted: Iterable[tuple[float, "Range"]]) -> "Range":
        """Of ranges times their weights, whose errors are taken to go together."""
        expected = low = high = 0.0
        for weight, each in weighted:
            expected += weight * each.expected
            low += weight * each.low
            high += weight * each.high
        return cls(expected, low, high)


class Estimates(Protocol):
    """Anything that can say what to expect: the networks, or a table of true values."""

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        """Return one estimate per setting, in order. Ask in batches: each call has a cost."""
        ...
