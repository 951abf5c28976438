"""Days and months of the site's time zone, as periods. A day may have 23 or 25 hours."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from django.utils import timezone

from gogh_web.energy.calendar import midnight

YEARS = range(1971, 9000)


@dataclass(frozen=True)
class Period:
    """Both ends are in UTC, since Python subtracts two times of one zone by the wall clock."""

    since: datetime
    until: datetime

    @property
    def first_day(self) -> date:
        return timezone.localdate(self.since)

    @property
    def last_day(self) -> date:
        return timezone.localdate(max(self.since, self.until - timedelta(microseconds=1)))

    @property
    def is_over(self) -> bool:
        return self.until <= timezone.now()

    def so_far(self) -> "Period":
        return Period(self.since, max(self.since, min(self.until, timezone.now())))


def days(first: date, last: date) -> Period:
    return Period(midnight(first), midnight(last + timedelta(days=1)))


def month(day: date) -> Period:
    """The month that the day is in."""
    return Period(midnight(day.replace(day=1)), midnight(next_month(day)))


def next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(days=31)).replace(day=1)


def previous_month(day: date) -> date:
    return (day.replace(day=1) - timedelta(days=1)).replace(day=1)


def read_month(text: str) -> date:
    """Its first day. Raises ValueError with a sentence for the user."""
    today = timezone.localdate()
    if text in ("this", "last"):
        return today.replace(day=1) if text == "this" else previous_month(today)
    match = re.fullmatch(r"([0-9]{4})-(0?[1-9]|1[0-2])", text)
    if not match or int(match[1]) not in YEARS:
        raise ValueError("Give a month such as 2026-03, or the word this or last.")
    return date(int(match[1]), int(match[2]), 1)
