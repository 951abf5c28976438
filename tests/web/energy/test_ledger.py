from datetime import timedelta

import pytest
from django.db import IntegrityError
from django.db.models import F, Sum
from django.utils import timezone

from gogh_common.protocol import EnergyMethod
from gogh_web.cluster.models import Gpu, Node
from gogh_web.energy.models import EnergyCharge, EnergyInterval


def report_after(node, seconds):
    Gpu.objects.update(booked_at=F("booked_at") - timedelta(seconds=seconds))
    node.report()


@pytest.fixture
def energy(api):
    return lambda **query: api.get("/api/v1/energy/", query).json()


def test_jobs_idle_and_foreign_add_up_to_the_device(node, submit, show, energy):
    node.draw(0, idle_mj=300_000, foreign_mj=70_001)
    report_after(node, 10)
    job = submit()
    node.start_jobs()
    node.draw(0, idle_mj=1_000, jobs_mj={job: 2_000_003})
    node.end(job)

    totals = energy()
    assert (totals["idle_energy_j"], totals["foreign_energy_j"]) == (301, 70.001)
    assert totals["jobs_energy_j"] == show(job)["energy_j"] == 2000.003
    assert totals["total_energy_j"] == node.gpus[0].energy_mj / 1000
    assert totals["by_project"] == [{"project": "vision", "jobs_energy_j": 2000.003}]


def test_a_large_site_books_less_often_and_loses_nothing(node, energy):
    Node.objects.bulk_create(Node(name=f"node{number}") for number in range(255))
    node.draw(0, idle_mj=600_000)
    report_after(node, 11)
    assert not EnergyInterval.objects.exists()
    node.draw(0, idle_mj=300_000)
    report_after(node, 20)
    assert energy()["idle_energy_j"] == 900


def test_the_database_refuses_an_interval_that_does_not_add_up(node):
    report_after(node, 10)
    with pytest.raises(IntegrityError):
        EnergyInterval.objects.update(device_mj=1)


def test_an_outage_is_spread_over_its_time_and_loses_nothing(node, submit, energy):
    job = submit()
    node.start_jobs()
    node.draw(0, idle_mj=1_001, jobs_mj={job: 720_000_007})
    Gpu.objects.update(booked_at=timezone.now())  # however long the job took to start
    report_after(node, 3599)
    assert EnergyInterval.objects.count() == 12
    assert EnergyCharge.objects.aggregate(total=Sum("energy_mj"))["total"] == 720_000_007

    middle = (timezone.now() - timedelta(seconds=1700)).isoformat()
    halves = [energy(until=middle)["total_energy_j"], energy(since=middle)["total_energy_j"]]
    assert halves == pytest.approx([360_000.5] * 2, abs=0.1)
    assert sum(halves) == pytest.approx(energy()["total_energy_j"])


def test_counters_that_fall_give_a_gap_and_neither_a_negative_nor_a_spike(node, energy):
    node.draw(0, idle_mj=9_000)
    report_after(node, 10)
    node.update_gpu(0, energy_mj=100, idle_mj=100)
    report_after(node, 20)
    node.draw(0, idle_mj=1_000)
    report_after(node, 10)
    assert energy()["idle_energy_j"] == 10
    assert energy()["unmetered_gpu_s"] == pytest.approx(20, abs=5)


def test_an_agent_with_new_state_starts_from_its_own_counters(node, energy):
    Node.objects.update(last_seen_at=timezone.now() - timedelta(hours=1))
    node.state_id, node.sequence = "reinstalled", 0
    node.draw(0, idle_mj=5_000_000)
    report_after(node, 10)
    node.draw(0, idle_mj=2_000)
    report_after(node, 10)
    assert energy()["total_energy_j"] == 2


def test_a_card_without_readings_gives_unknown_energy_and_not_zero(node, submit, show, energy):
    job = submit()
    node.start_jobs()
    node.update_gpu(0, energy_method=EnergyMethod.UNKNOWN, unmetered_s=7.0)
    node.end(job)
    assert show(job)["energy_j"] is None
    assert energy()["unmetered_gpu_s"] == 7


def test_other_projects_energy_is_in_the_totals_but_not_named(node, submit, api_as, people):
    job = submit()
    node.start_jobs()
    node.draw(0, jobs_mj={job: 1_000})
    node.end(job)
    seen = api_as(people.outsider).get("/api/v1/energy/").json()
    assert (seen["jobs_energy_j"], seen["by_project"]) == (1, [])


@pytest.mark.parametrize(
    "query",
    [
        {"since": "yesterday"},
        {"since": "2030-01-01", "until": "2020-01-01"},
        {"until": "0001-01-02"},
    ],
)
def test_a_bad_period_is_refused(api, query):
    assert api.get("/api/v1/energy/", query).status_code == 400
