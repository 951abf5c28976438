"""A tariff's figures and bands as people type them: `0,21`, `Mon-Fri 08:00-20:00 0.31`."""

import math
import re
from decimal import Decimal, InvalidOperation

from gogh_web.energy.pricing import Band
from gogh_web.energy.tariffs.terms import WEEKDAYS, TariffError, describe_times, plain
from scheduler.formats.numbers import NumberError, parse_typed

EXAMPLE = "Mon-Fri 08:00-20:00 0.31"

_CLOCK = r"([0-9]{1,2}):([0-5][0-9])"
_BAND = re.compile(rf"(?:([a-z,\- ]+) )?{_CLOCK} ?- ?{_CLOCK} ([0-9.,]+)", re.I)
_NUMBERS = {name.lower(): number for number, name in enumerate(WEEKDAYS)}


def read(text: str) -> Band:
    """Without days, it is every day's. Raises TariffError."""
    match = _BAND.fullmatch(" ".join(text.replace("\N{EN DASH}", "-").split()))
    if not match:
        raise TariffError("bands", f"{text[:60]!r} is not a band such as {EXAMPLE}.")
    days, *clocks, price = match.groups()
    start_hour, start_minute, end_hour, end_minute = map(int, clocks)
    minutes = 60 * start_hour + start_minute, 60 * end_hour + end_minute
    try:
        return Band(_weekdays(days or "Mon-Sun"), *minutes, read_number(price))
    except NumberError as problem:
        raise TariffError("bands", f"The price {price[:60]!r} {problem}.") from None


def read_number(text: str, most: float = math.inf) -> Decimal:
    """Any figure of a tariff. Raises NumberError.

    A lone point is the decimal mark, as programs write it. If 1.444 was meant as thousands, the
    price is questioned as too low.
    """
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal(repr(parse_typed(text, most=most)))
    if not number.is_finite():
        raise NumberError("is not a number")
    return number


def written(band: Band) -> str:
    """What `read` takes."""
    return f"{describe_times(band)} {plain(band.price_per_kwh)}"


def _weekdays(text: str) -> tuple[int, ...]:
    found: set[int] = set()
    for run in text.split(","):
        ends = [name.strip().lower() for name in run.split("-")]
        if len(ends) > 2 or not _NUMBERS.keys() >= set(ends):
            known = ", ".join(WEEKDAYS)
            raise TariffError("bands", f"{run[:60]!r} is not a day or a range of days: {known}.")
        first, last = _NUMBERS[ends[0]], _NUMBERS[ends[-1]]
        found.update((first + step) % 7 for step in range((last - first) % 7 + 1))
    return tuple(sorted(found))
