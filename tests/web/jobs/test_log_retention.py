from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.jobs import log_retention, logs
from gogh_web.jobs.models import Job, LogChunk, Part
from gogh_web.tasks import dispatch, registry


@pytest.fixture
def ended(node, submit):
    def job_that_ended(days_ago, output=b"output\n"):
        job = submit()
        node.start_jobs()
        node.write(job, output)
        node.end(job)
        Job.objects.filter(pk=job).update(ended_at=timezone.now() - timedelta(days=days_ago))
        return job

    return job_that_ended


@pytest.fixture
def read(api):
    return lambda job, **query: api.get(f"/api/v1/jobs/{job}/log/", query).json()


def test_by_default_no_log_is_ever_deleted(ended, read):
    job = ended(days_ago=5000)
    dispatch.perform(registry.EXPIRE_LOGS)
    assert (read(job)["text"], read(job)["expired"]) == ("output\n", False)


def test_only_the_logs_of_jobs_that_ended_long_ago_expire(ended, read, node, submit, settings):
    settings.LOG_RETENTION_DAYS = 30
    old, recent, silent = ended(31), ended(29), ended(31, output=b"")
    live = submit()
    node.start_jobs()
    node.write(live, b"first attempt\n")
    node.end(live, Outcome.LOST, None)
    Part.objects.update(ended_at=timezone.now() - timedelta(days=99))

    dispatch.perform(registry.EXPIRE_LOGS)
    gone = read(old)
    assert (gone["text"], gone["expired"], gone["more"], gone["finished"]) == (
        "",
        True,
        False,
        True,
    )
    assert not LogChunk.objects.filter(part__attempt__job=old).exists()
    assert (read(recent)["text"], read(live)["text"]) == ("output\n", "first attempt\n")
    assert not read(silent)["expired"]


def test_a_jobs_page_says_that_its_log_has_expired(ended, client, people, settings):
    settings.LOG_RETENTION_DAYS = 1
    job = ended(2)
    client.force_login(people.owner)
    assert "has expired" not in client.get(f"/jobs/{job}/").text
    dispatch.perform(registry.EXPIRE_LOGS)
    assert "The log has expired" in client.get(f"/jobs/{job}/").text


@pytest.mark.parametrize(("limit", "value"), [("BATCH_LOGS", 2), ("BATCH_BYTES", 10)])
def test_a_backlog_goes_in_bounded_batches(ended, settings, monkeypatch, limit, value):
    settings.LOG_RETENTION_DAYS = 1
    monkeypatch.setattr(log_retention, limit, value)
    monkeypatch.setattr(log_retention, "BATCHES_PER_RUN", 1)
    for _ in range(3):
        ended(2)
    for left in (1, 0):
        dispatch.perform(registry.EXPIRE_LOGS)
        assert LogChunk.objects.count() == left


def test_output_that_comes_after_expiry_is_acknowledged_and_not_stored(ended, settings):
    settings.LOG_RETENTION_DAYS = 1
    ended(2, output=b"early")
    dispatch.perform(registry.EXPIRE_LOGS)
    part = Part.objects.get()
    logs.append({part: logs.Output(5, b"late")})
    assert (part.log_end, LogChunk.objects.count()) == (9, 0)
