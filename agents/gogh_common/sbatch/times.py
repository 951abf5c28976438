"""Slurm's ways to write a point in time, as for sbatch's --begin and sacct's --starttime."""

from __future__ import annotations

import re
from datetime import date, datetime, time, timedelta, timezone

_FORMS = "a time such as 16:00, tomorrow, now+2hours or 2026-03-01T16:00"
_UNITS_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
_NAMED_DAYS = {"today": 0, "tomorrow": 1}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_FROM_NOW = re.compile(rf"now(?:\s*([+-])\s*(\d+)\s*(?:({'|'.join(_UNITS_S)})s?)?)?", re.ASCII)
# A day and a time of day come in either order, and the last of each kind counts.
_PIECE = re.compile(
    rf"""(?P<named_day>{"|".join(_NAMED_DAYS)}) | (?P<named_hour>{"|".join(_NAMED_HOURS)})
    | (?P<hour>\d\d?) : (?P<minute>\d\d) (?: : (?P<second>\d\d))? \s* (?P<half>[ap]m)?
    | (?P<iso>\d{{4}}-\d\d-\d\d?)
    | (?P<month>\d\d | \d(?=[./])) [./]? (?P<day>\d\d | \d(?!\d))
      (?: [./]? (?P<year>\d\d))? (?![\d:])
    | [\st-]""",
    re.VERBOSE | re.ASCII,
)


def moment(text: str, *, past: bool = False, now: datetime | None = None) -> datetime:
    """With a time zone, which is this machine's. The error completes a sentence about an option.

    A time with no day, or a day with no year, is the next such. If `past`, it is today's time, or
    the day in the last twelve months.
    """
    now = (now or datetime.now(timezone.utc)).astimezone().replace(microsecond=0)
    text = text.strip().lower()
    try:
        if found := _FROM_NOW.fullmatch(text):
            offset_s = int(found[2] or 0) * _UNITS_S[found[3] or "second"]
            return (
                now + timedelta(seconds=-offset_s if found[1] == "-" else offset_s)
            ).astimezone()
        if found := re.fullmatch(r"uts(\d{7,})", text, re.ASCII):
            return datetime.fromtimestamp(int(found[1])).astimezone()
        return _on_the_calendar(text, now.replace(tzinfo=None), past).astimezone()
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"must be {_FORMS}.") from None


def _on_the_calendar(text: str, now: datetime, past: bool) -> datetime:
    if _PIECE.sub("", text):
        raise ValueError(text)
    day, clock, lacks_year = None, None, False
    for piece in _PIECE.finditer(text):
        if piece["named_hour"] or piece["hour"]:
            clock = _clock(piece)
        elif piece["named_day"] or piece["iso"] or piece["month"]:
            day, lacks_year = _day(piece, now.date()), bool(piece["month"] and not piece["year"])
    if day is None:
        if clock is None:
            raise ValueError(text)
        today = datetime.combine(now, clock)
        return today if past or today > now else today + timedelta(days=1)
    found = datetime.combine(day, clock or time())
    if not lacks_year:
        return found
    if past:
        return found.replace(year=now.year - (found.month > now.month))
    has_passed = found.timetuple()[1:6] <= now.timetuple()[1:6]
    return found.replace(year=now.year + has_passed)


def _clock(piece: re.Match[str]) -> time:
    if piece["named_hour"]:
        return time(_NAMED_HOURS[piece["named_hour"]])
    hour = int(piece["hour"])
    if piece["half"]:
        if hour > 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * (piece["half"] == "pm")
    return time(hour, int(piece["minute"]), int(piece["second"] or 0))


def _day(piece: re.Match[str], today: date) -> date:
    """One with no year is put in 2000, which has every day that a year can have."""
    if piece["named_day"]:
        return today + timedelta(days=_NAMED_DAYS[piece["named_day"]])
    if piece["iso"]:
        return date(*map(int, piece["iso"].split("-")))
    return date(2000 + int(piece["year"] or 0), int(piece["month"]), int(piece["day"]))
