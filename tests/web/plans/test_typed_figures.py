"""The planner's currencies, typed numbers and price of a kWh."""

from decimal import Decimal

import pytest

from gogh_web.energy import tariffs
from gogh_web.energy.tariffs import bands
from gogh_web.planning import electricity
from gogh_web.planning.models import Plan
from gogh_web.planning.requests import OptionsRequest
from gogh_web.tasks import dispatch, registry
from scheduler.errors import InputError
from tests.support import small_plan
from tests.support.forms import as_sent
from tests.support.small_plan import BODY

IN_EUROS = "gpu_type,price\nv100,€1000\nk80,€900\n"
TERMS = tariffs.Terms("EUR", Decimal("0.2"), (bands.read("08:00-20:00 0.4"),), pue=Decimal("1.5"))


@pytest.fixture
def admin(people, api_as, client):
    client.force_login(people.admin)
    return api_as(people.admin)


def test_money_in_another_currency_than_the_price_lists_is_refused(admin, client, run, tmp_path):
    typed = {"budget": "$10,000", "electricity_price": "0,21 CHF/kWh", "prices": IN_EUROS}
    errors = admin.post("/api/v1/plans/", BODY | typed).json()["errors"]
    assert errors.keys() == {"budget", "electricity_price"}
    assert "It is in $, and the price list is in €" in errors["budget"][0]
    assert client.post("/planner/", typed).context["form"].errors["budget"] == errors["budget"]
    flags = small_plan.flags(tmp_path)
    (tmp_path / "prices.csv").write_text(IN_EUROS)
    with pytest.raises(InputError, match="--budget: It is in USD"):
        run("plan", *flags, "--budget", "10k usd")
    assert "choose to rent" in admin.post("/api/v1/plans/", BODY | {"budget": "5/h"}).text
    same = typed | {"budget": "10.000 EUR", "electricity_price": "€0,21"}
    assert admin.post("/api/v1/plans/", BODY | same).json()["options"]["budget"] == 10_000


@pytest.mark.parametrize(
    ("field", "typed", "value"),
    [
        ("power_limit_w", "5.000", 5000),
        ("power_limit_w", "5,000", 5000),
        ("power_limit_w", "500.000", "could be 500 or 500000"),
        ("electricity_price", "0,215", 0.215),
        ("electricity_price", "1,234", "could be"),
        ("horizon_years", "1,500", 1.5),
        ("days", "1.000", "could be"),
        ("speed_price_w", "1.000", "could be"),
        ("replay_jobs", "5.000", 5000),
    ],
)
def test_a_typed_number_is_read_as_it_was_meant_or_refused(field, typed, value):
    request = OptionsRequest(data={"budget": 1, field: typed})
    if request.is_valid():
        assert request.validated_data[field] == value
    else:
        assert value in request.errors[field][0]


def test_a_plan_prices_electricity_by_the_sites_tariff(admin):
    tariffs.add(None, TERMS, price_past=True)
    admin.post("/api/v1/plans/", BODY | {"budget": "€2000", "horizon_years": 1})
    dispatch.perform(registry.PLAN)
    result = Plan.objects.get().result
    kwh = result["expected"]["mean_power_w"] * 8.766
    assert result["expected"]["electricity_cost"] == pytest.approx(kwh * 0.3 * 1.5, rel=0.002)
    assert result["currency"] == "€"
    assert any("Electricity costs 0.45 EUR per kWh" in note for note in result["notes"])
    price, (note,) = electricity.site_price("$")
    assert price is None and "the site's tariff is in EUR" in note


def test_planning_again_keeps_the_currency_and_the_decimal_mark(admin, client):
    body = {"budget": "CHF 2000", "demand": 1.125, "prices": "gpu_type;price\nv100;1.000\n"}
    assert "choose the decimal mark" in admin.post("/api/v1/plans/", BODY | body).json()["detail"]
    first = admin.post("/api/v1/plans/", BODY | body | {"decimal_mark": "comma"}).json()
    form = client.get(f"/planner/{first['id']}/again/")
    kept = form.context["form"].initial["kept"]
    assert client.post("/planner/", as_sent(form, kept=kept)).status_code == 302
    old, new = Plan.objects.order_by("pk")
    assert new.options == old.options
    dispatch.perform(registry.PLAN)
    assert admin.get(f"/api/v1/plans/{old.pk}/").json()["result"]["cost"] == 2000
