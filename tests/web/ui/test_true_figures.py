"""Figures on the pages agree with each other, and with what happened."""

import html
import re
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from gogh_common import quantities
from gogh_web.allocation import expected_starts, live_jobs
from gogh_web.allocation.models import Round
from gogh_web.cluster.models import Gpu
from gogh_web.energy import ledger, reports, tariffs
from gogh_web.jobs.models import Attempt, Job
from scheduler.allocation.model.plan import Plan, SolverStatus
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.bookings import KWH, attempt_of, book


@pytest.fixture
def node(client, people):
    client.force_login(people.admin)
    return ScriptedNode("node-a", ["v100"])


def text_of(client, address):
    return html.unescape(client.get(address).text)


@pytest.mark.parametrize("offset_s", range(0, 20, 3))
def test_a_jobs_power_plot_covers_just_the_time_that_it_ran(node, people, offset_s):
    attempt, gpu = attempt_of(people.owner), Gpu.objects.get()
    first = timezone.now().replace(second=offset_s, microsecond=0) - timedelta(minutes=5)
    ran = [first + timedelta(seconds=seconds) for seconds in (8, 33)]
    Attempt.objects.update(started_at=ran[0], ended_at=ran[1])
    for end_s, running_s in ((10, 2), (20, 10), (30, 10), (40, 3)):
        book(gpu, first + timedelta(seconds=end_s), jobs={attempt: 200_000 * running_s})
    steps = reports.job_power(attempt.job)
    assert [steps[0].start, steps[-1].end] == ran
    assert [step.power_w for step in steps] == [200] * len(steps)


def test_rounds_count_the_jobs_that_wait_though_nothing_starts(node, submit, api_as, people):
    def waiting():
        allocate()
        return Round.objects.latest("pk").waiting

    running = submit()
    node.start_jobs()
    queued = [submit(), submit(dependency=f"afterok:{running}")]
    submit(held=True)
    assert waiting() == 2
    assert (waiting(), Round.objects.count()) == (2, 2)
    for job in Job.objects.exclude(pk=running):
        api_as(people.admin).post(f"/api/v1/jobs/{job.pk}/cancel/")
    node.end(running)
    assert (waiting(), Job.objects.filter(pk__in=queued, state="cancelled").count()) == (0, 2)


def test_an_unknown_start_is_explained(node, submit, client):
    submit()
    node.start_jobs()
    waiting, held = submit(), submit(held=True)
    allocate()
    assert "Its start is unknown. GOGH can estimate it only" in text_of(client, f"/jobs/{waiting}/")
    assert "Its start is unknown" not in text_of(client, f"/jobs/{held}/")


def test_a_start_that_has_drifted_a_little_does_not_stay_ahead_of_another(node, submit):
    first, second, now = submit(), submit(), timezone.now()
    for waits_s in ({first: 1040, second: 1100}, {first: 1000, second: 1020}):
        starts_s = {job: now.timestamp() + wait_s for job, wait_s in waits_s.items()}
        plan = Plan((), (), SolverStatus.NOT_NEEDED, expected_starts_s=starts_s)
        expected_starts.store(expected_starts.changed(plan, live_jobs.read().values(), now))
    assert list(Job.objects.order_by("expected_start").values_list("pk", flat=True)) == [
        first,
        second,
    ]


def test_a_program_that_never_used_its_gpu_has_no_speed_in_the_catalog(node, submit, client):
    for model, used_gpu in (("sleeper", False), ("too-short-to-tell", None), ("trainer", True)):
        job = submit(model=model)
        node.start_jobs()
        node.update(job, used_gpu=used_gpu)
        node.end(job)
    assert [row.model for row in client.get("/catalog/").context["page"]] == ["trainer"]


def test_a_jobs_carbon_is_in_the_unit_of_the_energy_page(node, submit, client, monkeypatch):
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)
    terms = tariffs.Terms("EUR", Decimal("0.2"), carbon_g_per_kwh=Decimal(300))
    tariffs.add(None, terms, price_past=True)
    job = submit()
    node.start_jobs()
    node.draw(0, jobs_mj={job: KWH // 100})
    node.end(job)
    assert "an estimated 3 g." in text_of(client, f"/jobs/{job}/")


def test_a_table_or_a_bill_has_one_unit_of_energy(node, submit, client, monkeypatch):
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)

    def units(address):
        return set(re.findall(r"\b[kM]?Wh\b", text_of(client, address)))

    def run(energy_mj):
        job = submit()
        node.start_jobs()
        node.draw(0, jobs_mj={job: energy_mj})
        node.end(job)

    run(KWH // 1000)
    assert (units("/jobs/"), units("/energy/"), units("/energy/report/")) == (
        {"Wh"},
        {"kWh"},
        {"kWh"},
    )
    run(2 * KWH)
    assert units("/jobs/") == {"kWh"}


@pytest.mark.parametrize(
    ("low_wh", "high_wh", "words"),
    [
        (0, 2500, "0 to 2.5 kWh less"),
        (-300, 2500, "0.3 kWh more to 2.5 kWh less"),
        (-30, 0, "0 to 30 Wh more"),
        (5, 5, "5 Wh less"),
    ],
)
def test_a_range_of_savings_is_in_one_unit_and_has_no_minus_sign(low_wh, high_wh, words):
    assert quantities.saving_range(3600 * low_wh, 3600 * high_wh) == words
