"""What a tariff charges, its bounds, and its wording."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gogh_web.energy.pricing import MINUTES_PER_DAY, Band

MOST_BANDS = 12
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class TariffError(ValueError):
    """A refusal. `field` is that of the request."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Terms:
    """`price_per_kwh` holds outside the bands, which may not overlap. `currency` is like "EUR".

    Cost and CO2 are those of the boards' energy times `pue`. Without `carbon_g_per_kwh`, CO2 is
    unknown.
    """

    currency: str
    price_per_kwh: Decimal
    bands: tuple[Band, ...] = ()
    carbon_g_per_kwh: Decimal | None = None
    pue: Decimal = Decimal(1)

    @property
    def prices(self) -> set[Decimal]:
        return {self.price_per_kwh, *(band.price_per_kwh for band in self.bands)}

    @property
    def mean_price_per_kwh(self) -> Decimal:
        """What a steady load pays over a week."""
        quarters = 7 * MINUTES_PER_DAY // 15
        in_bands = [band.price_per_kwh for band in self.bands for _ in band.minutes_of_week]
        return (sum(in_bands) + (quarters - len(in_bands)) * self.price_per_kwh) / quarters


def describe(terms: Terms) -> str:
    parts = [f"{plain(terms.price_per_kwh)} {terms.currency} per kWh"]
    parts += [f"{plain(band.price_per_kwh)} on {describe_times(band)}" for band in terms.bands]
    if terms.carbon_g_per_kwh is not None:
        parts.append(f"{plain(terms.carbon_g_per_kwh)} g CO2 per kWh")
    return "; ".join([*parts, f"PUE {plain(terms.pue)}"])


def describe_times(band: Band) -> str:
    runs = []
    numbered = enumerate(sorted(set(band.weekdays)))
    for _, run in itertools.groupby(numbered, lambda pair: pair[1] - pair[0]):
        first, *rest = (WEEKDAYS[weekday] for _, weekday in run)
        runs.append("-".join([first, *rest[-1:]]))
    start, end = (f"{at // 60:02}:{at % 60:02}" for at in (band.start_minute, band.end_minute))
    return f"{','.join(runs)} {start}-{end}"


def plain(number: Decimal) -> str:
    return f"{number.normalize():f}"


def check(terms: Terms) -> None:
    """Raises `TariffError`."""
    for name, check_one in CHECKS.items():
        check_one(getattr(terms, name))


def _check_currency(currency: str) -> None:
    if not re.fullmatch("[A-Za-z]{3}", currency):
        raise TariffError("currency", "A currency is a code of three letters, such as EUR.")


def _check_price(price: Decimal) -> None:
    _check_number("price_per_kwh", "A price", price, 0, 100_000, 6)


def _check_pue(pue: Decimal) -> None:
    _check_number("pue", "PUE", pue, 1, 5, 3)


def _check_carbon(carbon_g_per_kwh: Decimal | None) -> None:
    if carbon_g_per_kwh is not None:
        _check_number("carbon_g_per_kwh", "Carbon intensity", carbon_g_per_kwh, 0, 5000, 3)


def _check_bands(bands: Sequence[Band]) -> None:
    if len(bands) > MOST_BANDS:
        raise TariffError("bands", f"A tariff has at most {MOST_BANDS} bands.")
    taken: dict[int, Band] = {}
    for band in bands:
        _check_band(band)
        for minute in band.minutes_of_week:
            if minute in taken:
                both = f"{describe_times(taken[minute])} and {describe_times(band)}"
                raise TariffError("bands", f"The bands {both} overlap.")
            taken[minute] = band


def _check_band(band: Band) -> None:
    _check_number("bands", "A band's price", band.price_per_kwh, 0, 100_000, 6)
    if not band.weekdays or not set(band.weekdays) <= set(range(7)):
        raise TariffError("bands", "A band needs weekdays, from 0 for Monday to 6 for Sunday.")
    starts = range(0, MINUTES_PER_DAY, 15)
    if band.start_minute not in starts or band.end_minute not in (*starts, MINUTES_PER_DAY):
        raise TariffError("bands", "A band starts and ends on a quarter-hour of the day.")


def _check_number(field: str, what: str, number: Decimal, low: int, high: int, places: int) -> None:
    if not (number.is_finite() and low <= number <= high and number == round(number, places)):
        raise TariffError(
            field, f"{what} is from {low} to {high:,}, with at most {places} decimal places."
        )


# By the field of `Terms`, so that a request can report every field's mistake at once.
CHECKS: dict[str, Callable[[Any], None]] = {
    "currency": _check_currency,
    "price_per_kwh": _check_price,
    "bands": _check_bands,
    "carbon_g_per_kwh": _check_carbon,
    "pue": _check_pue,
}
