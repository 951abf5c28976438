"""A past tariff is put right, and the bills that it priced follow."""

import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.cluster.models import Gpu
from gogh_web.energy import reports, rollup, tariffs
from gogh_web.energy.models import Rate
from gogh_web.energy.tariffs import Band, TariffError, Terms
from gogh_web.energy.tariffs.corrections import correct
from scheduler.errors import InputError
from tests.support.forms import as_sent
from tests.web.bookings import KWH, assert_balanced, attempt_of, book, costs_of

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
MAY, JUNE = datetime(2025, 5, 30, tzinfo=UTC), datetime(2025, 6, 6, tzinfo=UTC)
DAYTIME = Band(tuple(range(7)), 8 * 60, 20 * 60, Decimal(30))
WRONG = Terms("EUR", Decimal(20), (DAYTIME,))
RIGHT = Terms("EUR", Decimal("0.2"), (replace(DAYTIME, price_per_kwh=Decimal("0.3")),))
PATCH = {"price_per_kwh": "0,2", "bands": "08:00-20:00 0,3"}


@pytest.fixture
def wrong(people, node):
    """Two days, each with 1 kWh at 07:00 and 2 at noon. Only June still has its quarter-hours."""
    tariff, attempt = tariffs.add(None, WRONG, price_past=True), attempt_of(people.owner)
    for day in (MAY, JUNE):
        book(Gpu.objects.get(), day + 7 * HOUR, KWH)
        book(Gpu.objects.get(), day + 12 * HOUR, jobs={attempt: 2 * KWH})
    rollup.roll_up()
    rollup.expire(JUNE + 6 * DAY)
    return tariff


@pytest.fixture
def admin(people, api_as, client):
    client.force_login(people.admin)
    return api_as(people.admin)


def costs():
    return [costs_of(reports.totals(day, day + DAY).total) for day in (MAY, JUNE)]


def eur(*amounts):
    return [{"EUR": pytest.approx(amount)} for amount in amounts]


def test_a_preview_gives_the_new_bills_and_changes_nothing(wrong, admin):
    path = f"/api/v1/tariffs/{wrong.id}/"
    preview = admin.patch(path, PATCH | {"preview": True}).json()
    changes = [
        (one["name"], one["before"]["costs"][0]["amount"], one["after"]["costs"][0]["amount"])
        for one in preview["months"] + preview["projects"]
    ]
    assert changes == [("2025-05", 80, 0.8), ("2025-06", 80, 0.8), ("vision", 120, 1.2)]
    assert (costs(), tariffs.history()) == (eur(80, 80), [wrong])
    assert not AuditEntry.objects.filter(action="tariff.correct").exists()
    assert admin.patch(path, PATCH).json() == preview
    assert (costs(), Rate.objects.count()) == (eur(0.8, 0.8), 2)


def test_it_is_audited_and_noted_on_the_reports_that_it_changes(wrong, admin, client):
    body = PATCH | {"applies_from": JUNE, "reason": "<b>cents"}
    assert admin.patch(f"/api/v1/tariffs/{wrong.id}/", body).status_code == 200
    assert costs() == eur(80, 0.8)
    entry = AuditEntry.objects.get(action="tariff.correct", actor="admin")
    assert entry.detail.startswith("20 EUR per kWh; 30 on") and "→ 0.2 EUR" in entry.detail
    for month, is_noted in (("2025-05", False), ("2025-06", True)):
        pages = [
            client.get("/energy/report/", {"month": month, "project": p}) for p in ("", "vision")
        ]
        pages.append(client.get("/energy/", {"first": f"{month}-01", "last": f"{month}-30"}))
        assert ["Reason: &lt;b&gt;cents" in page.text for page in pages] == [is_noted] * 3
        for path in ("energy/", "energy/projects/vision/"):
            assert (
                len(admin.get(f"/api/v1/{path}", {"month": month}).json()["corrections"])
                == is_noted
            )
        sheet = admin.get("/api/v1/energy/csv/", {"month": month, "by": "day"}).getvalue()
        assert sheet.endswith(b"false,\r\n") != is_noted


def test_a_bands_times_change_only_where_the_quarter_hours_are_kept(wrong, people):
    early = replace(RIGHT, bands=(replace(RIGHT.bands[0], start_minute=6 * 60),))
    with pytest.raises(TariffError, match=r"2025-05-30 is kept only .* from 2025-06-05 00:00"):
        correct(None, wrong.id, early)
    assert (costs(), tariffs.history()) == (eur(80, 80), [wrong])
    correct(None, wrong.id, RIGHT)
    correct(None, wrong.id, early, applies_from=JUNE + HOUR)
    book(Gpu.objects.get(), JUNE + 7 * HOUR, KWH)
    for stage in (lambda: None, rollup.roll_up, rollup.expire):
        stage()
        assert costs() == eur(0.8, 1.2)
        assert_balanced(reports.report(people.admin, MAY, JUNE + DAY))


def test_bands_can_be_dropped_and_the_next_tariff_keeps_its_price(wrong):
    correct(None, wrong.id, RIGHT, applies_from=JUNE + 10 * HOUR)
    correct(None, wrong.id, Terms("chf", Decimal("0.1")))
    rollup.expire()
    assert costs() == [{"CHF": pytest.approx(0.3)}, pytest.approx({"CHF": 0.1, "EUR": 0.6})]


def test_the_first_tariff_can_still_be_made_to_price_the_past(node, run):
    book(Gpu.objects.get(), MAY + HOUR, KWH)
    rollup.roll_up()
    first = tariffs.add(None, Terms("EUR", Decimal("0.2")))
    assert "unpriced  0.200000 EUR" in run("tariff", "--correct", first.id, "--price-past", "--yes")
    assert costs()[0] == {"EUR": 0.2}


def test_the_command_shows_the_changes_and_makes_them_only_when_told_to(wrong, run):
    flags = ["--correct", wrong.id, "--price=0,2", "--band=08:00-20:00 0.3"]
    assert "2025-05  80.00 EUR  0.800000 EUR" in run("tariff", *flags)
    with pytest.raises(InputError, match="needs --confirm-unusual: 30 EUR"):
        run("tariff", *flags[:-1], "--yes")
    with pytest.raises(InputError, match="--applies-from: Give a quarter-hour in which"):
        run("tariff", *flags, "--applies-from=2999-01-01", "--yes")
    assert costs() == eur(80, 80)
    assert len(json.loads(run("tariff", *flags, "--yes", "--json"))["months"]) == 2
    assert costs() == eur(0.8, 0.8)
    with pytest.raises(InputError, match="nothing to correct"):
        run("tariff", *flags, "--yes")


def test_the_page_saves_only_what_its_preview_showed(wrong, admin, client):
    path = f"/energy/tariff/{wrong.id}/correct/"
    preview = client.post(path, as_sent(client.get(path), **PATCH))
    assert "80.00 EUR" in preview.text and "0.800 EUR" in preview.text
    edited = client.post(path, as_sent(preview, apply="", price_per_kwh="0.1"))
    assert "Nothing was saved" in edited.text and costs() == eur(80, 80)
    correct(None, wrong.id, replace(WRONG, pue=Decimal(2)))
    overtaken = client.post(path, as_sent(edited, apply=""))
    assert "Nothing was saved" in overtaken.text and costs() == eur(160, 160)
    assert client.post(path, as_sent(overtaken, apply="")).status_code == 302
    assert costs() == eur(1.4, 1.4)
