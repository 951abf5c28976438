"""Reads a period from the coarsest records that cover it: days, quarter-hours, then intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby
from typing import Any, TypeVar

from django.db import connection
from django.db.models import Max, Min, Q, QuerySet, Sum

from gogh_web.energy import raw
from gogh_web.energy.calendar import EPOCH, Calendar, Day, quarter_ceiling, quarter_floor
from gogh_web.energy.models import Horizon, JobTally, Span, Tally, TypeTally
from gogh_web.energy.pricing import Prices, RateId
from gogh_web.energy.raw import Counts

# No row has this id. With it a list is never empty, so a report always makes the same queries.
NO_ID = 0

Old = TypeVar("Old")
New = TypeVar("New")


class Sums:
    """The columns of some tallies, kept apart by rate."""

    __slots__ = ("by_rate",)

    def __init__(self, parts: Iterable["Sums"] = ()) -> None:
        self.by_rate: dict[RateId, Counts] = {}
        for part in parts:
            for rate_id, counts in part.by_rate.items():
                self.add(rate_id, counts)

    def add(self, rate_id: RateId, counts: Mapping[str, int]) -> None:
        self.by_rate.setdefault(rate_id, Counts()).add(counts)

    def __getitem__(self, column: str) -> int:
        return sum(counts[column] for counts in self.by_rate.values())

    def flat(self) -> Counts:
        """Over all rates."""
        parts = iter(self.by_rate.values())
        total = Counts(next(parts, ()))
        for counts in parts:
            total.add(counts)
        return total

    def energies_mj(self, *columns: str) -> dict[RateId, int]:
        energies_mj = dict.fromkeys(self.by_rate, 0)
        for rate_id, counts in self.by_rate.items():
            for column in columns:
                if column in counts:
                    energies_mj[rate_id] += counts[column]
        return energies_mj

    def only(self, *columns: str) -> "Sums":
        part = Sums()
        for rate_id, counts in self.by_rate.items():
            part.add(rate_id, {column: counts[column] for column in columns})
        return part

    def without(self, other: "Sums") -> "Sums":
        rest = Sums([self])
        for rate_id, counts in other.by_rate.items():
            rest.add(rate_id, {column: -value for column, value in counts.items()})
        return rest


def regrouped(sums: Mapping[Old, Sums], key: Callable[[Old], New]) -> dict[New, Sums]:
    groups = defaultdict(list)
    for old, part in sums.items():
        groups[key(old)].append(part)
    return {new: Sums(parts) for new, parts in groups.items()}


class Reading:
    """One period of the ledger. Make and use it inside one `snapshot`.

    An end that lies where finer records have expired moves to a bound of those that are left.
    That depends on nothing but the end, so adjacent periods still add up.
    """

    def __init__(self, since: datetime, until: datetime) -> None:
        since, until = since.astimezone(UTC), until.astimezone(UTC)
        self._horizon = Horizon.read()
        self._calendar = Calendar(since, until, self._horizon)
        self.prices = Prices()
        self.since, self.until = self._counted(since), self._counted(until)
        # With nothing later in them, the last day and quarter-hour can be read whole.
        is_open = (self._horizon.rolled_until or EPOCH) <= self.until
        self._spans = self._whole_spans(is_open)
        self._span_ids = [NO_ID, *self._spans]
        self._raw = self._uncovered_intervals(is_open)
        self._batch = raw.Batch(self._raw)

    def _counted(self, moment: datetime) -> datetime:
        if moment < (self._horizon.detail_since or moment):
            # The nearest, since a midnight of another zone may lie just before one of the ledger's.
            quarter = quarter_floor(moment)
            return min(self._calendar.day_of(quarter), key=lambda bound: abs(bound - quarter))
        return quarter_floor(moment) if moment < (self._horizon.raw_since or moment) else moment

    def _whole_spans(self, is_open: bool) -> dict[int, Span]:
        days = [
            span
            for span in self._calendar.spans
            if self.since <= span.start < self.until and (is_open or span.end <= self.until)
        ]
        quarters = Span.objects.filter(is_day=False, start__gte=self.since, start__lt=self.until)
        if not is_open:
            quarters = quarters.filter(end__lte=self.until)
        if days:
            first, last = min(day.start for day in days), max(day.end for day in days)
            quarters = quarters.exclude(start__gte=first, start__lt=last)
        return {span.pk: span for span in [*days, *quarters]}

    def _uncovered_intervals(self, is_open: bool) -> Q:
        which = Q(rolled=False, ended_at__gt=self.since, ended_at__lte=self.until)
        edges = [(self.since, min(self.until, quarter_ceiling(self.since)))]
        if not is_open:
            edges.append((max(self.since, quarter_floor(self.until)), self.until))
        for start, end in edges:
            if start < end:
                which |= Q(ended_at__gt=start, ended_at__lte=end)
        return which

    def sums(
        self, tally: type[Tally], *key: str, among: Mapping[str, set[Any]] | None = None
    ) -> dict[tuple[Any, ...], Sums]:
        """Sums by some of a tally's key. With `among`, of rows that have any of those values."""
        return dict(self.each(tally, *key, among=among))

    def each(
        self, tally: type[Tally], *key: str, among: Mapping[str, set[Any]] | None = None
    ) -> Iterator[tuple[tuple[Any, ...], Sums]]:
        """As `sums`. It reads at once, but makes each item only when that is wanted."""
        recent: dict[tuple[Any, ...], Sums] = defaultdict(Sums)
        places = [tally.KEY.index(name) for name in key]
        for _, rate_id, whole_key, counts in self._from_raw(tally, among):
            recent[tuple([whole_key[place] for place in places])].add(rate_id, counts)
        rows = self._tallies(tally, among)
        rolled = raw.grouped(rows, [*key, "span__rate_id"], _totals(tally), order=key)
        return _merged(rolled, recent)

    def daily(self, tally: type[Tally] = TypeTally) -> dict[Day, Sums]:
        found: dict[Day, Sums] = defaultdict(Sums)
        for (span_id,), counts in raw.grouped(self._tallies(tally), ["span_id"], _totals(tally)):
            span = self._spans[span_id]
            found[self._calendar.day_of(span.start)].add(span.rate_id, counts)
        for quarter, rate_id, _, counts in self._from_raw(tally):
            found[self._calendar.day_of(quarter)].add(rate_id, counts)
        return found

    def range_of_job_ids(self) -> tuple[int, int]:
        """The lowest and the highest of the jobs that used any energy."""
        rolled = self._tallies(JobTally).aggregate(Min("job_id"), Max("job_id"))
        ids = [*filter(None, rolled.values()), *(key[0] for *_, key, _ in self._from_raw(JobTally))]
        return min(ids, default=NO_ID), max(ids, default=NO_ID)

    def top_job_ids(self, among: Mapping[str, set[Any]] | None, most: int) -> set[int]:
        """The jobs that used the most. The database ranks them, since there may be very many."""
        rolled = self._tallies(JobTally, among).values_list("job_id", "jobs_mj")
        both, parameters = rolled.query.sql_with_params()
        recent = self._from_raw(JobTally, among)
        if values := ", ".join(f"({key[0]:d}, {sums['jobs_mj']:d})" for *_, key, sums in recent):
            both += f" UNION ALL VALUES {values}"
        with connection.cursor() as cursor:
            # Floats add up faster, and are exact up to 2.5 GWh for a job.
            cursor.execute(
                f"WITH used (job_id, energy_mj) AS ({both}) SELECT job_id FROM used"
                " GROUP BY job_id ORDER BY SUM(CAST(energy_mj AS double precision)) DESC, job_id"
                " LIMIT %s",
                [*parameters, most],
            )
            return {job_id for (job_id,) in cursor.fetchall()}

    def _tallies(
        self, tally: type[Tally], among: Mapping[str, set[Any]] | None = None
    ) -> QuerySet[Any]:
        return tally._default_manager.filter(any_of(among), span_id__in=self._span_ids)

    def _from_raw(
        self, tally: type[Tally], among: Mapping[str, set[Any]] | None = None
    ) -> Iterator[tuple[datetime, RateId, tuple[Any, ...], Counts]]:
        sums = self._batch.sums(tally)
        rate_ids = {quarter: self.prices.rate_of(quarter) for quarter in {key[0] for key in sums}}
        wanted = [(tally.KEY.index(name), values) for name, values in (among or {}).items()]
        for (quarter, key), counts in sums.items():
            if among is None or any(key[place] in values for place, values in wanted):
                yield quarter, rate_ids[quarter], key, counts


def _merged(
    rolled: Iterable[tuple[tuple[Any, ...], Counts]], recent: dict[tuple[Any, ...], Sums]
) -> Iterator[tuple[tuple[Any, ...], Sums]]:
    """Each of `rolled` has a key and then a rate, and they are in the order of their keys."""
    for key, own in groupby(rolled, lambda item: item[0][:-1]):
        sums = Sums()
        for values, counts in own:
            sums.by_rate[values[-1]] = counts
        yield key, Sums([sums, recent.pop(key)]) if key in recent else sums
    yield from recent.items()


def _totals(tally: type[Tally]) -> dict[str, Sum]:
    return {name: Sum(name) for name in raw.columns_of(tally)}


def any_of(among: Mapping[str, set[Any]] | None) -> Q:
    """None is everything."""
    if among is None:
        return Q()
    conditions = [Q(**{f"{name}__in": values}) for name, values in among.items() if values]
    return Q(*conditions, _connector=Q.OR) if conditions else Q(pk=NO_ID)
