"""Sums raw intervals into the shape of tallies, for the roll-up and for reports alike."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache, lru_cache
from typing import Any

from django.db.models import F, Q, QuerySet, Sum
from django.db.models.functions import Greatest, Least

from gogh_web.energy.calendar import EPOCH, QUARTER, QUARTER_S
from gogh_web.energy.database import Microseconds, Nearest, Total
from gogh_web.energy.models import (
    AccountCharge,
    AccountTally,
    EnergyCharge,
    EnergyInterval,
    HostInterval,
    HostTally,
    JobTally,
    NodeTally,
    OwnerTally,
    Tally,
    TypeTally,
)


class Counts(dict[str, int]):
    """Sums by column. It is several times quicker than a `Counter`."""

    def __missing__(self, column: str) -> int:
        return 0

    def add(self, other: Mapping[str, int]) -> None:
        if not self:
            self.update(other)
            return
        for column, value in other.items():
            self[column] = self.get(column, 0) + value


# By the start of a quarter-hour and a tally's key, the values of its other columns.
Sums = dict[tuple[datetime, tuple[Any, ...]], Counts]

LENGTH_MS = Microseconds("ended_at") / 1000 - Microseconds("started_at") / 1000
# The bound keeps an agent's nonsense from overflowing the sums.
UNMETERED_MS = Nearest(Least("unmetered_s", 1e9) * 1000)

_BOARD_SUMS = {
    "jobs_mj": Sum("jobs_mj"),
    "idle_mj": Sum("idle_mj"),
    "foreign_mj": Sum("foreign_mj"),
    "metered_ms": Sum(Greatest(LENGTH_MS - UNMETERED_MS, 0)),
    "unmetered_ms": Sum(UNMETERED_MS),
}
# The tallies' columns for default placement, and the attempt's factor that gives each.
FACTORS = {
    "default_low_mj": "default_low_factor",
    "default_mj": "default_energy_factor",
    "default_high_mj": "default_high_factor",
}
_SPLIT_SUMS = {
    "modelled_mj": Sum("energy_mj", filter=Q(split_modelled=True)),
    "compared_mj": Sum("energy_mj", filter=Q(attempt__default_energy_factor__isnull=False)),
    **{
        column: Sum(Nearest(F("energy_mj") * F(f"attempt__{factor}")))
        for column, factor in FACTORS.items()
    },
}


@cache
def columns_of(tally: type[Tally]) -> list[str]:
    """Those that add up."""
    names = [field.attname for field in tally._meta.fields]
    return [name for name in names if name not in ("id", "span_id", *tally.KEY)]


def through_interval(which: Q) -> Q:
    """The same condition on intervals, for their charges."""
    children = [
        through_interval(child) if isinstance(child, Q) else (f"interval__{child[0]}", child[1])  # type: ignore[index]
        for child in which.children
    ]
    return Q(*children, _connector=which.connector, _negated=which.negated)


class Batch:
    """The intervals that meet a condition. Each kind of sum is read once."""

    def __init__(self, which: Q) -> None:
        self._which = which
        self._known: dict[type[Tally], Sums] = {}

    def sums(self, tally: type[Tally]) -> Sums:
        """What they add to one kind of tally."""
        if tally not in self._known:
            self._known[tally] = self._read(tally)
        return self._known[tally]

    def _read(self, tally: type[Tally]) -> Sums:
        which = self._which
        if tally is HostTally:
            columns = {"host_mj": Sum("energy_mj"), "host_ms": Sum(LENGTH_MS)}
            return _sums(HostInterval.objects.filter(which), ["node_id"], columns)
        if tally is NodeTally:
            intervals = EnergyInterval.objects.filter(which)
            return _sums(intervals, ["gpu__node_id", "gpu_type"], _BOARD_SUMS)
        if tally is AccountTally:
            accounts = AccountCharge.objects.filter(through_interval(which))
            columns = {"foreign_mj": Sum("energy_mj"), "modelled_mj": Sum("modelled_mj")}
            return _sums(accounts, ["account"], columns)
        if tally is JobTally:
            return job_sums(EnergyCharge.objects.filter(through_interval(which)))
        # The other two are sums of finer tallies.
        found: Sums = defaultdict(Counts)
        for (quarter, (_, gpu_type, *owner)), counts in self.sums(JobTally).items():
            if tally is OwnerTally:
                found[quarter, tuple(owner)].add(counts)
            else:
                found[quarter, (gpu_type,)].add({name: counts[name] for name in _SPLIT_SUMS})
        if tally is TypeTally:
            for (quarter, (_, gpu_type)), counts in self.sums(NodeTally).items():
                found[quarter, (gpu_type,)].add(counts)
        return found


def job_sums(charges: QuerySet[EnergyCharge]) -> Sums:
    key = [
        "attempt__job_id",
        "interval__gpu_type",
        "attempt__job__user_id",
        "attempt__job__project_id",
    ]
    return _sums(charges, key, {"jobs_mj": Sum("energy_mj"), **_SPLIT_SUMS})


def _sums(rows: QuerySet[Any], key: list[str], columns: dict[str, Sum]) -> Sums:
    is_interval = rows.model in (EnergyInterval, HostInterval)
    ended_us = Microseconds(F("ended_at" if is_interval else "interval__ended_at"))
    rows = rows.annotate(quarter=(ended_us - 1) / (QUARTER_S * 10**6))
    found: Sums = defaultdict(Counts)
    for (quarter, *values), counts in grouped(rows, ["quarter", *key], columns):
        found[_quarter(quarter), tuple(values)] = counts
    return found


@lru_cache
def _quarter(number: int) -> datetime:
    return EPOCH + number * QUARTER


def grouped(
    rows: QuerySet[Any], key: list[str], columns: dict[str, Sum], order: Sequence[str] = ()
) -> Iterator[tuple[tuple[Any, ...], Counts]]:
    """The query runs at once."""
    totals = {f"sum_{name}": Total(total) for name, total in columns.items()}
    found, width = rows.values_list(*key).annotate(**totals).order_by(*order), len(key)
    return ((row[:width], Counts(zip(columns, row[width:], strict=True))) for row in found)
