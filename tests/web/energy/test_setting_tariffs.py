"""Tariffs by page, by API and by `gogh-server tariff`."""

import html
import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.energy import tariffs
from gogh_web.energy.tariffs import bands
from gogh_web.energy.tariffs.plausibility import doubts
from scheduler.errors import InputError
from tests.support.forms import as_sent

NIGHTS = tariffs.Band((0, 4, 5, 6), 22 * 60, 6 * 60, Decimal("0.1"))
TERMS = tariffs.Terms("EUR", Decimal("0.25"), (NIGHTS,), Decimal(380), Decimal("1.4"))
LATER = datetime(2999, 1, 1, tzinfo=UTC)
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
        ("price_per_kwh", "1,234", "could be 1.234 or 1234"),
        ("price_per_kwh", "NaN", "is not a number"),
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


def test_a_decimal_comma_is_taken_in_every_figure(admin, client):
    typed = {"price_per_kwh": "0,25", "currency": "EUR", "carbon_g_per_kwh": "380,0"}
    client.post("/energy/tariff/", typed | {"pue": "1,400", "bands": "Fri-Mon 22:00-06:00 0,1"})
    assert [one.terms for one in tariffs.history()] == [TERMS]


def test_all_mistakes_are_shown_at_once(admin, client, run):
    typed = {"price_per_kwh": "", "currency": "€", "carbon_g_per_kwh": "-1", "pue": "0,5"}
    typed |= {"bands": "peak\nMo 8:00-9:00 1", "starts_at": "2020-01-01T00:00"}
    errors = client.post("/energy/tariff/", typed).context["form"].errors
    assert errors.keys() == typed.keys()
    assert "'peak'" in errors["bands"][0] and "'Mo'" in errors["bands"][0]
    assert admin.post("/api/v1/tariffs/", typed).json()["errors"].keys() == typed.keys()
    with pytest.raises(InputError, match=r"--currency: .* --price: .* --band: "):
        run("tariff", "--currency=€", "--price=x", "--band=peak")


@pytest.mark.parametrize(
    ("price", "currency", "doubt"),
    [
        ("21", "EUR", "21 EUR per kWh is unusually high. Did you mean 0.21?"),
        ("210", "usd", "210 USD per kWh is unusually high. Did you mean 0.21?"),
        ("0.31", "JPY", "0.31 JPY per kWh is unusually low. Did you mean 31?"),
        ("1.444", "IDR", "1.444 IDR per kWh is unusually low. Did you mean 1444?"),
        *(
            (price, code, None)
            for price, code in [(31, "JPY"), (70, "HUF"), (0, "EUR"), (9, "XYZ")]
        ),
    ],
)
def test_a_price_is_doubted_by_the_scale_of_its_currency(price, currency, doubt):
    assert doubts(tariffs.Terms(currency, Decimal(price))) == [doubt] * bool(doubt)


def test_a_band_a_jump_and_a_carbon_intensity_in_kilograms_are_doubted_too():
    assert "31 EUR" in doubts(replace(TERMS, bands=(bands.read("8:00-20:00 31"),)))[0]
    assert "380 g?" in doubts(replace(TERMS, carbon_g_per_kwh=Decimal("0.38")))[0]
    assert "far from" in doubts(replace(TERMS, price_per_kwh=Decimal("0.025")), TERMS)[0]
    assert doubts(TERMS, replace(TERMS, price_per_kwh=Decimal(25))) == []


def test_an_unusual_price_is_set_only_once_that_very_price_is_confirmed(admin, client, run):
    page = client.get("/energy/tariff/")
    asked = client.post("/energy/tariff/", as_sent(page, currency="EUR", price_per_kwh="21"))
    assert "Did you mean 0.21?" in asked.text
    other = client.post("/energy/tariff/", as_sent(asked, confirm_unusual="on", price_per_kwh=22))
    assert "Did you mean 0.22?" in other.text
    body = TYPED | {"price_per_kwh": 23, "starts_at": "2998-01-01"}
    assert list(admin.post("/api/v1/tariffs/", body).json()["errors"]) == ["confirm_unusual"]
    flags = ["--currency=EUR", "--price=24", "--starts=2999-01-01"]
    with pytest.raises(InputError, match="needs --confirm-unusual: 24 EUR"):
        run("tariff", *flags)
    assert tariffs.history() == []

    client.post("/energy/tariff/", as_sent(other, confirm_unusual="on"))
    admin.post("/api/v1/tariffs/", body | {"confirm_unusual": True})
    run("tariff", *flags, "--confirm-unusual")
    assert [one.terms.price_per_kwh for one in tariffs.history()] == [22, 23, 24]


def test_a_pending_tariff_is_shown_fills_the_form_and_is_replaced_only_on_request(admin, client):
    tariffs.add(None, TERMS, price_past=True)
    pending = tariffs.add(None, replace(TERMS, price_per_kwh=Decimal("0.3")), LATER)
    page = client.get("/energy/tariff/")
    assert "Pending: the tariff from 2999-01-01" in page.text
    assert as_sent(page)["price_per_kwh"] == "0.3"
    asked = client.post("/energy/tariff/", as_sent(page, pue="1.2", starts_at="2999-01-01T00:00"))
    assert "has the same start" in asked.text and tariffs.pending() == [pending]
    client.post("/energy/tariff/", as_sent(asked, replace_pending="on"))
    assert [one.terms for one in tariffs.pending()] == [replace(pending.terms, pue=Decimal("1.2"))]
    assert AuditEntry.objects.filter(action="tariff.withdraw").count() == 1


def test_a_pending_wrong_price_does_not_override_one_from_the_beginning(run):
    run("tariff", "--currency=EUR", "--price=21", "--confirm-unusual", "--starts=2999-01-01")
    with pytest.raises(InputError, match=r"needs --replace-pending: .*21 EUR.* would take over"):
        run("tariff", "--price=0,21", "--price-past")
    run("tariff", "--price=0,21", "--price-past", "--replace-pending")
    (only,) = tariffs.history()
    assert (only.starts_at, only.ends_at, only.terms.price_per_kwh) == (None, None, Decimal("0.21"))


def test_a_form_that_was_left_open_keeps_another_admins_change(admin, client):
    tariffs.add(None, TERMS, price_past=True)
    page = client.get("/energy/tariff/")
    theirs = tariffs.add(None, replace(TERMS, pue=Decimal("1.2")), LATER)
    client.post("/energy/tariff/", as_sent(page, price_per_kwh="0.3", starts_at="3000-01-01T00:00"))
    assert tariffs.history()[-1].terms == replace(theirs.terms, price_per_kwh=Decimal("0.3"))


@pytest.mark.parametrize("text", ["Mon-Fri 08:00-20:00 0.31", "Tue,Thu,Sat-Sun 00:00-24:00 100"])
def test_a_band_is_written_as_it_is_read(text):
    assert bands.written(bands.read(text)) == text
