"""Quarter-hours and local days. A period takes in its end and not its start."""

from bisect import bisect_left, insort
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from django.utils import timezone

from gogh_web.energy.models import Horizon, Span

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
QUARTER_S = 900
QUARTER = timedelta(seconds=QUARTER_S)
# A day lasts 25 hours when the clocks go back, and a few zones have set them back further.
LONGER_THAN_A_DAY = timedelta(days=2)


def quarter_floor(moment: datetime) -> datetime:
    return EPOCH + (moment - EPOCH) // QUARTER * QUARTER


def quarter_ceiling(moment: datetime) -> datetime:
    return EPOCH - (EPOCH - moment) // QUARTER * QUARTER


def midnight(day: date) -> datetime:
    """When a day begins in the site's zone, in UTC."""
    return quarter_floor(datetime.combine(day, time(), timezone.get_default_timezone()))


class Day(NamedTuple):
    start: datetime
    end: datetime

    @property
    def local_date(self) -> date:
        noon = self.start + (self.end - self.start) / 2
        return noon.astimezone(timezone.get_default_timezone()).date()

    @property
    def quarters(self) -> list[datetime]:
        return [self.start + index * QUARTER for index in range((self.end - self.start) // QUARTER)]


class Calendar:
    """The days from `since` to `until`. Those that were rolled up keep their bounds for good.

    After a change of the site's zone, a new day is cut short where it would overlap an old one.
    """

    def __init__(self, since: datetime, until: datetime, horizon: Horizon) -> None:
        near = (since - LONGER_THAN_A_DAY, until + LONGER_THAN_A_DAY)
        self.spans = list(Span.objects.filter(is_day=True, start__range=near))
        self._days = sorted({Day(span.start, span.end) for span in self.spans})
        self._cut = horizon.detail_since

    def day_of(self, quarter: datetime) -> Day:
        """The day of the quarter-hour that starts then."""
        after = bisect_left(self._days, quarter + QUARTER, key=lambda day: day.start)
        if after and quarter < self._days[after - 1].end:
            return self._days[after - 1]
        local = quarter.astimezone(timezone.get_default_timezone()).date()
        bounds = [midnight(local + timedelta(days=days)) for days in (0, 1, 2)]
        bounds += [bound for day in self._days[max(0, after - 1) : after + 1] for bound in day]
        bounds += [self._cut] if self._cut else []
        day = Day(
            max(bound for bound in bounds if bound <= quarter),
            min(bound for bound in bounds if bound > quarter),
        )
        insort(self._days, day)
        return day
