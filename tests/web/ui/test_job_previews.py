"""What the form predicts as it is filled in, and what a job's page expects of the rest."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from gogh_web.cluster.models import Gpu
from gogh_web.energy import tariffs
from gogh_web.energy.calendar import quarter_ceiling
from gogh_web.energy.figures import JobPowerStep
from gogh_web.jobs.models import Job
from gogh_web.operations import estimates
from gogh_web.ui.jobs import usage_plots
from gogh_web.ui.new_job import costs
from tests.support.quotes import answer_while_waiting


@pytest.fixture(autouse=True)
def logged_in(client, people):
    client.force_login(people.owner)


@pytest.fixture
def preview(client, node, monkeypatch):
    answer_while_waiting(monkeypatch)
    work = {"command": "python train.py", "total_work": "1e6"}
    return lambda **typed: client.post("/jobs/new/estimate/", {**work, **typed})


def test_the_estimate_has_a_cost_only_where_there_is_a_tariff(preview):
    assert "Cost" not in preview().text
    tariffs.add(None, tariffs.Terms("EUR", Decimal("0.25"), pue=Decimal("1.2")))
    page = preview()
    ((outlook, cost),) = page.context["predicted"].rows
    assert cost.expected.amount == pytest.approx(0.3 * outlook.energy_kwh.expected)
    assert cost.low.amount < cost.expected.amount < cost.high.amount
    for words in (f"{cost.expected.amount:.2f} EUR", "80% interval", " kWh<"):
        assert words in page.text
    assert not Job.objects.exists()


def test_a_cost_follows_the_prices_of_the_hours_that_the_job_would_run_in():
    tariffs.add(None, tariffs.Terms("EUR", Decimal(1)))
    later = quarter_ceiling(timezone.now()) + timedelta(hours=10)
    tariffs.add(None, tariffs.Terms("EUR", Decimal(3)), later)
    hours = estimates.Range(20, 5, 40)
    seconds = estimates.Range(20 * 3600, 5 * 3600, 40 * 3600)
    outlook = estimates.Outlook("v100", "p2", "steps", 1, hours, hours, seconds, hours, False)
    cost = costs.Costing().of(outlook)
    amounts = (cost.low.amount, cost.expected.amount, cost.high.amount)
    assert amounts == pytest.approx((5, 10 + 30, 10 + 90), abs=0.6)


def test_a_short_job_costs_the_price_of_this_moment(monkeypatch):
    change = quarter_ceiling(timezone.now()) + timedelta(hours=1)
    tariffs.add(None, tariffs.Terms("EUR", Decimal(1)))
    tariffs.add(None, tariffs.Terms("EUR", Decimal(3)), change)
    monkeypatch.setattr(costs.timezone, "now", lambda: change - timedelta(seconds=60))
    one, seconds = estimates.Range(1, 1, 1), estimates.Range(120, 20, 600)
    cost = costs.Costing().of(
        estimates.Outlook("v100", "p2", "steps", 1, one, one, seconds, one, False)
    )
    assert (cost.low.amount, cost.expected.amount, cost.high.amount) == pytest.approx((1, 2, 2.8))


def test_only_a_slip_that_bears_on_speed_hides_the_estimate(preview):
    assert " kWh<" in preview(begin="some day", priority="high").text
    assert "Minimum speed: " in preview(min_speed="fast").text
    assert "GPUs: A job" in preview(gpus="9").text
    assert "Command: No closing quotation" in preview(command="python 'a").text
    assert "<script" not in preview(model="<script>").text


def test_without_javascript_a_button_brings_both_previews(client, preview):
    typed = {"command": "python train.py", "total_work": "1000", "action": "estimate"}
    page = client.post("/jobs/new/", typed).text
    assert "Wh<" in page
    assert "--total-work 1000 --new-directory --clean-env -- python train.py" in page
    assert "Nothing was submitted" not in page


def test_the_first_error_takes_the_focus_inside_its_open_fold(client, node):
    page = client.post("/jobs/new/", {"command": "true", "required_rate": "2"})
    assert "autofocus" in str(page.context["form"]["required_rate"])
    assert page.text.count("autofocus") == 1
    assert '<details class="group" open><summary>Service' in page.text
    assert page.text.count('<details class="group" open>') == 1


def test_a_jobs_end_is_expected_by_its_forecast_and_then_by_its_speed(client, node, submit):
    job = submit(total_work=1e6, time_limit_s=3600)
    node.start_jobs()
    assert "to go, by the forecast" in client.get(f"/jobs/{job}/").text

    node.update(job, work_done=280_000, throughput=100)
    node.report()
    page = client.get(f"/jobs/{job}/")
    left = page.context["progress"].ends_at - timezone.now()
    assert left.total_seconds() == pytest.approx(7200, abs=5)
    for words in (
        "28%",
        "Expected end",
        "An estimated 2 h to go.",
        "time limit will stop it first",
    ):
        assert words in page.text

    node.update(job, work_done=1, throughput=1e-12)
    node.report()
    assert "in years" in client.get(f"/jobs/{job}/").text


def test_the_line_of_a_jobs_power_breaks_at_a_gap():
    def step(minute, power_w):
        start = datetime(2026, 3, 1, 12, minute, tzinfo=UTC)
        return JobPowerStep(start, start + timedelta(minutes=1), power_w, False)

    (line,) = usage_plots.power_figure([step(0, 100), step(1, 200), step(9, 50)], "red")["data"]
    assert line["y"] == [100, 100, 200, 200, None, 50, 50]


def test_a_jobs_page_has_its_power_energy_and_cost(client, node, submit):
    tariffs.add(None, tariffs.Terms("EUR", Decimal(100)), price_past=True)
    job = submit()
    node.start_jobs()
    assert "No power has been read yet" in client.get(f"/jobs/{job}/").text
    node.draw(0, jobs_mj={job: 18_000_000})
    Gpu.objects.update(booked_at=timezone.now() - timedelta(seconds=90))
    Job.objects.get().attempts.update(started_at=timezone.now() - timedelta(seconds=90))
    node.report()
    page = client.get(f"/jobs/{job}/")
    assert '5 Wh <small class="unbroken">0.50 EUR' in page.text
    assert page.context["power_figure"]["data"][0]["y"][-1] == pytest.approx(200, rel=0.05)
