"""The recent periods that a page offers, by their key in `?period=`."""

from datetime import timedelta
from typing import NamedTuple


class Period(NamedTuple):
    label: str
    length: timedelta


PERIODS = {
    "15m": Period("15 minutes", timedelta(minutes=15)),
    "1h": Period("1 hour", timedelta(hours=1)),
    "6h": Period("6 hours", timedelta(hours=6)),
    "24h": Period("24 hours", timedelta(hours=24)),
    "7d": Period("7 days", timedelta(days=7)),
    "30d": Period("30 days", timedelta(days=30)),
}
