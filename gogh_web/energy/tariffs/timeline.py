"""Which tariff holds when. A new one takes over in the future, so past bills stay as they are."""

from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.utils import timezone

from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import User
from gogh_web.energy.calendar import EPOCH, quarter_ceiling
from gogh_web.energy.models import Horizon, Rate, Tariff
from gogh_web.energy.pricing import Band, Prices
from gogh_web.energy.tariffs.repricing import reprice
from gogh_web.energy.tariffs.terms import TariffError, Terms, check, describe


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

    @property
    def state(self) -> str:
        now = timezone.now()
        if self.starts_at and self.starts_at > now:
            return "to come"
        return "ended" if self.ends_at and self.ends_at <= now else "in force"

    def __str__(self) -> str:
        return f"tariff from {start_shown(self.starts_at)}"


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


def pending() -> list[DatedTariff]:
    return [one for one in history() if one.state == "to come"]


def find(tariff_id: int) -> DatedTariff | None:
    return next((one for one in history() if one.id == tariff_id), None)


@transaction.atomic
def add(
    actor: User | None,
    terms: Terms,
    starts_at: datetime | None = None,
    price_past: bool = False,
    replace_pending: bool = False,
) -> DatedTariff:
    """Set a tariff from `starts_at`, by default the next quarter-hour. Raises `TariffError`.

    With `price_past`, the first tariff also prices the energy so far, and the result's `starts_at`
    says how far back that was. A pending tariff is in the way if it starts at the same time, or
    would take over from one that prices the past. `replace_pending` withdraws those.
    """
    check(terms)
    horizon = Horizon.lock()
    if price_past:
        if starts_at:
            raise TariffError("starts_at", "A tariff that prices past energy takes no start.")
        if Tariff.objects.filter(starts_at__lt=_earliest_start(horizon)).exists():
            raise TariffError(
                "price_past", "Only the first tariff can price past energy. Correct that one."
            )
        starts_at, in_the_way = earliest_priceable(terms, horizon), history()
    else:
        starts_at = starts_at or _earliest_start(horizon)
        check_start(starts_at, horizon)
        in_the_way = [one for one in history() if one.starts_at == starts_at]
    if in_the_way and not replace_pending:
        raise TariffError("replace_pending", _question_about(in_the_way, price_past))
    for replaced in in_the_way:
        _withdraw(actor, replaced)
    before = Prices()
    added = store(new_row(actor, starts_at, timezone.get_default_timezone_name()), terms)
    if price_past:
        reprice(before, starts_at, None, horizon)
    trail.record(actor, "tariff.add", str(added), describe(added.terms))
    return added


@transaction.atomic
def withdraw(actor: User | None, tariff_id: int) -> None:
    """Take back a tariff that has yet to start. Raises `TariffError`."""
    earliest = _earliest_start(Horizon.lock())
    if not (tariff := find(tariff_id)):
        raise TariffError("starts_at", f"There is no tariff {tariff_id}.")
    if (tariff.starts_at or EPOCH) < earliest:
        raise TariffError(
            "starts_at", "This tariff has started. Correct it, or set a new one to take over."
        )
    _withdraw(actor, tariff)


def check_start(starts_at: datetime, horizon: Horizon) -> None:
    if starts_at < (earliest := _earliest_start(horizon)):
        raise TariffError(
            "starts_at",
            f"Past bills do not change with a new tariff, so the earliest start is "
            f"{start_shown(earliest)}. To change them, correct the tariff that priced them.",
        )
    if starts_at.year >= 9000 or starts_at != quarter_ceiling(starts_at):
        raise TariffError("starts_at", "A tariff starts on a quarter-hour, before the year 9000.")


def earliest_priceable(terms: Terms, horizon: Horizon) -> datetime:
    """One price fits all of the past. Bands need the quarter-hours, which are kept for a while."""
    return (horizon.detail_since if len(terms.prices) > 1 else None) or EPOCH


def new_row(actor: User | None, starts_at: datetime, time_zone: str) -> Tariff:
    return Tariff(
        starts_at=starts_at,
        time_zone=time_zone,
        created_at=timezone.now(),
        created_by=actor.username if actor else "",
    )


def store(row: Tariff, terms: Terms) -> DatedTariff:
    """Save the row with these terms, and a rate for each price. Its other rates stay."""
    row.currency, row.price_per_kwh, row.pue = (
        terms.currency.upper(),
        terms.price_per_kwh,
        terms.pue,
    )
    row.bands = [band.as_json() for band in terms.bands]
    row.carbon_g_per_kwh = terms.carbon_g_per_kwh
    row.save()
    for price in sorted(terms.prices):
        Rate.objects.get_or_create(tariff=row, price_per_kwh=price)
    return next(one for one in history() if one.id == row.pk)


def start_shown(start: datetime | None) -> str:
    return f"{timezone.localtime(start):%Y-%m-%d %H:%M %Z}" if start else "the beginning"


def _question_about(in_the_way: list[DatedTariff], price_past: bool) -> str:
    clash = "would take over from this one" if price_past else "has the same start"
    return " ".join(f"The pending {one} ({describe(one.terms)}) {clash}." for one in in_the_way)


def _earliest_start(horizon: Horizon) -> datetime:
    return quarter_ceiling(max(timezone.now(), horizon.rolled_until or EPOCH))


def _withdraw(actor: User | None, tariff: DatedTariff) -> None:
    trail.record(actor, "tariff.withdraw", str(tariff), describe(tariff.terms))
    Tariff.objects.filter(pk=tariff.id).delete()


def _dated(row: Tariff, ends_at: datetime | None) -> DatedTariff:
    bands = tuple(map(Band.from_json, row.bands))
    terms = Terms(row.currency, row.price_per_kwh, bands, row.carbon_g_per_kwh, row.pue)
    starts_at = None if row.starts_at == EPOCH else row.starts_at
    return DatedTariff(
        row.pk, terms, starts_at, ends_at, row.time_zone, row.created_at, row.created_by
    )
