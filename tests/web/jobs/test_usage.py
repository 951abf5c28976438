"""A job's utilisation, GPU memory and speed over time."""

import json
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gogh_client.cli.job_details import usage as bars
from gogh_common.protocol import AttemptReport, GpuReport, Throttle
from gogh_web.jobs import usage
from gogh_web.jobs.models import Attempt, UsageHistory
from tests.support.scripted_node import ScriptedNode


@pytest.fixture
def wait(monkeypatch):
    """Moves the server's clock, which otherwise stands still."""
    now = [timezone.now()]
    monkeypatch.setattr(timezone, "now", lambda: now[0])
    return lambda seconds: now.insert(0, now[0] + timedelta(seconds=seconds))


@pytest.fixture
def job(node, submit):
    job = submit()
    node.start_jobs()
    return job


@pytest.fixture
def attempt_of(api):
    return lambda job: api.get(f"/api/v1/jobs/{job}/usage/").json()["attempts"][0]


def test_readings_over_time_outlast_the_job(node, job, wait, attempt_of, client, people):
    for percent, memory_gb, speed in [(0, 1, None)] * 8 + [(100, 8, 20)] * 24:
        wait(5)
        reasons = [Throttle.POWER_LIMIT] if percent else []
        node.update_gpu(0, utilization_percent=percent, throttle_reasons=reasons)
        node.update(job, gpu_memory_gb=memory_gb, throughput=speed, series=speed and 0)
        node.report()
    node.end(job)
    attempt = attempt_of(job)
    names = ("utilization_percent", "gpu_memory_gb", "throughput")
    seen = [tuple(point[name] for name in names) for point in attempt["points"]]
    assert seen == [(0, 1, None)] * 8 + [(100, 8, 20)] * 24
    assert dict(bars.rows(attempt)) == {
        "  Utilisation": "▁" * 8 + "█" * 24 + "  mean 75%, highest 100",
        "  GPU memory": "▂" * 8 + "█" * 24 + "  mean 6.25 GB, highest 8",
        "  Speed": "·" * 8 + "█" * 24 + "  mean 20 steps/s, highest 20",
        "  Throttled by": "power limit",
    }
    client.force_login(people.owner)
    page = client.get(f"/jobs/{job}/").content.decode()
    assert [name for name in (*names, "sm_clock_mhz") if f'id="{name}-plot"' in page] == [*names]
    assert "Throttled by power limit for at most 75% of the time." in page


def test_a_withdrawn_speed_and_a_silent_node_leave_gaps(node, job, wait, attempt_of):
    for seconds, speed, series in ((5, 235, 0), (5, 5, 1), (3600, 5, 1), (5, 6, 1)):
        wait(seconds)
        node.update(job, throughput=speed, series=series, withdrawn_series=[0] if series else [])
        node.report()
    points = attempt_of(job)["points"]
    assert [point["throughput"] for point in points] == [None, 5, 6]
    assert points[1]["ended_at"] < points[2]["started_at"]


def test_a_week_takes_no_more_room_than_an_hour_and_keeps_its_means_and_peaks(job, attempt_of):
    attempt, minutes = Attempt.objects.get(), 7 * 24 * 60
    for minute in range(1, minutes + 1):
        gpu = GpuReport("GPU", 0, "", utilization_percent=90 if minute % 3 else 0)
        report = AttemptReport(attempt.key, gpu_memory_gb=15 if minute == 500 else 4)
        usage.note(attempt, report, [gpu], 60, attempt.started_at + timedelta(minutes=minute))
        usage.store_older([attempt])
    attempt.save()
    points = attempt_of(job)["points"]
    assert 48 <= len(points) <= 105
    assert [one["utilization_percent"] for one in points[:-1]] == [pytest.approx(60, abs=1)] * (
        len(points) - 1
    )
    assert [one["gpu_memory_gb"] for one in points].count(15) == 1
    assert len(json.dumps([UsageHistory.objects.get().points, attempt.recent_usage])) < 8000


def test_storing_takes_as_many_statements_for_eight_jobs_as_for_one(submit, wait):
    counts = []
    for gpu_type, size in (("v100", 1), ("p100", 8)):
        node = ScriptedNode(gpu_type, [gpu_type] * size)
        for _ in range(size):
            submit(gpu_types=[gpu_type])
        node.start_jobs()
        with CaptureQueriesContext(connection) as queries:
            for _ in range(20):
                wait(5)
                node.report()
        counts.append(sum("usagehistory" in query["sql"] for query in queries))
    assert (UsageHistory.objects.count(), counts) == (9, [4, 4])
