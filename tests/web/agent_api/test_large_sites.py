"""What keeps a large site quick: few statements, paced reports, and rounds that block nobody."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gogh_common import wire
from gogh_common.protocol import DesiredState
from gogh_web.agent_api import silence, views
from gogh_web.allocation import notes, rounds
from gogh_web.cluster.models import Node, silent_after
from gogh_web.energy import ledger
from gogh_web.infra import outages
from gogh_web.jobs.models import Job, LogChunk
from gogh_web.management.commands import web
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.models import TaskState
from scheduler.errors import InputError
from tests.support.scripted_node import ScriptedNode, allocate


def test_a_report_takes_as_many_statements_for_eight_jobs_as_for_one(submit, api, monkeypatch):
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)
    counts = []
    for gpu_type, size in (("v100", 1), ("p100", 8)):
        node = ScriptedNode(gpu_type, [gpu_type] * size)
        jobs = [submit(gpu_types=[gpu_type]) for _ in range(size)]
        node.start_jobs()
        for step in (1, 2):
            for index, job in enumerate(jobs):
                node.write(job, f"{job}:{step} ".encode())
                node.update(job, work_done=job + step)
                node.draw(index, idle_mj=1000)
            with CaptureQueriesContext(connection) as queries:
                node.report()
        counts.append(len(queries))
        for job in jobs:
            assert api.get(f"/api/v1/jobs/{job}/").json()["work_done"] == job + 2
            assert api.get(f"/api/v1/jobs/{job}/log/").json()["text"] == f"{job}:1 {job}:2 "
    assert counts[0] == counts[1]


def test_output_is_sent_at_once_on_a_small_site_and_with_the_reports_on_a_large_one(node, settings):
    def interval_s():
        return wire.decode(DesiredState, node.post(node.message()).content).output_interval_s

    assert interval_s() < 0.1
    Node.objects.bulk_create(Node(name=f"node{number}") for number in range(255))
    assert interval_s() == settings.REPORT_INTERVAL_S
    Node.objects.bulk_create(Node(name=f"more{number}") for number in range(2000))
    assert interval_s() == node.report().report_interval_s == silent_after().total_seconds() / 3


def test_a_report_whose_agent_has_stopped_waiting_is_dropped_and_not_held_against_it(
    node, monkeypatch
):
    monkeypatch.setattr(views, "ANSWER_TIMEOUT_S", -1)
    monkeypatch.setattr(outages, "may_have_missed_reports", threading.Event())
    assert node.post(node.message()).status_code == 503
    assert Node.objects.get().sequence == node.sequence - 1
    assert outages.may_have_missed_reports.is_set()


def test_every_new_job_is_told_why_it_waits_and_changed_reasons_follow(node, submit, monkeypatch):
    monkeypatch.setattr(notes, "MOST_REASONS_REVISED", 3)
    submit(array="1-7")
    node.start_jobs()
    assert Job.objects.filter(reason__contains="is busy").count() == 6
    Node.objects.update(drained="for repair")
    for told in (3, 6):
        allocate()
        assert Job.objects.filter(reason__contains="for repair").count() == told


def test_a_round_that_is_committing_holds_up_no_submission(node, submit, monkeypatch):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")

    def submit_apart():
        try:
            connection.cursor().execute("SET lock_timeout = '2s'")
            return submit()
        finally:
            connection.close()

    def validate_while_one_arrives(*_):
        with ThreadPoolExecutor() as pool:
            pool.submit(submit_apart).result()
        return []

    submit()
    monkeypatch.setattr(rounds, "validate", validate_while_one_arrives)
    allocate()
    assert "allocate" in dispatch.wanted()


def test_a_tick_that_nobody_needs_is_passed_over_and_a_request_never_is():
    dispatch.perform(registry.REFINE)
    assert not dispatch.is_due(registry.REFINE)
    dispatch.request(registry.REFINE)
    assert dispatch.is_due(registry.REFINE)
    TaskState.objects.all().delete()
    assert dispatch.is_due(registry.REFINE)


def test_a_second_web_server_must_have_the_first_ones_key(monkeypatch):
    def as_the_first_server(_seconds=0):
        with monkeypatch.context() as first:
            first.setenv("GOGH_SECRET_KEY", "first")
            silence.note_listening()

    def start(key):
        monkeypatch.setenv("GOGH_SECRET_KEY", key)
        web.Command().handle(bind="127.0.0.1:0", workers=1, certificate=None, key=None)

    started = []
    monkeypatch.setattr(web, "become", lambda *arguments: started.append(arguments))
    monkeypatch.setattr(silence, "time", SimpleNamespace(sleep=as_the_first_server))
    as_the_first_server()
    with pytest.raises(InputError, match="the same GOGH_SECRET_KEY"):
        start("second")
    start("first")
    silence.time.sleep = lambda _seconds: None  # the first has stopped
    start("second")
    assert len(started) == 2


def test_small_pieces_of_output_share_a_row_whatever_their_bytes(node, submit):
    job, pieces = submit(), [b"a\0b", b"\xff\0", bytes(range(256)), b"\xc3"]
    node.start_jobs()
    for piece in pieces:
        node.write(job, piece)
        node.report()
    assert [bytes(chunk.data) for chunk in LogChunk.objects.all()] == [b"".join(pieces)]
