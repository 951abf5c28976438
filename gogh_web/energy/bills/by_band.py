"""A period's energy by tariff and price band, from which its cost can be worked out by hand."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from gogh_web.energy import breakdowns, tariffs
from gogh_web.energy.figures import NAMED, Row
from gogh_web.energy.models import Rate
from gogh_web.energy.pricing import Prices, RateId
from gogh_web.energy.reading import Sums

UNPRICED = "unpriced"


@dataclass
class BandRow(Row):
    """The energy at one price of one tariff. Its cost is its kWh × `pue` × `price_per_kwh`.

    The row of `kind` "unpriced" is from before any tariff. A null start is the beginning.
    """

    tariff_starts_at: datetime | None = None
    times: str = ""
    price_per_kwh: float | None = None
    currency: str = ""
    pue: float | None = None


def rows(prices: Prices, whole: Sums) -> list[BandRow]:
    """Unpriced energy first, then each tariff's prices from the highest down."""
    by_id = {tariff.id: tariff for tariff in tariffs.history()}
    rates = Rate.objects.order_by("tariff__starts_at", "-price_per_kwh")
    found = [BandRow(**_figures(prices, whole, None, UNPRICED, "(unpriced)"))]
    for rate in rates:
        tariff, price = by_id[rate.tariff_id], rate.price_per_kwh
        times = _times(tariff.terms, price)
        name = f"{tariffs.plain(price)} {tariff.terms.currency} {times}, {tariff}"
        row = BandRow(
            **_figures(prices, whole, rate.pk, NAMED, name),
            tariff_starts_at=tariff.starts_at,
            times=times,
            price_per_kwh=float(price),
            currency=tariff.terms.currency,
            pue=float(tariff.terms.pue),
        )
        found.append(row)
    return [row for row in found if row.amount.energy_mj]


def _figures(prices: Prices, whole: Sums, rate_id: RateId, kind: str, name: str) -> dict[str, Any]:
    part = Sums()
    part.add(rate_id, whole.by_rate.get(rate_id, {}))
    return vars(breakdowns.row_of(prices, kind, name, part))


def _times(terms: tariffs.Terms, price: Decimal) -> str:
    """The ledger keeps energy by price, so bands with one price are one row."""
    if len(terms.prices) == 1:
        return "at all times"
    times = [tariffs.describe_times(band) for band in terms.bands if band.price_per_kwh == price]
    return " and ".join(times + ["at other times"] * (price == terms.price_per_kwh))
