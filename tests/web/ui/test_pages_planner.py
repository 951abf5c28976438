"""The planner's form, and a plan's page."""

import html
import re
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from gogh_web.planning.models import Plan
from gogh_web.tasks import dispatch, registry
from scheduler.formats.prices import parse_prices
from tests.support.small_plan import PRICES, TRACE, TRUTH

MARKUP = "<img src=x>"


@pytest.fixture
def browser(client, people):
    client.force_login(people.admin)
    return client


def uploads(**texts):
    texts = {"prices_file": PRICES, "truth": TRUTH, "trace": TRACE} | texts
    return {name: SimpleUploadedFile(f"{name}.csv", text.encode()) for name, text in texts.items()}


def filled_in(response):
    """What a browser would send, with nothing changed."""
    form = response.context["form"]
    values = {field.name: field.value() for field in form if field.value() not in (None, False)}
    return values | {"kept": re.findall(r'name="kept" value="(\d+)" checked', response.text)}


def test_a_refused_form_keeps_what_was_typed_and_uploaded(browser):
    bad = uploads(trace=TRACE + "soon,net,32,1,1\n")
    refused = browser.post("/planner/", {"budget": "2k", "horizon_years": "-1", **bad})
    assert refused.context["form"].errors.keys() == {"horizon_years", "trace"}
    assert "trace.csv, row 8" in refused.text and "<details open>" in refused.text

    mended = {"horizon_years": "2,5", "trace": uploads()["trace"]}
    assert browser.post("/planner/", filled_in(refused) | mended).status_code == 302
    inputs = Plan.objects.get().inputs()
    assert (inputs.options.budget, inputs.options.horizon_years) == (2000, 2.5)
    assert (inputs.prices.text, inputs.truth[0].text, inputs.trace.text) == (PRICES, TRUTH, TRACE)


def test_planning_again_starts_from_the_same_inputs(browser):
    typed = {"budget": "2.1250", "hourly": "yes", "electricity_price": "0.125", "seed": "4"}
    first = browser.post("/planner/", {**typed, "estimate_gaps": "on", **uploads()}).url
    form = filled_in(browser.get(f"{first}again/"))
    assert browser.post("/planner/", form).status_code == 302
    original, copy = Plan.objects.order_by("pk")
    assert copy.inputs() == original.inputs()
    assert (copy.options["budget"], copy.options["hourly"]) == (2.125, True)

    browser.post(f"{first}delete/")
    assert "is gone" in browser.post("/planner/", form).text


def test_a_plans_page_follows_it_to_its_hints_and_keeps_text_as_text(browser):
    def marked(text):
        return text.replace("v100", MARKUP).replace("net", MARKUP)

    files = uploads(prices_file=marked(PRICES), truth=marked(TRUTH), trace=marked(TRACE))
    typed = {"budget": "2000", "name": MARKUP, "owned": "k80=1", "electricity_price": "0.3"}
    page = browser.post("/planner/", typed | files).url
    assert 'data-refresh-s="1"' in browser.get(page).text
    dispatch.perform(registry.PLAN)

    done = browser.get(page)
    result = browser.get(f"{page}json/").json()
    assert result["gpus"] == {MARKUP: 2}
    assert 'data-refresh-s=""' in done.text
    for words in ("Best single type", "Only what is owned", result["replacements"][0]["advice"]):
        assert html.escape(words) in done.text
    assert MARKUP not in done.text + browser.get("/planner/").text
    figures = str(done.context["figures"])
    assert MARKUP not in figures and html.escape(MARKUP) in figures
    assert "Drop the hints" in browser.post(f"{page}adopt/", follow=True).text
    assert "follows the hints" in browser.get("/planner/").text


def test_slurms_accounting_gives_a_plan_to_rent(browser):
    sacct = (
        "JobID|JobName|Submit|Elapsed|AllocTRES\n7|net|2026-01-05T10:00:00|01:00:00|gres/gpu=1\n"
    )
    typed = {"budget": "2,50", "hourly": "yes", "prices": "gpu_type;price\r\nv100;2,40 €\r\n"}
    files = uploads(trace=sacct)
    del files["prices_file"]
    page = browser.post("/planner/", typed | files).url
    dispatch.perform(registry.PLAN)
    assert "rent <small>€2.40 an hour, of a budget of €2.50 an hour" in browser.get(page).text


def test_the_example_price_list_reads_and_says_that_it_is_made_up(browser):
    link = re.search(r'href="(/static/[^"]+\.csv)"', browser.get("/planner/").text)[1]
    example = Path(__file__).parents[3] / "examples/prices.csv"
    assert b"".join(browser.get(link).streaming_content) == example.read_bytes()
    assert "prices are made up" in example.read_text().splitlines()[0]
    assert len(parse_prices(example, example.read_text()).offers) == 8
