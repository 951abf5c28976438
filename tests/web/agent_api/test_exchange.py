"""Reports that are repeated, late, malformed or from the wrong agent, and the long poll."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.test import Client
from django.utils import timezone

from gogh_agent import slurm
from gogh_common.protocol import WAIT_PATH, AttemptReport, Ending, Outcome, SpeedSample
from gogh_web.agent_api import wakeups
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from tests.support.scripted_node import ScriptedNode, allocate


def test_a_report_delivered_twice_counts_once(node, submit, show, api):
    job = submit()
    node.start_jobs()
    node.write(job, b"hello\n")
    node.measure(job, 12)
    node.draw(0, jobs_mj={job: 5000})
    message = node.message()
    node.report(message)
    node.report(message)
    node.report()  # the same content under a new number, as after a lost reply
    node.end(job)
    assert api.get(f"/api/v1/jobs/{job}/log/").json()["text"] == "hello\n"
    assert CatalogEntry.objects.count() == 1
    assert show(job)["energy_j"] == api.get("/api/v1/energy/").json()["total_energy_j"] == 5


def test_a_late_report_does_not_make_a_running_job_look_forgotten(node, submit, show):
    late = node.message()
    job = submit()
    node.start_jobs()
    assert node.post(late).status_code == 409
    assert show(job)["state"] == "running"


def test_an_agent_restored_from_a_backup_is_heard_again_after_a_silence(node, submit, show):
    job = submit()
    node.start_jobs()
    node.sequence = 0
    Node.objects.update(last_seen_at=timezone.now() - timedelta(minutes=1))
    node.report()
    node.end(job)
    assert show(job)["state"] == "succeeded"


def test_cancellations_that_race_with_endings_all_go_through(submit, people):
    node = ScriptedNode("node-a", ["v100"] * 8)
    jobs = [submit() for _ in node.gpus]
    node.start_jobs()

    def cancel_all():
        for job in reversed(jobs):
            transitions.cancel(job, people.owner)
        connection.close()

    for job in jobs:
        node.update(job, ending=Ending(Outcome.EXITED, 0.0, 0))
    with ThreadPoolExecutor(1) as pool:
        cancelling = pool.submit(cancel_all)
        node.report()
        cancelling.result()
    assert not Job.objects.live().exists()


def test_a_second_agent_cannot_use_a_token_that_is_in_use(node):
    response = node.post(replace(node.message(), state_id="another"))
    assert response.status_code == 409
    assert "own token" in response.json()["detail"]


def test_simulated_gpus_cannot_join_a_real_site(node):
    with pytest.raises(AssertionError, match="simulated ones cannot join"):
        ScriptedNode("node-b", ["v100"], simulated=True)
    assert Gpu.objects.count() == 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda report: b"<html>", "not JSON"),
        (lambda report: b'{"sequence": 1}', "state_id: missing"),
        (lambda report: replace(report, cpus="many"), "cpus: expected int"),
        (lambda report: replace(report, cpus=-1), "cpus: out of range"),
        (lambda report: replace(report, hostname="a\0b"), "hostname"),
        (lambda report: replace(report, gpus=report.gpus * 2), "listed twice"),
    ],
)
def test_a_bad_report_is_refused_with_its_field(node, spoil, cause):
    response = node.post(spoil(node.message()))
    assert response.status_code == 400
    assert cause in response.json()["detail"]


def test_one_jobs_absurd_figures_neither_silence_its_node_nor_enter_the_catalog(node, submit):
    job = submit()
    node.start_jobs()
    absurd = [SpeedSample(0, 1.0, 1e300, "\0" + "x" * 100), SpeedSample(1, 2e18, 1e-8, "steps")]
    node.update(job, speed_samples=absurd)
    node.report()
    assert not CatalogEntry.objects.exists()


@pytest.mark.parametrize(
    ("reading", "words"),
    [({"foreign_processes": 1}, "outside GOGH"), ({"problem": "MIG is on"}, "MIG is on")],
)
def test_an_unusable_gpu_blocks_placement_and_says_why(node, submit, show, reading, words):
    node.update_gpu(0, **reading)
    node.report()
    job = submit()
    assert node.start_jobs() == []
    assert words in show(job)["reason"]

    node.update_gpu(0, foreign_processes=0, problem="")
    node.report()
    assert node.start_jobs() == [job]


def test_a_gpu_that_vanishes_takes_no_job(submit):
    node = ScriptedNode("node-a", ["v100", "v100"])
    del node.gpus[0]
    node.report()
    first, _ = submit(), submit()
    assert node.start_jobs() == [first]
    assert node.assignments[first].gpu_uuids == [node.gpus[0].uuid]


def test_a_long_poll_ends_when_the_node_gets_a_job(node, submit):
    revision = node.report().revision
    client = Client(headers={"Authorization": f"Bearer {node.token}"})
    own, timed, strangers = (threading.Event() for _ in range(3))
    assert wakeups.hold(f"Bearer {node.token}", f"revision={revision}", 60, own.set)
    assert wakeups.hold(f"Bearer {node.token}", f"revision={revision}", 0.05, timed.set)
    assert wakeups.hold("Bearer of-no-node", f"revision={revision}", 60, strangers.set)
    submit()
    assert timed.wait(10) and strangers.wait(10) and not own.is_set()
    allocate()
    assert own.wait(10)
    assert client.get(WAIT_PATH, {"revision": revision}).json()["revision"] > revision


@pytest.mark.parametrize(
    ("started_ago_s", "outcome", "restarts"),
    [(None, Outcome.LAUNCH_FAILED, 0), (0.0, Outcome.LOST, 1), (None, Outcome.LOST, 1)],
)
def test_only_an_attempt_that_may_have_run_counts_as_a_restart(
    node, submit, started_ago_s, outcome, restarts
):
    job = submit(slurm=True)
    allocate()
    (first,) = node.report().assignments
    node.attempts[job] = AttemptReport(first.key, started_ago_s=started_ago_s)
    node.end(job, outcome, None)
    Job.objects.update(not_before=None)
    assert node.start_jobs() == [job]
    second = node.assignments[job]
    told = slurm.variables(second, "host").get("SLURM_RESTART_COUNT")
    assert (second.attempt, told) == (2, str(restarts) if restarts else None)
