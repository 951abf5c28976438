"""Messages that come twice or very late, a disk that refuses reports, and clocks that leap."""

import sqlite3
from datetime import timedelta

import pytest
from django.db import OperationalError
from django.test import Client
from django.utils import timezone

from gogh_common.protocol import Ending, Outcome
from gogh_web.agent_api import intake
from gogh_web.agent_api.silence import note_listening
from gogh_web.cluster.models import Gpu, Node, Site
from gogh_web.energy.models import EnergyInterval
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from tests.support.scripted_node import ScriptedNode

YEAR_S = 365 * 86_400


def test_every_task_and_every_report_delivered_twice_gives_one_run_and_one_bill(submit, show, api):
    node = ScriptedNode("node-a", ["v100", "v100"])

    def deliver_everything_twice():
        message = node.message()
        node.report(message)
        node.report(message)
        for kind in registry.TASKS * 2:
            dispatch.perform(kind)

    job = submit()
    deliver_everything_twice()
    assert node.obey() == [job]
    card = [gpu.uuid for gpu in node.gpus].index(node.assignments[job].gpu_uuids[0])
    node.write(job, b"begun\n")
    node.draw(card, idle_mj=1000, jobs_mj={job: 5000})
    deliver_everything_twice()
    node.write(job, b"done\n")
    node.draw(card, jobs_mj={job: 2000})
    node.update(job, ending=Ending(Outcome.EXITED, 0.0, 0))
    deliver_everything_twice()

    assert (show(job)["state"], len(show(job)["attempts"])) == ("succeeded", 1)
    assert api.get(f"/api/v1/jobs/{job}/log/").json()["text"] == "begun\ndone\n"
    assert (show(job)["energy_j"], api.get("/api/v1/energy/").json()["total_energy_j"]) == (7, 8)


def test_an_old_report_that_arrives_during_a_silence_changes_nothing(node, submit, show, api):
    old = node.message()
    node.report(old)
    node.draw(0, idle_mj=1000)
    first = submit()
    node.start_jobs()
    node.end(first)
    job = submit()
    node.start_jobs()

    Node.objects.update(last_seen_at=timezone.now() - timedelta(minutes=1))
    Gpu.objects.update(booked_at=timezone.now() - timedelta(minutes=1))
    node.post(old)
    node.draw(0, jobs_mj={job: 5000})
    node.end(job)
    assert (show(job)["state"], len(show(job)["attempts"])) == ("succeeded", 1)
    assert api.get("/api/v1/energy/").json()["total_energy_j"] == 6


def test_no_node_is_lost_while_a_full_disk_refuses_its_reports(node, submit, show, monkeypatch):
    def fill_a_database(*_):
        database = sqlite3.connect(":memory:")
        database.execute("PRAGMA max_page_count = 1")
        try:
            database.execute("CREATE TABLE report (log)")
        except sqlite3.OperationalError as error:
            raise OperationalError(*error.args) from error

    job = submit()
    node.start_jobs()
    now = timezone.now()
    Node.objects.update(last_seen_at=now - timedelta(hours=1))
    Site.objects.update(listening_since=now - timedelta(hours=2), listening_at=now)
    monkeypatch.setattr(intake, "receive", fill_a_database)
    refusal = node.post(node.message())
    assert refusal.status_code == 503
    assert "disk is full" in refusal.json()["detail"]
    assert Client().get("/readyz").content == b"not ready: disk\n"
    note_listening()
    assert Client().get("/readyz").status_code == 200
    dispatch.perform(registry.WATCH_NODES)
    assert show(job)["state"] == "running"


def test_a_node_whose_clock_leapt_over_a_reboot_is_unmetered_for_the_servers_time(node, submit):
    job = submit()
    node.start_jobs()
    node.update_gpu(0, unmetered_s=20 * YEAR_S)
    node.end(job, Outcome.LOST, None)
    (interval,) = EnergyInterval.objects.filter(unmetered_s__gt=0)
    assert interval.unmetered_s == pytest.approx(
        (interval.ended_at - interval.started_at).total_seconds()
    )


def test_one_users_hanging_paths_rest_nothing_but_three_users_do(node, people, api_as):
    def hang(user):
        api_as(user).post("/api/v1/jobs/", {"command": ["/mnt/stale/train"]})
        (job,) = node.start_jobs()
        detail = "its program, or its directory /mnt/stale, gave no answer in 120 s"
        node.end(job, Outcome.LAUNCH_FAILED, None, detail)
        Job.objects.filter(pk=job).update(not_before=timezone.now() + timedelta(hours=1))

    for user in [people.owner] * 3 + [people.teammate]:
        hang(user)
    assert not Gpu.objects.get().is_resting
    hang(people.outsider)
    assert Gpu.objects.get().is_resting
