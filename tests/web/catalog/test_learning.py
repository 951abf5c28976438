"""Measurements reach the Catalog, the estimates and the next model."""

import threading
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from gogh_web.allocation import prospects
from gogh_web.catalog import retraining, serving, store
from gogh_web.catalog.models import CatalogEntry, EstimateRequest, Forecast, ModelVersion
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.training import fitting
from scheduler.simulation.analytical import demo_truth
from tests.estimation import made_up
from tests.support.scripted_node import ScriptedNode, allocate


@pytest.fixture
def estimate(api):
    """Ask the API, with a worker beside it. The answer is by GPU type."""
    done = threading.Event()

    def work():
        while not done.wait(0.02):
            if EstimateRequest.objects.filter(answer__isnull=True).exists():
                dispatch.perform(registry.ESTIMATE)
        connection.close()

    def ask(client=api, **fields):
        response = client.post("/api/v1/estimate/", {"command": ["python", "train.py"], **fields})
        assert response.status_code == 200, response.json()
        return {row["gpu_type"]: row for row in response.json()["gpu_types"]}

    worker = threading.Thread(target=work)
    worker.start()
    yield ask
    done.set()
    worker.join()


def run_once(node, submit, throughput, power_w=180.0, **fields):
    job = submit(**fields)
    node.start_jobs()
    node.measure(job, throughput, power_w=power_w)
    node.end(job)
    return job


def test_a_forecast_is_stored_before_its_measurement_and_never_rewritten(node, submit):
    job = submit()
    allocate()
    before = Forecast.objects.get()
    assert (before.source, before.measured_throughput) == ("prior", None)

    node.start_jobs()
    node.measure(job, 40)
    node.measure(job, 44)
    node.report()
    dispatch.perform(registry.REFINE)
    after = Forecast.objects.get()
    assert (after.throughput, after.measured_throughput) == (before.throughput, 42)


def test_a_speed_in_another_unit_is_not_scored_against_the_forecast(node, submit):
    job = submit()
    node.start_jobs()
    node.measure(job, 4000, unit="samples")
    node.report()
    assert Forecast.objects.get().measured_throughput is None
    assert CatalogEntry.objects.get().unit == "samples"


@pytest.mark.parametrize("frugal", ["v100", "k80"])
def test_a_job_goes_where_earlier_runs_measured_the_least_energy(submit, show, frugal):
    node = ScriptedNode("node-a", ["v100", "k80"])
    for gpu_type in ("v100", "k80"):
        speed, power_w = (30, 90) if gpu_type == frugal else (20, 140)
        run_once(node, submit, speed, power_w, gpu_types=[gpu_type])
    job = submit()
    node.start_jobs()
    assert show(job)["attempts"][0]["gpu_type"] == frugal


def test_an_estimate_gives_speed_duration_and_energy_on_every_type(submit, estimate):
    node = ScriptedNode("node-a", ["v100", "k80"])
    assert {row["source"] for row in estimate().values()} == {"prior"}
    assert estimate()["v100"]["duration_s"] is None

    run_once(node, submit, 20, power_w=180, gpu_types=["v100"])
    outlook = estimate(total_work=72_000)
    assert (outlook["v100"]["source"], outlook["k80"]["source"]) == ("measured", "p2")
    assert outlook["v100"]["duration_s"]["expected"] == pytest.approx(3600)
    assert outlook["v100"]["energy_kwh"]["expected"] == pytest.approx(0.18)
    slower = outlook["k80"]["throughput"]
    assert slower["low"] < slower["expected"] < min(20, slower["high"])
    assert list(estimate(gpu_types=["k80"])) == ["k80"]


def test_one_projects_measurements_do_not_reach_anothers(node, submit, estimate, api_as, people):
    outsider = api_as(people.outsider)
    before = estimate(outsider)
    run_once(node, submit, 1e9)
    assert estimate(outsider)["v100"]["throughput"] == pytest.approx(before["v100"]["throughput"])


def test_with_no_worker_an_estimate_says_so(node, api, monkeypatch):
    monkeypatch.setattr(prospects, "WORKER_PATIENCE_S", 0.1)
    response = api.post("/api/v1/estimate/", {"model": "net"})
    assert response.status_code == 503
    assert "worker" in response.json()["detail"]


def test_the_warm_estimator_follows_a_corrected_import():
    setting = Setting(Workload("net"), "v100")
    for throughput in (10, 25):
        store.add([Observation(setting, throughput)])
        assert serving.current().estimator.estimate([setting])[0].throughput == pytest.approx(
            throughput
        )


def test_retraining_stores_a_version_and_only_a_better_one_serves(monkeypatch):
    rows = [
        row
        for row in demo_truth(["v100", "k80"])
        if not row.setting.partner and not row.setting.power_limit_w and row.setting.gpus < 8
    ]
    model = fitting.train(rows)

    def retrain_after_adding(added, promoted):
        result = fitting.Retraining(model, 0.1, 0.2, 10, promoted)
        monkeypatch.setattr(fitting, "retrain", lambda *_, **__: result)
        store.add(added)
        ModelVersion.objects.update(created_at=timezone.now() - timedelta(minutes=10))
        dispatch.perform(registry.RETRAIN)
        return ModelVersion.objects.latest("pk")

    first = retrain_after_adding(rows, promoted=True)
    assert serving.current().model_id == first.pk
    assert serving.load_model(first.pk).description == model.description
    assert retraining.next_due() is None

    newer = [replace(row, setting=replace(row.setting, gpu_type="t4")) for row in rows]
    second = retrain_after_adding(newer, promoted=False)
    assert (second.pk > first.pk, bytes(second.weights)) == (True, b"")
    assert serving.current().model_id == first.pk


def test_each_project_trains_its_own_model_and_nonsense_reaches_no_other(api_as, people):
    def train_all():
        while True:
            ModelVersion.objects.update(created_at=timezone.now() - timedelta(hours=1))
            if retraining.next_due() is None:
                return
            dispatch.perform(registry.RETRAIN)

    ours, theirs = (user.projects.get().name for user in (people.owner, people.outsider))
    asked = [Setting(Workload("vision", 48, scope), "new") for scope in (ours, "third", "")]
    store.add(made_up.in_project(ours, made_up.catalog(pairs=False)))
    untrained = serving.current().estimate(asked)
    train_all()
    before = serving.current().estimate(asked)
    assert (before[0] != untrained[0], before[1:]) == (True, untrained[1:])

    store.add(made_up.nonsense(theirs))
    train_all()
    ModelVersion.objects.filter(project__name=theirs).update(
        promoted=True, weights=fitting.train(made_up.nonsense(theirs)).to_bytes()
    )
    assert serving.current().estimate(asked) == before
    serving.forget()
    assert serving.current().estimate(asked) == before
    listed = api_as(people.outsider).get("/api/v1/models/").json()["results"]
    assert [version["project"] for version in listed] == [theirs]


def test_unreadable_weights_do_not_stop_the_queue(node, submit):
    fields = {"catalog_rows": 1, "last_entry_id": 1, "held_out_rows": 1, "training_s": 1}
    ModelVersion.objects.create(promoted=True, weights=b"garbage", **fields)
    assert [submit()] == node.start_jobs()
