from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.cluster.models import Gpu
from gogh_web.energy import reports, rollup, tariffs
from gogh_web.energy.calendar import QUARTER, quarter_ceiling
from gogh_web.energy.tariffs import Band, TariffError, Terms
from tests.web.bookings import KWH, assert_balanced, attempt_of, book, costs_of

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
FRIDAY = datetime(2025, 6, 6, tzinfo=UTC)
FLAT = Terms("EUR", Decimal("0.25"))
NIGHT = Band((4,), 22 * 60, 6 * 60, Decimal("0.125"))
BANDED = replace(FLAT, bands=(NIGHT,))


@pytest.fixture
def gpu(node):
    return Gpu.objects.get()


def total(since=FRIDAY - 9 * DAY, until=FRIDAY + 9999 * DAY):
    return reports.totals(since, until).total


def test_cost_and_co2_include_the_buildings_share(gpu):
    terms = replace(FLAT, carbon_g_per_kwh=Decimal(400), pue=Decimal("1.5"))
    tariffs.add(None, terms, price_past=True)
    book(gpu, FRIDAY, 2 * KWH)
    assert (costs_of(total()), total().co2_kg) == ({"EUR": 0.75}, 1.2)
    assert (total().energy_j, total().overhead_j) == (7.2e6, 3.6e6)


def test_a_band_follows_the_local_clock_over_midnight_and_keeps_its_zone(settings, gpu):
    settings.TIME_ZONE = "Asia/Kathmandu"
    tariffs.add(None, BANDED, price_past=True)
    settings.TIME_ZONE = "UTC"
    begins, instant = FRIDAY + 16 * HOUR + QUARTER, timedelta(microseconds=1)
    ends = [begins, begins + instant, begins + 8 * HOUR, begins + 8 * HOUR + instant, begins + DAY]
    for ended_at in ends:
        book(gpu, ended_at, KWH)
    rollup.roll_up()
    costs = [costs_of(total(ended_at - instant, ended_at))["EUR"] for ended_at in ends]
    assert costs == [0.25, 0.125, 0.125, 0.25, 0.25]


def test_a_new_tariff_changes_no_past_bill_and_currencies_stay_apart(people, gpu):
    now = timezone.now()
    tariffs.add(people.admin, FLAT, price_past=True)
    book(gpu, now - HOUR, KWH)
    rollup.roll_up()
    book(gpu, now, jobs={attempt_of(people.owner): KWH})
    second = tariffs.add(people.admin, Terms("chf", Decimal(3)))
    assert costs_of(total()) == {"EUR": 0.5}
    book(gpu, second.starts_at + HOUR, KWH)
    rollup.roll_up(now + DAY)
    assert costs_of(total()) == {"EUR": 0.5, "CHF": 3}
    assert_balanced(reports.report(people.admin, now - DAY, now + DAY))
    for how in ({"starts_at": quarter_ceiling(now - HOUR)}, {"price_past": True}):
        with pytest.raises(TariffError, match=r"Past bills do not change|Only the first"):
            tariffs.add(people.admin, FLAT, **how)


def test_energy_before_any_tariff_is_unpriced_and_not_free(gpu):
    book(gpu, FRIDAY, KWH)
    tariffs.add(None, FLAT)
    rollup.roll_up()
    assert (total().costs, total().co2_kg, total().unpriced_j) == ([], None, 3.6e6)


@pytest.mark.parametrize(
    ("terms", "starts_at", "cost", "unpriced_kwh"),
    [(FLAT, None, 1.25, 0), (BANDED, FRIDAY - DAY, 0.75, 1)],
)
def test_the_first_tariff_prices_the_past_as_far_as_its_hours_are_known(
    people, gpu, terms, starts_at, cost, unpriced_kwh
):
    attempt = attempt_of(people.owner)
    for hours in (-100, -12, 12, 23):
        book(gpu, FRIDAY + hours * HOUR, KWH // 4, {attempt: KWH // 2}, {"kim": KWH // 4})
    rollup.roll_up()
    rollup.expire(FRIDAY + 6 * DAY)
    book(gpu, FRIDAY + 23 * HOUR, KWH)
    assert tariffs.add(None, terms, price_past=True).starts_at == starts_at
    for stage in (lambda: None, rollup.roll_up, rollup.expire):
        stage()
        assert (costs_of(total()), total().unpriced_j) == ({"EUR": cost}, unpriced_kwh * 3.6e6)
        assert_balanced(reports.report(people.admin, FRIDAY - 9 * DAY, FRIDAY + DAY))


def test_only_a_tariff_yet_to_start_can_be_replaced_or_withdrawn_and_all_is_audited(people):
    first, later = tariffs.add(people.admin, FLAT, price_past=True), FRIDAY + 9999 * DAY
    tariffs.add(people.admin, FLAT, later)
    with pytest.raises(TariffError, match=r"pending tariff .*0\.25 EUR.* has the same start"):
        tariffs.add(people.admin, BANDED, later)
    second = tariffs.add(people.admin, BANDED, later, replace_pending=True)
    assert tariffs.history() == [replace(first, ends_at=later), second]
    assert tariffs.current().id == first.id
    tariffs.withdraw(people.admin, second.id)
    with pytest.raises(TariffError, match="has started"):
        tariffs.withdraw(people.admin, first.id)
    entries = AuditEntry.objects.filter(action__startswith="tariff.", actor="admin").order_by("pk")
    assert [entry.action[7:] for entry in entries] == ["add", "add", "withdraw", "add", "withdraw"]
    assert entries[3].detail == "0.25 EUR per kWh; 0.125 on Fri 22:00-06:00; PUE 1"


@pytest.mark.parametrize(
    "change",
    [
        {"currency": "=1+"},
        {"price_per_kwh": Decimal("NaN")},
        {"price_per_kwh": Decimal("0.1234567")},
        {"pue": Decimal("0.9")},
        {"carbon_g_per_kwh": Decimal("1e99")},
        {"bands": (NIGHT, Band((5,), 300, 420, Decimal(1)))},
        {"bands": (replace(NIGHT, start_minute=10),)},
        {"bands": (replace(NIGHT, weekdays=(7,)),)},
    ],
)
def test_bad_terms_are_refused_by_field(change):
    with pytest.raises(TariffError) as refusal:
        tariffs.add(None, replace(FLAT, **change))
    assert [refusal.value.field] == list(change)
    assert tariffs.history() == []
