"""Moves the ledger's spans to other rates, after the tariffs of their time have changed."""

from collections import defaultdict
from datetime import datetime

from django.db import connection

from gogh_web.energy import raw
from gogh_web.energy.calendar import EPOCH, Day
from gogh_web.energy.models import TALLIES, Horizon, Span
from gogh_web.energy.pricing import Prices, RateId


class DetailExpiredError(Exception):
    """A day's energy at one rate would have to be divided, and its quarter-hours are gone."""

    def __init__(self, day: Day) -> None:
        self.day = day


def reprice(before: Prices, since: datetime, until: datetime | None, horizon: Horizon) -> None:
    """`before` are the prices that the spans were made under. The caller holds the lock."""
    after = Prices()
    spans = Span.objects.filter(end__gt=since).order_by("start")
    changing = list(spans.filter(start__lt=until) if until else spans)
    days: dict[Day, list[Span]] = defaultdict(list)
    for span in changing:
        if span.is_day:
            days[Day(span.start, span.end)].append(span)
        else:
            span.rate_id = after.rate_of(span.start)
    divided = []
    for day, own in days.items():
        new_rates: dict[RateId, set[RateId]] = defaultdict(set)
        for quarter in day.quarters:
            new_rates[before.rate_of(quarter)].add(after.rate_of(quarter))
        if all(len(new_rates[span.rate_id]) == 1 for span in own):
            for span in own:
                (span.rate_id,) = new_rates[span.rate_id]
        elif day.start >= (horizon.detail_since or EPOCH):
            divided.append(day)
        else:
            raise DetailExpiredError(day)
    Span.objects.bulk_update(changing, ["rate"], batch_size=200)
    for day in divided:
        _sum_anew(day)


def _sum_anew(day: Day) -> None:
    Span.objects.filter(is_day=True, start=day.start).delete()
    quarters = Span.objects.filter(is_day=False, start__gte=day.start, start__lt=day.end)
    by_rate = defaultdict(list)
    for span_id, rate_id in quarters.values_list("pk", "rate_id"):
        by_rate[rate_id].append(span_id)
    for rate_id, quarter_ids in by_rate.items():
        span = Span.objects.create(is_day=True, start=day.start, end=day.end, rate_id=rate_id)
        _sum_into(span, quarter_ids)


def _sum_into(day: Span, quarter_ids: list[int]) -> None:
    with connection.cursor() as cursor:
        for tally in TALLIES:
            table, key, columns = tally._meta.db_table, ", ".join(tally.KEY), raw.columns_of(tally)
            cursor.execute(
                f"INSERT INTO {table} (span_id, {key}, {', '.join(columns)})"
                f" SELECT %s, {key}, {', '.join(f'SUM({name})' for name in columns)} FROM {table}"
                f" WHERE span_id IN ({', '.join(['%s'] * len(quarter_ids))}) GROUP BY {key}",
                [day.pk, *quarter_ids],
            )
