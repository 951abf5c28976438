"""The site's tariffs. One is never changed: a new one takes over, and past bills stay as they are.

Callers check that the actor is an admin. No actor means `gogh-server`.
"""

import itertools
import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from django.db import transaction
from django.utils import timezone

from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import User
from gogh_web.energy import rollup
from gogh_web.energy.calendar import EPOCH, quarter_ceiling
from gogh_web.energy.models import Horizon, Rate, Tariff
from gogh_web.energy.pricing import MINUTES_PER_DAY
from gogh_web.energy.pricing import Band as Band

MOST_BANDS = 12
WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


class TariffError(ValueError):
    """A refusal. `field` is one of `Terms`, or "starts_at" or "price_past"."""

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


@dataclass(frozen=True)
class DatedTariff:
    """A null `starts_at` is the ledger's beginning, and a null `ends_at` is open."""

    id: int
    terms: Terms
    starts_at: datetime | None
    ends_at: datetime | None
    time_zone: str
    created_at: datetime
    created_by: str


def history() -> list[DatedTariff]:
    """All tariffs, earliest first, with those yet to start."""
    rows = list(Tariff.objects.order_by("starts_at"))
    ends = [row.starts_at for row in rows[1:]]
    return [_dated(row, end) for row, end in zip(rows, [*ends, None], strict=False)]


def during(since: datetime, until: datetime) -> list[DatedTariff]:
    """The tariffs that price some of a period."""
    return [
        one
        for one in history()
        if (one.starts_at or EPOCH) < until and (one.ends_at is None or one.ends_at > since)
    ]


def current() -> DatedTariff | None:
    now = timezone.now()
    return next((one for one in history()[::-1] if (one.starts_at or EPOCH) <= now), None)


@transaction.atomic
def add(
    actor: User | None, terms: Terms, starts_at: datetime | None = None, price_past: bool = False
) -> DatedTariff:
    """Set a tariff from `starts_at`, by default the next quarter-hour. Raises `TariffError`.

    It replaces one that was to start at the same time. With `price_past`, the first tariff also
    prices the energy so far: all of it if it has one price, and otherwise as far back as
    quarter-hours are kept. The result's `starts_at` says how far that was.
    """
    _check(terms)
    horizon = Horizon.lock()
    earliest = _earliest_start(horizon)
    prices = {terms.price_per_kwh, *(band.price_per_kwh for band in terms.bands)}
    if price_past:
        if starts_at:
            raise TariffError("starts_at", "A tariff that prices past energy takes no start.")
        if Tariff.objects.filter(starts_at__lt=earliest).exists():
            raise TariffError("price_past", "Only the first tariff can price past energy.")
        starts_at = (horizon.detail_since if len(prices) > 1 else None) or EPOCH
    elif starts_at is None:
        starts_at = earliest
    elif starts_at < earliest:
        raise TariffError(
            "starts_at",
            f"Past bills do not change, so the earliest start is {start_shown(earliest)}.",
        )
    elif starts_at.year >= 9000 or starts_at != quarter_ceiling(starts_at):
        raise TariffError("starts_at", "A tariff starts on a quarter-hour, before the year 9000.")
    for replaced in Tariff.objects.filter(starts_at=starts_at):
        _withdraw(actor, replaced)
    tariff = Tariff.objects.create(
        starts_at=starts_at,
        currency=terms.currency.upper(),
        price_per_kwh=terms.price_per_kwh,
        bands=[band.as_json() for band in terms.bands],
        carbon_g_per_kwh=terms.carbon_g_per_kwh,
        pue=terms.pue,
        time_zone=timezone.get_default_timezone_name(),
        created_at=timezone.now(),
        created_by=actor.username if actor else "",
    )
    Rate.objects.bulk_create(Rate(tariff=tariff, price_per_kwh=price) for price in sorted(prices))
    if price_past:
        rollup.price_past(starts_at, horizon)
    added = next(one for one in history() if one.id == tariff.pk)
    _record(actor, "tariff.add", added)
    return added


@transaction.atomic
def withdraw(actor: User | None, tariff_id: int) -> None:
    """Take back a tariff that has yet to start. Raises `TariffError`."""
    earliest = _earliest_start(Horizon.lock())
    tariff = Tariff.objects.filter(pk=tariff_id).first()
    if tariff is None:
        raise TariffError("starts_at", f"There is no tariff {tariff_id}.")
    if tariff.starts_at < earliest:
        raise TariffError("starts_at", "This tariff has started. Set a new one to take over.")
    _withdraw(actor, tariff)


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


def _earliest_start(horizon: Horizon) -> datetime:
    return quarter_ceiling(max(timezone.now(), horizon.rolled_until or EPOCH))


def _withdraw(actor: User | None, tariff: Tariff) -> None:
    _record(actor, "tariff.withdraw", _dated(tariff, None))
    tariff.delete()


def _dated(row: Tariff, ends_at: datetime | None) -> DatedTariff:
    bands = tuple(map(Band.from_json, row.bands))
    terms = Terms(row.currency, row.price_per_kwh, bands, row.carbon_g_per_kwh, row.pue)
    starts_at = None if row.starts_at == EPOCH else row.starts_at
    return DatedTariff(
        row.pk, terms, starts_at, ends_at, row.time_zone, row.created_at, row.created_by
    )


def _record(actor: User | None, action: str, tariff: DatedTariff) -> None:
    subject = f"tariff from {start_shown(tariff.starts_at)}"
    trail.record(actor, action, subject, describe(tariff.terms))


def start_shown(start: datetime | None) -> str:
    return f"{timezone.localtime(start):%Y-%m-%d %H:%M %Z}" if start else "the beginning"


def plain(number: Decimal) -> str:
    return f"{number.normalize():f}"


def _check(terms: Terms) -> None:
    if not re.fullmatch("[A-Za-z]{3}", terms.currency):
        raise TariffError("currency", "A currency is a code of three letters, such as EUR.")
    _check_number("price_per_kwh", "A price", terms.price_per_kwh, 0, 100_000, 6)
    _check_number("pue", "PUE", terms.pue, 1, 5, 3)
    if terms.carbon_g_per_kwh is not None:
        _check_number("carbon_g_per_kwh", "Carbon intensity", terms.carbon_g_per_kwh, 0, 5000, 3)
    if len(terms.bands) > MOST_BANDS:
        raise TariffError("bands", f"A tariff has at most {MOST_BANDS} bands.")
    taken: dict[int, Band] = {}
    for band in terms.bands:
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
