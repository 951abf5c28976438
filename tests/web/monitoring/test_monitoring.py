"""The health routes, the Prometheus metrics, and the watch on background work."""

import socket
from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder
from django.db.transaction import atomic, set_rollback
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from gogh_web.cluster.models import Gpu, Node
from gogh_web.energy import ledger, rollup
from gogh_web.energy.models import EnergyInterval
from gogh_web.tasks import dispatch, lag, registry
from gogh_web.tasks.leases import lease_on
from gogh_web.tasks.models import TaskState


@pytest.fixture
def scrape(people, api_as):
    admin = api_as(people.admin)

    def samples():
        """Values by the metric's name and its labels' values, in the order of their names."""
        answer = admin.get("/metrics", headers={"Accept": "text/plain;version=0.0.4"})
        assert answer["Content-Type"].startswith("text/plain")
        return {
            (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
            for family in text_string_to_metric_families(answer.text)
            for sample in family.samples
        }

    return samples


def test_metrics_give_readings_in_base_units_and_none_that_is_unknown(scrape, node, submit):
    submit()
    submit()
    node.start_jobs()
    odd = 'v"1\\00\n'
    Gpu.objects.update(gpu_type=odd, power_w=123, utilization_percent=50, memory_used_gb=2)
    card = ("0", odd, "node-a", "GPU-node-a-0")
    found = scrape()
    assert found["gogh_gpu_power_watts", *card] == 123
    assert found["gogh_gpu_utilization_ratio", *card] == 0.5
    assert found["gogh_gpu_memory_used_bytes", *card] == 2 * 2**30
    assert ("gogh_gpu_power_limit_watts", *card) not in found
    assert [found["gogh_jobs", state] for state in ("queued", "running", "failed")] == [1, 1, 0]
    assert (found["gogh_nodes", "online"], found["gogh_simulated",]) == (1, 0)
    assert found["gogh_round_duration_seconds",] > 0
    assert found["gogh_duty_duration_seconds_count", "allocate", "scheduling"] == 1

    hour_ago = timezone.now() - timedelta(hours=1)
    Node.objects.update(last_seen_at=hour_ago)
    TaskState.objects.update(done_at=hour_ago)
    found = scrape()
    assert ("gogh_gpu_power_watts", *card) not in found
    assert (found["gogh_nodes", "online"], found["gogh_nodes", "silent"]) == (0, 1)
    assert found["gogh_round_age_seconds",] >= 3599
    assert found["gogh_duty_lag_seconds", "allocate", "scheduling"] >= 3594


def test_the_energy_counter_outlasts_rolling_up_and_expiry(scrape, node, submit, monkeypatch):
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)
    job = submit()
    node.start_jobs()
    key = ("gogh_gpu_energy_joules_total", "v100", "jobs")
    node.draw(0, jobs_mj={job: 5000})
    node.report()
    assert scrape()[key] == 5
    rollup.roll_up()
    assert scrape()[key] == 5
    node.draw(0, jobs_mj={job: 2000})
    node.report()
    assert scrape()[key] == 7
    rollup.roll_up()
    rollup.expire(timezone.now() + timedelta(days=4000))
    assert not EnergyInterval.objects.exists()
    assert scrape()[key] == 7


def test_being_alive_needs_no_database(client, django_assert_num_queries):
    with django_assert_num_queries(0):
        assert client.get("/healthz").text == "ok\n"


def test_being_ready_names_what_it_lacks_and_no_more(client, settings):
    def answer():
        response = client.get("/readyz")
        return response.status_code, response.text

    def refuse(*_):
        raise OperationalError("password authentication failed for user gogh")

    assert answer() == (200, "ok\n")
    with connection.execute_wrapper(refuse):
        assert answer() == (503, "not ready: database\n")
    with atomic():
        MigrationRecorder(connection).migration_qs.filter(app="duties").delete()
        assert answer() == (503, "not ready: migrations\n")
        set_rollback(True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings.REDIS_URL = f"redis://:secret@127.0.0.1:{closed.getsockname()[1]}/0"
        assert answer() == (503, "not ready: redis\n")


def test_work_has_stalled_until_a_run_ends_well():
    assert lag.stalled() == []
    dispatch.request(registry.ALLOCATE, registry.PLAN)
    assert lag.stalled() == []
    TaskState.objects.update(done_at=timezone.now() - timedelta(hours=1))
    assert [stall.queue for stall in lag.stalled()] == ["scheduling", "training"]
    with lease_on(registry.RETRAIN.name):
        assert [stall.queue for stall in lag.stalled()] == ["scheduling"]
    with pytest.raises(ZeroDivisionError), lease_on(registry.ALLOCATE.name):
        raise ZeroDivisionError
    assert "Jobs may not start" in lag.stalled()[0].sentence
    dispatch.perform(registry.ALLOCATE)
    assert [stall.queue for stall in lag.stalled()] == ["training"]


def test_a_long_task_is_no_excuse_for_late_mail():
    dispatch.request(registry.MAIL)
    TaskState.objects.update(done_at=timezone.now() - timedelta(hours=1))
    with lease_on(registry.PLAN.name):
        assert [stall.queue for stall in lag.stalled()] == ["training"]
