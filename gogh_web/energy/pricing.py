"""Which rate a quarter-hour has, and what energy at several rates comes to."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from gogh_web.energy.figures import Amount, Money
from gogh_web.energy.models import Rate, Tariff

MJ_PER_KWH = 3_600_000_000
MINUTES_PER_DAY = 24 * 60
# From millijoules times thousandths of PUE times millionths of a price or of a kilogram.
_DIVISOR = MJ_PER_KWH * 10**9

RateId = int | None


@dataclass(frozen=True)
class Band:
    """Another price from `start_minute` to `end_minute` after local midnight, on `weekdays`.

    Monday is 0, and the minutes are multiples of 15 up to 1,440. A band that ends at or before
    its start runs over midnight, into the day after each of its weekdays.
    """

    weekdays: tuple[int, ...]
    start_minute: int
    end_minute: int
    price_per_kwh: Decimal

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Band":
        minutes = stored["start_minute"], stored["end_minute"]
        return cls(tuple(stored["weekdays"]), *minutes, Decimal(stored["price_per_kwh"]))

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"price_per_kwh": str(self.price_per_kwh)}

    @property
    def minutes_of_week(self) -> list[int]:
        """When each of its quarter-hours starts, from Monday's midnight."""
        length = (self.end_minute - self.start_minute) % MINUTES_PER_DAY or MINUTES_PER_DAY
        return [
            (weekday * MINUTES_PER_DAY + self.start_minute + minute) % (7 * MINUTES_PER_DAY)
            for weekday in sorted(set(self.weekdays))
            for minute in range(0, length, 15)
        ]


class _WholeRate(NamedTuple):
    currency: str
    price_millionths: int
    carbon_mg: int | None
    pue_thousandths: int


class Prices:
    """All the tariffs, read once."""

    def __init__(self) -> None:
        rates = list(Rate.objects.select_related("tariff"))
        self._tariffs = sorted({rate.tariff for rate in rates}, key=lambda one: one.starts_at)
        self._ids = {(rate.tariff_id, rate.price_per_kwh): rate.pk for rate in rates}
        self._whole = {rate.pk: _whole(rate) for rate in rates}
        self._weeks: dict[Tariff, dict[int, Decimal]] = {}

    def rate_of(self, quarter: datetime) -> RateId:
        """The rate of the quarter-hour that starts then, or None before the first tariff."""
        started = bisect_right(self._tariffs, quarter, key=lambda one: one.starts_at)
        if not started:
            return None
        tariff = self._tariffs[started - 1]
        if tariff not in self._weeks:
            bands = map(Band.from_json, tariff.bands)
            self._weeks[tariff] = {
                minute: band.price_per_kwh for band in bands for minute in band.minutes_of_week
            }
        local = quarter.astimezone(ZoneInfo(tariff.time_zone))
        minute = local.weekday() * MINUTES_PER_DAY + local.hour * 60 + local.minute
        return self._ids[tariff.pk, self._weeks[tariff].get(minute, tariff.price_per_kwh)]

    def amount(self, energies_mj: Mapping[RateId, int]) -> Amount:
        """Whole numbers until the last division, so nothing is lost to rounding on the way."""
        costs: dict[str, int] = {}
        carbon, overhead = None, 0
        total_mj = no_co2_mj = unpriced_mj = energies_mj.get(None, 0)
        for rate_id, energy_mj in energies_mj.items():
            if rate_id is None or not energy_mj:
                continue
            currency, price, carbon_mg, pue_thousandths = self._whole[rate_id]
            billed = energy_mj * pue_thousandths
            total_mj += energy_mj
            costs[currency] = costs.get(currency, 0) + billed * price
            overhead += billed - 1000 * energy_mj
            if carbon_mg is None:
                no_co2_mj += energy_mj
            else:
                carbon = (carbon or 0) + billed * carbon_mg
        return Amount(
            energy_mj=total_mj,
            energy_j=total_mj / 1000,
            costs=[Money(currency, costs[currency] / _DIVISOR) for currency in sorted(costs)],
            co2_kg=None if carbon is None else carbon / _DIVISOR,
            unpriced_j=unpriced_mj / 1000,
            no_co2_j=no_co2_mj / 1000,
            overhead_j=overhead / 10**6,
        )


def _whole(rate: Rate) -> _WholeRate:
    tariff = rate.tariff
    carbon_mg = None if tariff.carbon_g_per_kwh is None else int(tariff.carbon_g_per_kwh * 1000)
    price = int(rate.price_per_kwh * 10**6)
    return _WholeRate(tariff.currency, price, carbon_mg, int(tariff.pue * 1000))
