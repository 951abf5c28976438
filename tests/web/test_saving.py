"""The saving that is claimed against default placement, its range, and its revision."""

import csv
import html
import io
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.allocation import savings
from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry
from gogh_web.energy import ledger, reports, rollup
from gogh_web.jobs import stints
from gogh_web.jobs.models import Attempt, Job
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.plan import Stop
from scheduler.catalog import Observation, Setting, Workload
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.bookings import KWH
from tests.web.planning import carry_out, limit, start

NET = Workload("net")
# Joules a step: 20 on a V100, 15 at its limit or beside another, and 60 on a K80.
ROWS = [
    Observation(Setting(NET, "v100"), 10, power_w=200),
    Observation(Setting(NET, "v100", power_limit_w=120), 8, power_w=120),
    Observation(Setting(NET, "v100", partner=NET), 8, power_w=240),
    Observation(Setting(NET, "v100", gpus=2), 16, power_w=200),
    Observation(Setting(NET, "k80"), 2, power_w=120),
]


@pytest.fixture(autouse=True)
def booked_at_once(monkeypatch):
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)
    monkeypatch.setattr(savings, "_past_revised_for", None)


@pytest.fixture
def node():
    store.add(ROWS)
    return ScriptedNode("node-a", ["v100"], limits=True)


def work(node, *jobs, kwh=(1,), used_gpu=True):
    node.obey()
    for job in jobs:
        node.update(job, used_gpu=used_gpu)
    node.draw(0, jobs_mj={job: round(own * KWH) for job, own in zip(jobs, kwh, strict=True)})
    node.report()


def saved_kwh(job):
    """The least, the claimed and the most."""
    dispatch.perform(registry.REVISE_SAVINGS)
    saving = reports.job_bill(Job.objects.get(pk=job)).saving
    return saving and [one / 3.6e6 for one in (saving.low_j, saving.amount.energy_j, saving.high_j)]


def about(value):
    return pytest.approx(value, abs=0.02)


def today(people):
    now = timezone.now()
    return reports.report(people.admin, now - timedelta(days=2), now)


def test_cards_count_by_their_number_when_the_job_started(node, submit):
    old = ScriptedNode("node-b", 4 * ["k80"])
    old.row.gpus.filter(index=0).update(drained="Its fan is broken.")
    job = submit(model="net")
    carry_out(start(job, node))
    work(node, job)
    old.row.gpus.update(drained="Sold.")
    carry_out()
    low, claimed, high = saved_kwh(job)
    assert claimed == about((20 + 3 * 60) / 4 / 20 - 1)
    assert 0.8 * claimed < low < claimed < high < 1.2 * claimed


@pytest.mark.parametrize("needs", [{"gpu_types": ["v100"]}, {"gpu_memory_gb": 14}, {"gpus": 2}])
def test_a_job_that_no_other_card_could_take_saves_nothing(submit, needs):
    store.add(ROWS)
    node = ScriptedNode("node-a", 2 * ["v100"])
    ScriptedNode("node-b", ["k80"])
    job = submit(model="net", **needs)
    carry_out(start(job, node, gpus=range(needs.get("gpus", 1))))
    work(node, job)
    assert saved_kwh(job) == [0, 0, 0]


def test_energy_counts_at_the_limit_that_it_was_used_at(node, submit, monkeypatch):
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 1000)
    job = submit(model="net")
    carry_out(start(job, node, limit_w=120))
    work(node, job, kwh=[3])
    carry_out(limit(job, None))
    work(node, job, kwh=[5])
    node.end(job)
    assert saved_kwh(job)[1] == about(3 * 20 / 15 - 3)


def test_partners_save_the_same_together_however_their_gpu_is_split(node, submit):
    host, guest = (submit(model="net", may_share=True, gpu_memory_gb=4) for _ in range(2))
    carry_out(start(host, node))
    carry_out(start(guest, node, partner=host))
    work(node, host, guest, kwh=[2, 1])
    node.end(guest)
    work(node, host, kwh=[7])
    assert saved_kwh(host)[1] + saved_kwh(guest)[1] == about(3 * 20 / 15 - 3)


def test_starting_again_after_a_move_counts_as_a_loss(node, submit):
    job = submit(model="net", checkpointable=True, directory="/shared")
    carry_out(start(job, node))
    work(node, job)
    carry_out(Stop(job, "It moves."))
    node.end(job, Outcome.STOPPED, None)
    carry_out(start(job, node))
    work(node, job)
    Attempt.objects.update(set_up_s=0.1 * 3.6e6 / 30)
    assert saved_kwh(job)[1] == about(-0.1)


def test_a_job_with_very_many_settings_keeps_all_its_energy_in_few_stints():
    attempt = Attempt()
    for partner in [None, *range(1, 200), None]:
        stints.add(attempt, partner, 1, 2)
    kept = stints.of(attempt)
    assert (len(kept), sum(stint.energy_mj for stint in kept)) == (stints.MOST_STINTS, 201)
    assert kept[0] == (None, None, 2, 4)


def test_nothing_is_claimed_for_a_gpu_that_was_left_unused(node, submit):
    ScriptedNode("node-b", ["k80"])
    idler, worker = submit(model="net"), submit(model="net")
    carry_out(start(idler, node))
    work(node, idler, used_gpu=False)
    assert saved_kwh(idler) is None
    node.end(idler)
    assert saved_kwh(idler) is None

    carry_out(start(worker, node))
    work(node, worker, kwh=[4])
    assert saved_kwh(worker)[1] == about(4)
    Attempt.objects.filter(job=worker).update(unused_mj=3 * KWH)
    assert saved_kwh(worker)[1] == about(1)


def test_a_guess_claims_little_and_is_revised_after_the_job_has_ended(node, submit, people):
    old = ScriptedNode("node-b", ["k80"])
    job = submit(model="script")
    carry_out(start(job, node))
    work(node, job)
    assert saved_kwh(job) is None
    node.measure(job, 10.0, power_w=150)
    node.end(job)
    low, claimed, high = saved_kwh(job)
    assert low < -0.1
    assert 0 <= claimed < 0.05
    assert high > 0.5

    rollup.roll_up()
    Job.objects.update(settled=True)
    again = submit(model="script", gpu_types=["k80"])
    old.start_jobs()
    old.measure(again, 10.0, power_w=210)
    old.report()
    low, claimed, high = saved_kwh(job)
    assert claimed == about((150 + 210) / 2 / 150 - 1)
    assert 0.1 < low < claimed < high < 0.3

    report = today(people)
    assert report.totals.jobs.energy_mj == KWH
    for rows in (report.users, report.projects, report.jobs, report.gpu_types, report.days):
        (row,) = [row for row in rows if row.saved_j is not None]
        ends_j = [row.saved_low_j, row.saved_j, row.saved_high_j]
        assert ends_j == pytest.approx([3.6e6 * kwh for kwh in (low, claimed, high)])

    CatalogEntry.objects.filter(attempt__isnull=False).delete()
    assert saved_kwh(job) is None
    assert today(people).totals.saving is None


def test_a_long_history_is_revised_a_little_at_a_time(node, submit, monkeypatch):
    jobs = [submit(model="net") for _ in range(3)]
    for job in jobs:
        carry_out(start(job, node, limit_w=120))
        work(node, job)
        node.end(job)
    Job.objects.update(settled=True)
    monkeypatch.setattr(savings, "BATCH_JOBS", 2)
    monkeypatch.setattr(savings, "BUDGET_S", 0)
    compared = Attempt.objects.exclude(default_energy_factor=None).values_list("job", flat=True)
    for expected in (jobs[1:], jobs):
        dispatch.perform(registry.REVISE_SAVINGS)
        assert list(compared.all()) == expected


def test_the_range_shows_wherever_the_saving_does(node, submit, client, people, api_as):
    ScriptedNode("node-b", ["k80"])
    job = submit(model="net")
    carry_out(start(job, node))
    work(node, job, kwh=[10])
    low, _, high = saved_kwh(job)
    words = f"{low:.3g} to {high:.3g} kWh less"
    client.force_login(people.admin)
    for address in ("/", f"/jobs/{job}/", "/energy/", "/energy/report/"):
        assert words in html.unescape(client.get(address).text), address
    api = api_as(people.admin)
    saving = api.get("/api/v1/energy/").json()["totals"]["saving"]
    assert [saving["low_j"], saving["high_j"]] == pytest.approx([3.6e6 * low, 3.6e6 * high])
    sheet = api.get("/api/v1/energy/csv/?by=job").getvalue().decode()
    row = next(csv.DictReader(io.StringIO(sheet)))
    ends = [float(row[f"estimated_saving_{end}_kwh"]) for end in ("low", "high")]
    assert ends == pytest.approx([low, high])


def test_steady_jobs_cost_no_write_and_no_query_each(submit):
    store.add(ROWS)
    node = ScriptedNode("node-a", 6 * ["v100"])
    counts = []
    for count in (1, 5):
        for _ in range(count):
            submit(model="net")
        for job in node.start_jobs():
            node.update(job, used_gpu=True)
            index = Attempt.objects.get(job=job).claims[0].gpu.index
            node.draw(index, jobs_mj={job: KWH})
        node.report()
        allocate()
        savings.revise_jobs(list(node.attempts))
        with CaptureQueriesContext(connection) as queries:
            allocate()
            savings.revise_jobs(list(node.attempts))
        assert not [
            each for each in queries if "UPDATE" in each["sql"] and "attempt" in each["sql"]
        ]
        counts.append(len(queries))
    assert counts[0] == counts[1]
    assert Attempt.objects.filter(default_energy_factor=1).count() == 6
