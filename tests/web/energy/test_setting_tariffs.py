"""Tariffs by page, by API and by `gogh-server tariff`."""

import html
import json
from decimal import Decimal

import pytest

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.energy import tariffs
from gogh_web.energy.tariffs import bands
from scheduler.errors import InputError

NIGHTS = tariffs.Band((0, 4, 5, 6), 22 * 60, 6 * 60, Decimal("0.1"))
TERMS = tariffs.Terms("EUR", Decimal("0.25"), (NIGHTS,), Decimal(380), Decimal("1.4"))
TYPED = {"currency": "eur", "price_per_kwh": "0.25", "carbon_g_per_kwh": "380", "pue": "1.4"}


@pytest.fixture
def admin(people, api_as, client):
    client.force_login(people.admin)
    return api_as(people.admin)


def test_page_api_and_command_set_the_same_tariff(admin, client, run):
    form = TYPED | {"bands": "fri-mon 22:00-6:00 .10\r\n\r\n", "price_past": "on"}
    page = client.post("/energy/tariff/", form, follow=True).text
    assert "applies from the beginning" in page and "Mon,Fri-Sun 22:00-06:00 0.1</textarea>" in page
    body = TYPED | {"bands": [NIGHTS.as_json()], "starts_at": "2999-01-01T00:00"}
    assert admin.post("/api/v1/tariffs/", body).status_code == 201
    flags = ["--currency=EUR", "--price=0.25", "--carbon=380", "--pue=1.4", "--starts=3000-01-01"]
    listed = json.loads(run("tariff", *flags, "--band", "Fri-Mon 22:00-06:00 0.1", "--json"))
    assert [one.terms for one in tariffs.history()] == [TERMS] * 3
    assert listed == admin.get("/api/v1/tariffs/").json()
    assert listed["current"] == listed["history"][0]
    assert listed["current"]["bands"][0]["price_per_kwh"] == 0.1
    assert AuditEntry.objects.filter(action="tariff.add").count() == 3


def test_the_command_keeps_the_terms_that_are_not_given(run):
    tariffs.add(None, TERMS, price_past=True)
    run("tariff", "--price", "0.3", "--starts", "2999-01-01")
    table = run("tariff", "--band", "none", "--carbon", "none", "--starts", "3000-01-01")
    _, dearer, flat = (one.terms for one in tariffs.history())
    assert dearer == tariffs.Terms("EUR", Decimal("0.3"), (NIGHTS,), Decimal(380), Decimal("1.4"))
    assert flat == tariffs.Terms("EUR", Decimal("0.3"), pue=Decimal("1.4"))
    assert (table.count("in force"), table.count("to come")) == (1, 2)
    with pytest.raises(InputError, match="--pue: PUE is from 1"):
        run("tariff", "--pue", "0.5")


def test_only_a_tariff_to_come_can_be_withdrawn(admin, client, run):
    started = tariffs.add(None, TERMS, price_past=True)
    bodies = (TYPED | {"starts_at": f"{year}-01-01"} for year in (2997, 2998, 2999))
    first, second, third = (admin.post("/api/v1/tariffs/", body).json()["id"] for body in bodies)
    assert admin.delete(f"/api/v1/tariffs/{first}/").status_code == 204
    client.post(f"/energy/tariff/{second}/withdraw/")
    run("tariff", "--withdraw", third)
    assert admin.delete(f"/api/v1/tariffs/{started.id}/").status_code == 409
    assert "has started" in client.post(f"/energy/tariff/{started.id}/withdraw/", follow=True).text
    assert [one.id for one in tariffs.history()] == [started.id]


def test_a_refusal_stands_beside_its_field_and_keeps_what_was_typed(admin, client):
    for field, typed, cause in [
        ("price_per_kwh", "0,25", "with a decimal point"),
        ("price_per_kwh", "NaN", "with a decimal point"),
        ("price_per_kwh", "1e999", "A price is from 0"),
        ("currency", "€", "three letters"),
        ("bands", "<b>peak", "is not a band such as"),
        ("bands", "Mo-Fr 08:00-20:00 1", "is not a day"),
        ("bands", "08:10-20:00 1", "quarter-hour"),
        ("bands", "08:00-20:00 1\nSun 19:00-21:00 2", "overlap"),
        ("starts_at", "2020-01-01T00:00", "Past bills do not change"),
        ("starts_at", "0001-01-01T00:00", "Past bills do not change"),
    ]:
        response = client.post("/energy/tariff/", TYPED | {field: typed})
        assert response.status_code == 400
        assert cause in response.context["form"].errors[field][0]
        assert html.escape(typed) in response.text
    for band in ({"weekdays": [9]}, {"price": 1}, {"start_minute": "x"}):
        refused = admin.post("/api/v1/tariffs/", TYPED | {"bands": [NIGHTS.as_json() | band]})
        assert list(refused.json()["errors"]) == ["bands"]
    assert tariffs.history() == []


@pytest.mark.parametrize("text", ["Mon-Fri 08:00-20:00 0.31", "Tue,Thu,Sat-Sun 00:00-24:00 100"])
def test_a_band_is_written_as_it_is_read(text):
    assert bands.written(bands.read(text)) == text
