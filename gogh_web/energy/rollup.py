"""Rolls raw intervals up into tallies, and expires what is no longer needed.

A batch adds to the tallies and marks its intervals in one transaction, under the horizon's lock.
So each interval is counted once, whenever it arrives and whatever crashes.
"""

import time
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from gogh_web.energy import raw, samples
from gogh_web.energy.calendar import (
    EPOCH,
    QUARTER,
    Calendar,
    quarter_ceiling,
    quarter_floor,
)
from gogh_web.energy.database import add_rows
from gogh_web.energy.models import (
    TALLIES,
    EnergyInterval,
    Horizon,
    HostInterval,
    HostTally,
    PowerSample,
    Span,
    Tally,
)
from gogh_web.energy.pricing import Prices, RateId
from gogh_web.tasks.leases import Lease

RAW_KEPT = timedelta(hours=1)
BATCH_ROWS = 3000
BATCH_SPANS = 2
# The background task shares a worker with the rounds, so a backlog is worked off a little at a
# time.
BUDGET_S = 0.5
# A report up to "now" is quickest if nothing later has been rolled up by the time that it reads.
LAG = timedelta(seconds=2)


def keep_up(lease: Lease) -> None:
    """This task needs no lease to be right, since the horizon's lock orders all writers."""
    now, deadline = timezone.now(), time.monotonic() + BUDGET_S
    expire_batch(now)  # else, after a long stop, detail would be made only to be deleted
    while roll_batch(now - LAG) + expire_batch(now) and time.monotonic() < deadline:
        pass


def roll_up(until: datetime | None = None) -> None:
    """Roll up all that has ended by then, or by now."""
    until = until or timezone.now()
    while roll_batch(until):
        pass


def expire(now: datetime | None = None) -> None:
    """Delete all that is too old at that time."""
    while expire_batch(now or timezone.now()):
        pass


@transaction.atomic
def roll_batch(until: datetime) -> int:
    """Returns the number of intervals."""
    horizon = Horizon.lock()
    count = 0
    for model in (EnergyInterval, HostInterval):
        waiting = model.objects.filter(rolled=False, ended_at__lte=until).order_by("ended_at")
        ends = dict(waiting.values_list("pk", "ended_at")[:BATCH_ROWS])
        if not ends:
            continue
        # By id, since a booking that commits meanwhile must be neither summed nor marked.
        which = Q(pk__in=list(ends))
        batch = raw.Batch(which)
        spans = _Spans(min(ends.values()), max(ends.values()), horizon)
        for tally in TALLIES:
            if (tally is HostTally) == (model is HostInterval):
                _add(tally, batch.sums(tally), spans)
        if model is EnergyInterval:
            _add_samples(which, horizon)
        count += model.objects.filter(which).update(rolled=True)
        horizon.rolled_until = max(horizon.rolled_until or EPOCH, *ends.values())
        horizon.save()
    return count


class _Spans:
    """Finds or makes the spans of the intervals that end from `first` to `last`."""

    def __init__(self, first: datetime, last: datetime, horizon: Horizon) -> None:
        self._calendar = Calendar(first, last, horizon)
        self._prices = Prices()
        self._detail_since = horizon.detail_since or EPOCH
        starts = (quarter_ceiling(first) - QUARTER, last)
        known = [*self._calendar.spans, *Span.objects.filter(is_day=False, start__range=starts)]
        self._ids = {(span.is_day, span.start, span.rate_id): span.pk for span in known}

    def of(self, quarter: datetime) -> list[int]:
        rate_id = self._prices.rate_of(quarter)
        ids = [self._id(True, *self._calendar.day_of(quarter), rate_id)]
        if quarter >= self._detail_since:
            ids.append(self._id(False, quarter, quarter + QUARTER, rate_id))
        return ids

    def _id(self, is_day: bool, start: datetime, end: datetime, rate_id: RateId) -> int:
        if (is_day, start, rate_id) not in self._ids:
            span = Span.objects.create(is_day=is_day, start=start, end=end, rate_id=rate_id)
            self._ids[is_day, start, rate_id] = span.pk
        return self._ids[is_day, start, rate_id]


def _add(tally: type[Tally], sums: raw.Sums, spans: _Spans) -> None:
    span_ids = {quarter: spans.of(quarter) for quarter in sorted({quarter for quarter, _ in sums})}
    by_span: dict[tuple[Any, ...], raw.Counts] = defaultdict(raw.Counts)
    for (quarter, key), counts in sums.items():
        for span_id in span_ids[quarter]:
            by_span[span_id, *key].add(counts)
    columns = raw.columns_of(tally)
    rows = [(*key, *(counts[name] for name in columns)) for key, counts in by_span.items()]
    add_rows(tally, ("span_id", *tally.KEY), columns, rows)


def _add_samples(which: Q, horizon: Horizon) -> None:
    metered = samples.metered(which)
    fine_since_s = int((horizon.detail_since or EPOCH).timestamp())
    rows = [
        (length_s, *key, sample.first_ms, sample.last_ms, *sample.sums)
        for length_s, since_s in ((samples.FINE_S, fine_since_s), (samples.COARSE_S, 0))
        for key, sample in samples.spread(metered, length_s, since_s).items()
    ]
    key = ("length_s", "start_s", "gpu_type")
    add_rows(PowerSample, key, ("first_ms", "last_ms", *samples.SUMS), rows)


@transaction.atomic
def expire_batch(now: datetime) -> int:
    """Move the horizon, and delete some of what lies behind it. Returns how many rows that was.

    Reports go by the horizon, so they never read a period that is partly deleted.
    """
    horizon = Horizon.lock()
    raw_since = max(horizon.raw_since or EPOCH, quarter_floor(now - RAW_KEPT))
    kept = min(timedelta(days=min(settings.ENERGY_DETAIL_DAYS, 36500)), now - EPOCH)
    oldest = min(raw_since, quarter_floor(now - kept))
    day = Calendar(oldest, oldest, horizon).day_of(oldest)
    detail_since = max(horizon.detail_since or EPOCH, day.start)
    if (raw_since, detail_since) != (horizon.raw_since, horizon.detail_since):
        horizon.raw_since, horizon.detail_since = raw_since, detail_since
        horizon.save()
        fine = PowerSample.objects.filter(length_s=samples.FINE_S)
        fine.filter(start_s__lt=int(detail_since.timestamp())).delete()
    count = 0
    for model in (EnergyInterval, HostInterval):
        old = model.objects.filter(rolled=True, ended_at__lte=raw_since).order_by("ended_at")
        count += _delete_some(model, list(old.values_list("pk", flat=True)[:BATCH_ROWS]))
    spans = Span.objects.filter(is_day=False, start__lt=detail_since).order_by("start")
    return count + _delete_some(Span, list(spans.values_list("pk", flat=True)[:BATCH_SPANS]))


def _delete_some(model: type[EnergyInterval | HostInterval | Span], ids: list[int]) -> int:
    if ids:
        model.objects.filter(pk__in=ids).only("pk").delete()
    return len(ids)
