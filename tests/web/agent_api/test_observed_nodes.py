"""Nodes that only meter: no job goes there, and their energy is booked by Unix account."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.db.models import F, Sum
from django.test import Client

from gogh_common.protocol import AccountEnergy
from gogh_web.cluster.models import Gpu
from gogh_web.energy.models import EnergyInterval
from gogh_web.operations.user_admin import map_user
from tests.support.scripted_node import ScriptedNode


@pytest.fixture
def observer():
    return ScriptedNode("slurm-1", ["a100"], observing=True)


@pytest.fixture
def by_unix_user(people, api_as):
    def rows(user=people.admin):
        listed = api_as(user).get("/api/v1/energy/").json()["by_unix_user"]
        return {row["name"]: (row["energy_j"], row["modelled_energy_j"]) for row in listed}

    return rows


def report_after(node, seconds, message=None):
    Gpu.objects.update(booked_at=F("booked_at") - timedelta(seconds=seconds))
    node.report(message)


def assert_accounts_are_all_foreign_use(observer):
    intervals = EnergyInterval.objects.annotate(charged=Sum("account_charges__energy_mj"))
    assert all((interval.charged or 0) == interval.foreign_mj for interval in intervals)
    assert sum(interval.device_mj for interval in intervals) == observer.gpus[0].energy_mj


def test_no_job_is_placed_on_an_observer_nor_accepted_for_its_gpus(observer, submit, api):
    job = submit()
    assert observer.start_jobs() == []
    assert ScriptedNode("node-a", ["k80"]).start_jobs() == [job]
    refused = api.post("/api/v1/jobs/", {"command": ["true"], "gpu_types": ["a100"]})
    assert "This cluster has no a100" in refused.json()["detail"]


def test_energy_by_account_balances_in_every_interval_and_repeats_add_nothing(
    observer, by_unix_user
):
    observer.observe_use(0, "ana", 7_000_003, modelled_mj=1_000_001)
    observer.observe_use(0, "bo", 11, modelled_mj=11)
    observer.observe_use(0, "", 5_000)
    observer.draw(0, idle_mj=999)
    message = observer.message()
    report_after(observer, 3599, message)
    report_after(observer, 10, message)
    report_after(observer, 10)
    assert by_unix_user() == {
        "ana": (7000.003, 1000.001),
        "(unknown)": (5, 0),
        "bo": (0.011, 0.011),
    }
    assert_accounts_are_all_foreign_use(observer)


def test_counters_that_do_not_add_up_bill_nobody_and_lose_no_energy(observer, by_unix_user):
    observer.update_gpu(0, accounts=[AccountEnergy("ana", 9_000_000)])  # from before an upgrade
    observer.observe_use(0, "ana", 2_000)
    report_after(observer, 10)
    observer.observe_use(0, "ana", 3_000)
    report_after(observer, 10)
    assert by_unix_user() == {"ana": (3, 0), "(unknown)": (2, 0)}
    assert_accounts_are_all_foreign_use(observer)

    twice = replace(observer.gpus[0], accounts=[AccountEnergy("ana")] * 2)
    assert observer.post(replace(observer.message(), gpus=[twice])).status_code == 400


def test_a_user_sees_only_the_account_that_they_are_mapped_to(observer, people, by_unix_user):
    for name in ("ana", "<b>bo", ""):
        observer.observe_use(0, name, 4_000)
    report_after(observer, 10)
    map_user(None, people.owner, "ana")
    assert by_unix_user(people.owner) == {"ana": (4, 0)}
    assert by_unix_user(people.teammate) == {}

    browser = Client()
    for user, sees_bo in [(people.owner, False), (people.admin, True)]:
        browser.force_login(user)
        page = browser.get("/energy/").text
        assert ">ana<" in page and ("&lt;b&gt;bo" in page) == sees_bo


def test_a_site_of_observers_shows_their_power_and_no_warning(observer, people):
    observer.update_gpu(0, power_w=321.0, foreign_processes=2)
    observer.observe_use(0, "ana", 4_000)
    report_after(observer, 10)
    browser = Client()
    browser.force_login(people.admin)
    front = browser.get("/")
    assert (front.context["headline"].gpus_busy, front.context["headline"].power_w) == (1, 321)
    assert "Every node only observes" in front.text and "Unavailable" not in front.text
    assert "Top jobs" not in browser.get("/energy/").text
