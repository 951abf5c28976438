"""The Energy page, the monthly report, the CSV, the API and `gogh energy` tell the same numbers."""

import csv
import html
import io
import json
import re
import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from wsgiref.simple_server import make_server

import pytest
from django.core.handlers.wsgi import WSGIHandler
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gogh_client.cli import main
from gogh_web.accounts.models import ApiToken
from gogh_web.cluster.models import Gpu
from gogh_web.energy import rollup, tariffs
from gogh_web.energy.bills import sheets
from gogh_web.energy.models import EnergyCharge, EnergyInterval, HostInterval, Rate, Tariff
from gogh_web.jobs.models import Attempt
from gogh_web.ui.energy import choice
from gogh_web.ui.energy import views as energy
from tests.support.scripted_node import ScriptedNode
from tests.web.bookings import claim

KWH_MJ = 3_600_000_000
FORMULA = "=1+1"
MARKUP = '<b>"x",y</b>'
MARCH = {"month": "2026-03"}
MARCH_DAYS = {"first": "2026-03-01", "last": "2026-03-31"}


def at(month, day, hour, minute=0):
    return datetime(2026, month, day, hour, minute, tzinfo=UTC)


def book(end, job=None, kwh=0, idle_kwh=0, foreign_kwh=0, length_s=300):
    gpu = Gpu.objects.first()
    jobs_mj, idle_mj, foreign_mj = (KWH_MJ * part for part in (kwh, idle_kwh, foreign_kwh))
    interval = EnergyInterval.objects.create(
        gpu=gpu,
        gpu_type=gpu.gpu_type,
        started_at=end - timedelta(seconds=length_s),
        ended_at=end,
        device_mj=jobs_mj + idle_mj + foreign_mj,
        jobs_mj=jobs_mj,
        idle_mj=idle_mj,
        foreign_mj=foreign_mj,
    )
    if job:
        attempt = Attempt.objects.get(job=job)
        EnergyCharge.objects.create(interval=interval, attempt=attempt, energy_mj=jobs_mj)


@pytest.fixture
def march(settings, people, api_as, submit):
    """A Berlin March of 40 kWh. At a PUE of 1.5, 10 cost 0.40 EUR each and the others 0.20."""
    settings.TIME_ZONE = "Europe/Berlin"
    node = ScriptedNode("node-a", ["v100"] * 3)
    formula, markup = submit(name=FORMULA), submit(name=MARKUP)
    body = {"command": ["true"], "name": "theirs"}
    theirs = api_as(people.outsider).post("/api/v1/jobs/", body).json()["id"]
    node.start_jobs()
    weekdays = tariffs.Band((0, 1, 2, 3, 4), 8 * 60, 20 * 60, Decimal("0.4"))
    terms = tariffs.Terms("EUR", Decimal("0.2"), (weekdays,), Decimal(400), Decimal("1.5"))
    tariffs.add(None, terms, price_past=True)
    book(at(2, 28, 22, 55), formula, 100)
    book(at(2, 28, 23, 30), formula, 6)
    book(at(3, 2, 12), formula, 10)
    book(at(3, 29, 12), markup, 4)
    book(at(3, 29, 21, 55), theirs, 12)
    book(at(3, 31, 21, 55), idle_kwh=5, foreign_kwh=3)
    book(at(3, 31, 22, 30), theirs, 100)
    claim(formula, 21 / 16)
    claim(markup, 3 / 4)
    rollup.roll_up()
    return formula


@pytest.fixture
def admin(people, api_as, client):
    client.force_login(people.admin)
    return api_as(people.admin)


@pytest.fixture
def gogh(people, monkeypatch, capfd):
    """Runs the command as the admin, against this site on loopback."""

    def output_of(*words, status=0):
        capfd.readouterr()
        assert main(["energy", *words]) == status
        output = capfd.readouterr()
        return output.err if status else output.out

    def serve():
        server.serve_forever(0.01)
        connection.close()

    with make_server("127.0.0.1", 0, WSGIHandler()) as server:
        thread = threading.Thread(target=serve)
        thread.start()
        monkeypatch.setenv("GOGH_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GOGH_TOKEN", ApiToken.issue(people.admin, "test")[1])
        yield output_of
        server.shutdown()
        thread.join()


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def sheet(caller, **query):
    return rows_of(caller.get("/api/v1/energy/csv/", query).getvalue().decode())


def section(page, name):
    return re.search(rf'<section id="{name}".*?</section>', page, re.S)[0]


def figures_in(table):
    """Each row's figures, the total's last."""
    rows = (re.findall(r'<td class="number">([^<]*)', row) for row in table.split("<tr"))
    return [[float(cell.replace(",", "")) for cell in row] for row in rows if row]


def test_page_report_csv_api_and_command_agree_on_every_breakdown(march, admin, client, gogh):
    report = admin.get("/api/v1/energy/", MARCH).json()
    page = client.get("/energy/", MARCH_DAYS).text
    printed = client.get("/energy/report/", MARCH).text
    assert json.loads(gogh("--month", "2026-03", "--json")) == report
    for by, field in sheets.BREAKDOWNS.items():
        amounts = [row["amount"] for row in report[field]]
        told = [[a["energy_j"] / 3.6e6, a["costs"][0]["amount"], a["co2_kg"]] for a in amounts]
        assert [sum(column) for column in zip(*told, strict=True)] == pytest.approx([40, 15, 24])
        rows = sheet(admin, by=by, **MARCH)
        assert rows_of(gogh("--month", "2026-03", "--by", by, "--csv")) == rows
        tables = [[[float(row[name]) for name in ("energy_kwh", "cost", "co2_kg")] for row in rows]]
        lines = re.findall(
            r"([\d.]+) +([\d.]+) EUR +([\d.]+)\n", gogh("--month=2026-03", "--by", by)
        )
        tables.append([list(map(float, line)) for line in lines[:-1]])
        if by not in ("unix-account", "band"):
            link = re.search(r'href="([^"]*csv[^"]*)"', section(page, f"by-{by}"))[1]
            assert rows_of(client.get(html.unescape(link)).getvalue().decode()) == rows
            *shown, total = figures_in(section(page, f"by-{by}"))
            assert total == [40, 15, 24]
            tables.append(shown)
        if by not in ("unix-account", "node", "band"):
            tables.append(figures_in(section(printed, f"by-{by}"))[:-1])
        for table in tables:
            assert table == [pytest.approx(row) for row in told], by
    assert "GOGH counts 4 kWh as saved" in section(page, "savings")
    assert "Estimated: 4 kWh less than default placement" in gogh("--month", "2026-03")
    assert "Probably 4 kWh less." in gogh("--month", "2026-03")


def test_the_monthly_report_gives_the_kwh_of_each_band_so_that_its_cost_can_be_checked(
    march, admin, client
):
    def cells(**query):
        table = section(client.get("/energy/report/", MARCH | query).text, "by-band")
        return [re.findall(r'<td class="number"[^>]*>([^<]*)', row) for row in table.split("<tr")]

    assert cells()[2:] == [
        ["10.0000", "1.5", "0.4 EUR", "6.00 EUR"],
        ["30.0000", "1.5", "0.2 EUR", "9.00 EUR"],
        ["40.0000", "15.00 EUR"],
    ]
    assert [row[0] for row in cells(project="vision")[2:]] == ["10.0000", "10.0000", "20.0000"]
    peak, rest = sheet(admin, by="band", project="vision", **MARCH)
    assert peak["band"] == "0.4 EUR Mon-Fri 08:00-20:00, tariff from the beginning"
    figures = [rest[name] for name in ("energy_kwh", "pue", "price_per_kwh", "cost")]
    assert figures == ["10", "1.5", "0.2", "3"]


def test_dates_are_the_sites_and_a_day_may_have_23_hours(march, admin, client, gogh):
    day = json.loads(gogh("--since", "2026-03-29", "--until", "2026-03-30", "--json"))
    assert (day["since"], day["until"]) == (
        "2026-03-29T00:00:00+01:00",
        "2026-03-30T00:00:00+02:00",
    )
    assert (day["jobs_energy_j"], day["time_zone"]) == (16 * 3.6e6, "Europe/Berlin")
    page = client.get("/energy/", {"first": "2026-03-29", "last": "2026-03-29"})
    assert page.context["report"].total_energy_j == day["total_energy_j"]
    in_utc = json.loads(gogh("--since", "2026-03-29T00:00Z", "--json"))
    assert in_utc["since"] == "2026-03-29T01:00:00+01:00"

    usual = json.loads(gogh("--json"))
    since, until = (datetime.fromisoformat(usual[end]) for end in ("since", "until"))
    assert until - since == timedelta(days=30)
    assert abs(datetime.now(UTC) - until) < timedelta(hours=1)
    assert {"jobs_energy_j", "idle_energy_j"} <= usual.keys()


def test_the_released_fields_name_the_period_that_was_counted(march, admin):
    rollup.expire(at(6, 1, 0))
    asked = {"since": "2026-03-02T09:00Z", "until": "2026-03-30T09:00Z"}
    report = admin.get("/api/v1/energy/", asked).json()
    assert (report["since"], report["until"], report["total_energy_j"]) == (
        "2026-03-02T00:00:00+01:00",
        "2026-03-30T00:00:00+02:00",
        26 * 3.6e6,
    )


def test_a_csv_is_whole_and_says_what_it_is_and_names_stay_text(march, admin, monkeypatch):
    monkeypatch.setattr(sheets, "ROWS_PER_PIECE", 2)
    response = admin.get("/api/v1/energy/csv/", {"by": "job", **MARCH}, HTTP_ACCEPT="text/csv")
    assert response.streaming
    assert "energy-by-job-2026-03-01-to-2026-03-31.csv" in response["Content-Disposition"]
    rows = rows_of(response.getvalue().decode())
    assert [row["job"] for row in rows] == ["'=1+1", "theirs", MARKUP, "(idle)", "(foreign)"]
    assert [row["estimated_saving_kwh"] for row in rows] == ["5", "", "-1", "", ""]
    said = {tuple(row[n] for n in ("since", "until", "time_zone", "currency")) for row in rows}
    assert said == {
        ("2026-03-01T00:00:00+01:00", "2026-04-01T00:00:00+02:00", "Europe/Berlin", "EUR")
    }
    assert {row["simulated"] for row in rows} == {"false"}


def test_a_projects_bill_is_its_row_of_the_sites_and_only_for_its_members(
    march, admin, people, api_as, client, gogh
):
    member = api_as(people.teammate)
    bill = member.get("/api/v1/energy/projects/vision/", MARCH).json()
    (row, *_) = admin.get("/api/v1/energy/", MARCH).json()["projects"]
    assert (row["name"], row["amount"]) == ("vision", bill["total"])
    assert [job["name"] for job in bill["jobs"]] == [FORMULA, MARKUP]
    assert [r["cost"] for r in sheet(member, by="job", project="vision", **MARCH)] == ["7.8", "1.2"]
    assert re.search(r"owner +20.000 +9.00 EUR", gogh("--project", "vision", "--month", "2026-03"))
    printed = client.get("/energy/report/", {"project": "vision", **MARCH}).text
    assert figures_in(section(printed, "by-user")) == [[20, 9, 12]] * 2
    assert "theirs" not in printed and "<b>" not in printed

    assert member.get("/api/v1/energy/projects/speech/").status_code == 404
    seen = {row["job"]: row["energy_kwh"] for row in sheet(member, by="job", **MARCH)}
    assert "theirs" not in seen and seen["(others)"] == "12"


def test_a_projects_bill_warns_of_time_with_no_reading_or_report(march, admin, client, gogh):
    EnergyInterval.objects.all().delete()
    book(at(3, 5, 12))
    EnergyInterval.objects.update(unmetered_s=300)
    Gpu.objects.update(booked_at=at(3, 31, 20))
    bill = admin.get("/api/v1/energy/projects/vision/", MARCH).json()
    assert (bill["unmetered_gpu_s"], bill["unreported_gpu_s"]) == (300, 3 * 2 * 3600)
    printed = client.get("/energy/report/", {"project": "vision", **MARCH}).text
    assert 'id="unmetered"' in printed and 'id="unreported"' in printed
    assert "yet to be reported" in gogh("--project", "vision", "--month", "2026-03")


def test_unpriced_energy_is_named_and_currencies_are_never_added(node, admin, client, gogh):
    for day, idle_kwh in ((1, 1), (2, 2), (3, 4)):
        book(at(3, day, 12), idle_kwh=idle_kwh)
    assert "no tariff covers this period" in client.get("/energy/", MARCH_DAYS).text
    assert [row["cost"] for row in sheet(admin, by="day", **MARCH)] == [""] * 3

    for day, currency in ((2, "BGN"), (3, "EUR")):
        terms = {"currency": currency, "price_per_kwh": 1, "pue": 1, "time_zone": "UTC"}
        tariff = Tariff.objects.create(starts_at=at(3, day, 0), created_at=at(3, 1, 0), **terms)
        Rate.objects.create(tariff=tariff, price_per_kwh=1)
    page = client.get("/energy/", MARCH_DAYS).text
    assert "Unpriced energy: 1 kWh" in page and "2.00 BGN + 4.00 EUR" in page
    assert "1 kWh is unpriced" in gogh("--month", "2026-03")
    (row,) = sheet(admin, by="node", **MARCH)
    names = ("unpriced_kwh", "cost", "currency", "cost_2", "currency_2", "co2_kg")
    assert [row[name] for name in names] == ["1", "2", "BGN", "4", "EUR", ""]


def test_host_energy_stands_apart_or_is_said_to_be_missing(node, admin, client):
    book(at(3, 1, 12), idle_kwh=1)
    assert "Only the GPU boards are covered" in client.get("/energy/", MARCH_DAYS).text
    span = {"started_at": at(3, 1, 11, 55), "ended_at": at(3, 1, 12)}
    HostInterval.objects.create(node=node.row, energy_mj=2 * KWH_MJ, **span)
    page = client.get("/energy/", MARCH_DAYS).text
    assert "Hosts: 2 kWh" in page
    assert figures_in(section(page, "by-node")) == [[1], [1]]


def test_the_power_figure_has_no_bar_in_a_gap(node, admin, client):
    for hour in (1, 5):
        book(at(3, 1, hour), idle_kwh=1, length_s=3600)
    day = {"first": "2026-03-01", "last": "2026-03-01"}
    _, idle, _ = client.get("/energy/", day).context["power"]["data"]
    assert {moment[11:13] for moment in idle["x"]} == {"00", "04"}
    assert (set(idle["y"]), sum(idle["width"])) == ({1000}, 2 * 3600 * 1000)


def test_long_breakdowns_come_in_pages_for_the_same_queries(node, admin, client):
    def shown(**query):
        with CaptureQueriesContext(connection) as queries:
            table = section(client.get("/energy/", MARCH_DAYS | query).text, "by-day")
        return [row[0] for row in figures_in(table)], len(queries), table

    book(at(3, 1, 12), idle_kwh=1)
    _, few_queries, _ = shown()
    for day in range(2, energy.ROWS_PER_PAGE + 3):
        book(at(3, day, 12), idle_kwh=day)
    first, queries, table = shown()
    assert (first, queries) == ([*range(1, 11), 78], few_queries)
    assert "last=2026-03-31&amp;day-page=2#by-day" in table
    assert shown(**{"day-page": 2})[0] == [11, 12, 78]


@pytest.mark.parametrize("preset", choice.PRESETS)
def test_no_preset_reads_intervals_that_are_rolled_up(node, admin, client, preset):
    """At 2,048 GPUs that would take seconds."""
    now = datetime.now(UTC)
    for minutes in range(1, 80, 2):
        book(now - timedelta(minutes=minutes), idle_kwh=1, length_s=120)
    rollup.roll_up()
    rollup.expire()

    def total_j():
        return client.get("/energy/", {"period": preset}).context["report"].total_energy_j

    before_j = total_j()
    EnergyInterval.objects.update(device_mj=0, idle_mj=0)
    assert total_j() == before_j


def test_the_page_names_a_job_that_does_not_use_its_gpu(node, submit, admin, client):
    job = submit(name=MARKUP)
    node.start_jobs()
    Attempt.objects.update(unused_at=datetime.now(UTC), unused_gpu_s=7200, unused_mj=KWH_MJ)
    advice = section(client.get("/energy/").text, "advice")
    assert f"Job {job} ({html.escape(MARKUP)})" in advice and "1 kWh" in advice


def test_a_bad_period_or_breakdown_is_refused_with_its_cause(admin, client, gogh):
    for query, cause in [
        ({"first": "2026-03-02", "last": "2026-03-01"}, "The last day is before the first day."),
        ({"first": "soon", "last": "2026-03-01"}, "Give a date such as"),
        ({"first": "0001-01-01", "last": "9999-12-31"}, "The year is out of range."),
        ({"first": "2026-03-02"}, "This field is required."),
    ]:
        response = client.get("/energy/", query)
        assert response.status_code == 400 and cause in response.text
        assert f'value="{query["first"]}"' in response.text
    assert "Give a month such as" in client.get("/energy/report/", {"month": "2026-13"}).text
    assert client.get("/energy/report/", {"project": "\0"}).status_code == 404
    for query in ({}, {"by": "colour"}, {"by": "node", "project": "vision"}):
        assert "by" in admin.get("/api/v1/energy/csv/", query).json()["errors"]
    assert "--month: Give a month such as" in gogh("--month", "March", "--csv", status=1)
    assert "not both" in gogh("--month", "last", "--since", "7d", status=1)
    assert "no such project" in gogh("--project", "nobody", status=1)
