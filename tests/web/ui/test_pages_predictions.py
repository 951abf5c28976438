"""The predictions page's breakdowns, and the sample that stands for many forecasts."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.db import connection
from django.utils import timezone

from gogh_web.catalog import accuracy
from gogh_web.catalog.models import Forecast, ModelVersion
from gogh_web.jobs.models import Attempt


@pytest.fixture
def forecasts(client, people, submit):
    """Stores one for each speed expected, of a job that did 10 steps/s where P1 expected 15."""
    client.force_login(people.owner)

    def stored(model, gpu_type, speeds, days_ago=0, **fields):
        attempt = Attempt.objects.create(job_id=submit(model=model), number=1, gpu_type=gpu_type)
        Forecast.objects.bulk_create(
            Forecast(
                **{"source": "p2", "unit": "steps", "power_w": 100, **fields},
                attempt=attempt,
                job=attempt.job,
                workload=attempt.job.workload,
                gpu_type=gpu_type,
                power_limit_w=100 + number,
                initial_throughput=15,
                throughput=speed,
                low=speed - 1.5,
                high=speed + 1.5,
                measured_throughput=10,
                measured_at=timezone.now() - timedelta(days=days_ago),
            )
            for number, speed in enumerate(speeds)
        )

    return stored


def test_errors_are_broken_down_by_time_gpu_type_workload_and_version(client, forecasts):
    version = ModelVersion.objects.create(
        catalog_rows=1, last_entry_id=1, held_out_rows=0, training_s=1, promoted=True
    )
    forecasts("old", "k80", [13] * 10, days_ago=60)
    forecasts("new", "v100", [11] * 11, model_version=version)
    forecasts("guessed", "t4", [15], source="p1")
    forecasts("ancient", "k80", [99], days_ago=100)

    context = client.get("/predictions/").context
    by_type = {name: row.refined.median for name, row in context["types"].items()}
    assert by_type == {"k80": 0.3, "t4": None, "v100": 0.1}
    by_workload = [(str(workload), row.used.median) for workload, row in context["workloads"]]
    assert by_workload == [("new", 0.1), ("old", 0.3), ("guessed", 0.5)]
    lines = {trace["name"]: trace["y"] for trace in context["history"]["data"]}
    assert (lines["P1 alone"], lines["P2"]) == ([50, 50], [30, 10])
    assert context["coverage"]["data"][0]["y"] == [0, 91.67]
    assert [(row.count, row.used.median) for _, row in context["versions"]] == [(11, 0.1)]

    def count(**query):
        return client.get("/predictions/", query).context["sample"].total

    assert [count(period="7d"), count(period="1y"), count(q="OLD")] == [12, 23, 10]
    assert count(gpu_type="t4") == 1


def test_forecasts_measured_before_an_upgrade_are_found(client, forecasts):
    forecasts("net", "v100", [11])
    Forecast.objects.update(job=None, workload=None, gpu_type="")
    with connection.cursor() as cursor:
        cursor.execute(
            import_module("gogh_web.catalog.migrations.0005_copy_forecast_subjects").COPY
        )
    page = client.get("/predictions/", {"q": "net", "gpu_type": "v100"})
    assert page.context["overall"].count == 1


def test_a_sample_is_said_to_be_one_and_follows_no_rhythm(client, forecasts, monkeypatch):
    monkeypatch.setattr(accuracy, "MOST_FORECASTS", 100)
    forecasts("net", "v100", [10, 20] * 500)
    page = client.get("/predictions/")
    overall = page.context["overall"]
    assert overall.count == pytest.approx(100, abs=5)
    assert overall.coverage == pytest.approx(0.5, abs=0.05)
    assert f"an even sample of {overall.count} of the" in page.text and "1,000" in page.text


def test_forecasts_made_mid_run_never_flatter_those_made_before(
    client, api, api_as, people, forecasts
):
    forecasts("first", "v100", [18])
    forecasts("again", "v100", [11, 11, 11], before_start=False)

    page = client.get("/predictions/")
    assert (page.context["overall"].count, page.context["overall"].used.median) == (1, 0.8)
    medians = [(made, total, row.used.median) for made, total, row in page.context["by_timing"]]
    assert medians == [("before_start", 1, 0.8), ("mid_run", 3, 0.1)]
    assert "before its job ran" not in page.text
    later = client.get("/predictions/", {"made": "mid_run"}).context
    assert [str(workload) for workload, _ in later["workloads"]] == ["again"]
    assert "None of these forecasts" in client.get("/predictions/", {"q": "again"}).text

    answer = api.get("/api/v1/predictions/").json()
    assert [answer[made]["used"]["median"] for made in ("before_start", "mid_run")] == [0.8, 0.1]
    assert api.get("/api/v1/predictions/?days=0").status_code == 400
    theirs = api_as(people.outsider).get("/api/v1/predictions/").json()
    assert theirs == {"before_start": None, "mid_run": None}
    metrics = api_as(people.admin).get("/metrics").text
    assert 'gogh_forecast_error_ratio{made="before_start"} 0.8' in metrics


def test_an_upgrade_sorts_stored_forecasts_and_keeps_them_within_their_limits(forecasts):
    forecasts("net", "v100", [11, 11], power_w=100.5)
    started_at = timezone.now()
    Attempt.objects.update(started_at=started_at)
    Forecast.objects.filter(power_limit_w=101).update(created_at=started_at + timedelta(seconds=9))
    migration = import_module("gogh_web.catalog.migrations.0010_sort_earlier_forecasts")
    with connection.cursor() as cursor:
        cursor.execute(migration.MID_RUN)
        cursor.execute(migration.WITHIN_LIMIT)
    stored = Forecast.objects.values_list("before_start", "power_w")
    assert list(stored) == [(True, 100), (False, 100.5)]
