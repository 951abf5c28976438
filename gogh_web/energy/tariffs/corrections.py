"""Puts a tariff right for the time in which it was in force, and says which bills that changes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from django.db import transaction
from django.db.models import Min
from django.utils import timezone

from gogh_web.accounts.audit import trail
from gogh_web.accounts.models import Project, User
from gogh_web.energy.bills import periods
from gogh_web.energy.breakdowns import USES
from gogh_web.energy.calendar import EPOCH, QUARTER, quarter_ceiling
from gogh_web.energy.figures import Amount
from gogh_web.energy.models import (
    EnergyInterval,
    Horizon,
    OwnerTally,
    Span,
    Tariff,
    TariffCorrection,
    TypeTally,
)
from gogh_web.energy.pricing import Prices
from gogh_web.energy.reading import Reading, regrouped
from gogh_web.energy.tariffs import timeline
from gogh_web.energy.tariffs.repricing import DetailExpiredError, reprice
from gogh_web.energy.tariffs.terms import TariffError, Terms, check, describe
from gogh_web.energy.tariffs.timeline import DatedTariff, start_shown
from scheduler.errors import InputError


@dataclass(frozen=True)
class Correction:
    """The energy from `since` to `until` was priced anew. A null `since` is the beginning."""

    since: datetime | None
    until: datetime
    old_terms: str
    new_terms: str
    reason: str
    corrected_at: datetime
    corrected_by: str


@dataclass(frozen=True)
class BillChange:
    """A month, named like 2026-03, or a project. Its energy is the same before and after."""

    name: str
    before: Amount
    after: Amount


@dataclass(frozen=True)
class Outcome:
    """`months` are the site's totals, and `projects` are over all of those months."""

    tariff: DatedTariff
    months: list[BillChange]
    projects: list[BillChange]


@transaction.atomic
def correct(
    actor: User | None,
    tariff_id: int,
    terms: Terms,
    applies_from: datetime | None = None,
    price_past: bool = False,
    reason: str = "",
) -> Outcome:
    """Give a tariff other terms. Raises `TariffError` or `InputError`.

    With `applies_from` the old terms stay until then, and the rest becomes a tariff of its own.
    With `price_past`, the first tariff also prices the energy from before it.
    """
    terms = replace(terms, currency=terms.currency.upper())
    check(terms)
    horizon = Horizon.lock()
    if not (old := timeline.find(tariff_id)):
        raise InputError(f"There is no tariff {tariff_id}")
    row = _row_to_write(actor, old, terms, applies_from, price_past, horizon)
    months = _months_from(row.starts_at)
    before, prices = _bills(months), Prices()
    new = timeline.store(row, terms)
    try:
        reprice(prices, row.starts_at, old.ends_at, horizon)
    except DetailExpiredError as error:
        raise TariffError("applies_from", _why_not_divided(error, horizon)) from None
    row.rates.exclude(price_per_kwh__in=terms.prices).delete()
    _record(actor, old, new, reason)
    by_month, by_project = map(_changes, before, _bills(months))
    return Outcome(new, by_month, by_project)


def during(since: datetime, until: datetime) -> list[Correction]:
    """Those that priced some of a period anew, the earliest first."""
    rows = TariffCorrection.objects.filter(since__lt=until, until__gt=since).order_by("pk")
    return [
        Correction(
            since=None if row.since == EPOCH else row.since,
            until=row.until,
            old_terms=row.old_terms,
            new_terms=row.new_terms,
            reason=row.reason,
            corrected_at=row.corrected_at,
            corrected_by=row.corrected_by,
        )
        for row in rows
    ]


def _row_to_write(
    actor: User | None,
    old: DatedTariff,
    terms: Terms,
    applies_from: datetime | None,
    price_past: bool,
    horizon: Horizon,
) -> Tariff:
    row = Tariff.objects.get(pk=old.id)
    if price_past:
        if applies_from:
            raise TariffError("applies_from", "A tariff that prices past energy takes no start.")
        if old != timeline.history()[0]:
            raise TariffError("price_past", "Only the first tariff can price the energy before it.")
        if (earliest := timeline.earliest_priceable(terms, horizon)) >= row.starts_at:
            raise TariffError("price_past", "This tariff already goes back as far as it can.")
        row.starts_at = earliest
    if terms == old.terms and row.starts_at == (old.starts_at or EPOCH):
        raise InputError("The tariff already has these terms, so there is nothing to correct")
    if applies_from is None or applies_from == row.starts_at:
        return row
    end = min(old.ends_at or timezone.now(), timezone.now())
    if not row.starts_at < applies_from < end or applies_from != quarter_ceiling(applies_from):
        raise TariffError(
            "applies_from",
            "Give a quarter-hour in which this tariff was in force, "
            f"from {start_shown(old.starts_at)} to {start_shown(end)}.",
        )
    return timeline.new_row(actor, applies_from, row.time_zone)


def _why_not_divided(error: DetailExpiredError, horizon: Horizon) -> str:
    return (
        f"The energy of {error.day.local_date} is kept only as a total for each price, so it "
        "cannot be divided at other times of day. Keep the bands’ times and apply the correction "
        f"from a midnight, or apply it from {start_shown(horizon.detail_since)} or later."
    )


def _months_from(since: datetime) -> periods.Period:
    """Whole months, so that the figures are those of the monthly reports."""
    now = timezone.now()
    firsts = [
        Span.objects.filter(is_day=True).aggregate(first=Min("start"))["first"],
        EnergyInterval.objects.aggregate(first=Min("ended_at"))["first"],
    ]
    first = min(now, max(since, min(filter(None, firsts), default=now) - QUARTER))
    return periods.Period(periods.month(timezone.localdate(first)).since, now)


def _bills(period: periods.Period) -> tuple[dict[str, Amount], dict[str, Amount]]:
    """By month and by project."""
    reading = Reading(period.since, period.until)
    by_month = regrouped(reading.daily(TypeTally), lambda day: f"{day.local_date:%Y-%m}")
    names = dict(Project.objects.values_list("pk", "name"))
    by_project = regrouped(reading.sums(OwnerTally, "project_id"), lambda key: names[key[0]])
    months, projects = (
        {name: reading.prices.amount(sums.energies_mj(*USES.values())) for name, sums in by.items()}
        for by in (by_month, by_project)
    )
    return months, projects


def _changes(before: Mapping[str, Amount], after: Mapping[str, Amount]) -> list[BillChange]:
    both = [BillChange(name, before.get(name, Amount()), after[name]) for name in sorted(after)]
    return [change for change in both if change.before != change.after]


def _record(actor: User | None, old: DatedTariff, new: DatedTariff, reason: str) -> None:
    now, since = timezone.now(), new.starts_at or EPOCH
    old_terms, new_terms = describe(old.terms), describe(new.terms)
    if since < (old.starts_at or EPOCH):
        old_terms = f"no price until {start_shown(old.starts_at)}, then {old_terms}"
    detail = f"{old_terms} → {new_terms}" + (f". Reason: {reason}" if reason else "")
    trail.record(actor, "tariff.correct", str(new), detail)
    if since < now:
        TariffCorrection.objects.create(
            since=since,
            until=min(old.ends_at or now, now),
            old_terms=old_terms,
            new_terms=new_terms,
            reason=reason,
            corrected_at=now,
            corrected_by=actor.username if actor else "",
        )
