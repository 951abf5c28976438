"""A workload is profiled once, the Catalog keeps that, and estimates and pages allow for it."""

import pytest
from django.core.management import call_command

from gogh_web.catalog import retraining, serving, store
from gogh_web.catalog.models import CatalogEntry, Forecast
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import Setting, Workload
from scheduler.estimation.training import fitting
from tests.support.quotes import answer_while_waiting
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import carry_out, snapshot, start
from tests.web.ui.test_pages import figures_in

HUNGRY = {4: 20, 2: 10, 6: 30, 8: 30}
ON_A_V100 = Setting(Workload("train.py", 0, "vision"), "v100")


@pytest.fixture
def node():
    """Four cores and 32 GB for each of two GPUs."""
    return ScriptedNode("node-a", ["v100"] * 2, profiles=True)


@pytest.fixture
def profile_of(api):
    return lambda job, client=api: client.get(f"/api/v1/jobs/{job}/profile/").json()


@pytest.fixture
def profiled(node, submit):
    """Run a job to its end, with these speeds by core count."""

    def run(speeds, **fields):
        job = submit(**fields)
        node.start_jobs()
        node.profile(job, speeds)
        node.end(job)
        return job

    return run


def test_a_workload_is_profiled_once(node, submit, show):
    first = submit()
    node.start_jobs()
    assert node.assignments[first].profile
    assert snapshot().running[0].profiling and show(first)["attempts"][0]["profiling"]
    node.profile(first, HUNGRY)
    assert not snapshot().running[0].profiling
    second = submit()
    node.start_jobs()
    assert not node.assignments[second].profile


@pytest.mark.parametrize(
    ("fields", "why"),
    [({"profile": False}, "opted out"), ({"cpus": 2}, "fixed"), ({"service": True}, "A service")],
)
def test_some_jobs_are_never_varied(node, submit, profile_of, fields, why):
    job = submit(**fields)
    node.start_jobs()
    assert not node.assignments[job].profile
    assert why in profile_of(job)["summary"]


def test_nor_is_a_job_on_two_nodes_or_beside_a_partner(node, submit):
    other = ScriptedNode("node-b", ["v100"], profiles=True)
    gang = submit(gpus=2, max_nodes=2)
    one, two = (submit(may_share=True, gpu_memory_gb=1) for _ in range(2))
    carry_out(start(gang, node, other), start(one, node, gpus=[1]))
    carry_out(start(two, node, gpus=[1], partner=one))
    asked = {each.job_id: each.profile for each in node.report().assignments}
    assert asked == {gang: False, one: True, two: False}


def test_jobs_on_the_same_cores_leave_no_core_count(submit):
    node = ScriptedNode("node-a", ["v100"] * 3, cpus=2, profiles=True)
    job, *others = (submit() for _ in range(3))
    node.start_jobs()
    node.end(others[0])
    node.measure(job, 5, cpus=None)
    node.profile(job, {None: 20})
    assert [(row.throughput, row.setting.cpus) for row in store.load().values()] == [(5, None)]


@pytest.mark.parametrize(("declared", "dataset_gb"), [({}, 90), ({"dataset_gb": 140}, 140)])
def test_a_row_has_the_samples_own_share_and_survives_export(
    node, submit, tmp_path, declared, dataset_gb
):
    job = submit(**declared)
    node.start_jobs()
    node.update(job, peak_memory_gb=3.0, dataset_gb=90.0)
    node.profile(job, {3: 15}, memory_gb=20.0, storage_mb_s=200.0, read_mb_s=150.0, disk_mb_s=0.0)
    (row,) = store.load().values()
    assert (row.setting.cpus, row.setting.memory_gb, row.setting.storage_mb_s) == (3, 20, 200)
    host = (row.held_memory_gb, row.dataset_gb, row.read_mb_s, row.disk_mb_s)
    assert host == (3, dataset_gb, 150, 0)
    call_command("catalog", "export", "--output", tmp_path / "all.csv")
    CatalogEntry.objects.all().delete()
    call_command("catalog", "import", tmp_path / "all.csv")
    assert list(store.load().values()) == [row]


def test_probes_are_not_the_attempts_speed(node, submit, show):
    job = submit()
    node.start_jobs()
    node.measure(job, 20, cpus=4)
    node.profile(job, {2: 10, 4: 19})
    assert len(store.load()) == 3
    assert show(job)["measured_throughput"] == snapshot().running[0].throughput == 20
    assert Forecast.objects.get().measured_throughput == 20


def test_the_warm_estimator_lets_go_of_rows_that_turn_out_starved(node, submit):
    job = submit()
    node.start_jobs()
    for _ in range(30):
        node.measure(job, 20, cpus=4)
    node.report()
    warm = serving.current()
    assert warm.estimate_cache.estimate([ON_A_V100])[0].throughput == pytest.approx(20)
    node.profile(job, {5: 24})
    assert serving.current() is warm
    assert warm.estimate_cache.estimate([ON_A_V100])[0].throughput == pytest.approx(24)
    serving.forget()
    assert serving.current().estimate_cache.estimate([ON_A_V100])[0].throughput == pytest.approx(24)


def test_retraining_sees_no_starved_row(profiled, monkeypatch):
    profiled(HUNGRY)
    given = []

    def retrain(rows, *_, **__):
        given.extend(rows)
        return fitting.Retraining(fitting.Model(), 0.1, 0.2, 10, False)

    monkeypatch.setattr(fitting, "retrain", retrain)
    monkeypatch.setattr(retraining, "FEWEST_NEW_ROWS", 1)
    dispatch.perform(registry.RETRAIN)
    assert [row.setting.cpus for row in given] == [6, 8]


def test_a_starved_job_is_forecast_at_each_share_and_is_no_error(node, submit, profiled):
    profiled(HUNGRY)
    job, neighbour = submit(), submit(model="other", profile=False)
    node.start_jobs()
    node.measure(job, 20, cpus=4)
    node.end(neighbour)
    node.start_jobs()
    cpus = node.assignments[job].cpus
    node.measure(job, 30, cpus=cpus)
    node.report()
    forecasts = Forecast.objects.filter(attempt__job=job)
    assert [(each.cpus, each.measured_throughput) for each in forecasts] == [(4, 20), (cpus, 30)]
    assert [each.throughput for each in forecasts] == pytest.approx([20, 30])
    assert forecasts[0].low < 19 < 21 < forecasts[0].high
    assert forecasts[0].initial_throughput is None
    assert forecasts[0].power_w < forecasts[1].power_w


def test_an_estimate_is_for_the_share_that_the_job_would_get(api, profiled, monkeypatch):
    profiled(HUNGRY)
    answer_while_waiting(monkeypatch)

    def estimate(**fields):
        answer = api.post("/api/v1/estimate/", {"model": "train.py", "total_work": 600, **fields})
        (outlook,) = answer.json()["gpu_types"]
        speed = outlook["throughput"]
        return round(outlook["duration_s"]["expected"]), outlook["held_back"], round(speed["low"])

    # The node is free, but a later job could leave it only the four cores that it is sure of.
    assert estimate() == (20, False, 20)
    assert estimate(cpus=2) == (60, True, 9)
    assert estimate(cpus=8) == (20, False, 29)


def test_a_floor_is_not_refused_for_speeds_that_more_cores_may_beat(profiled, submit):
    profiled({4: 20, 2: 10})
    submit(min_throughput=25)


def test_the_api_and_the_page_show_the_profile(node, submit, profile_of, client, people):
    client.force_login(people.owner)
    job = submit()
    assert "has no profile" in profile_of(job)["summary"]
    node.start_jobs()
    assert "No speed has been read" in client.get(f"/jobs/{job}/").text
    node.update(job, work_done=5.0)
    node.report()
    assert "Profiling now" in client.get(f"/jobs/{job}/").text
    assert profile_of(job)["sensitive"] is None

    node.profile(job, HUNGRY, unit="<b>")
    shown = profile_of(job)
    assert (shown["sensitive"], shown["demand_cpus"], shown["by_memory"]) == (True, 6, [])
    assert {point["cpus"]: point["throughput"] for point in shown["measured"]} == HUNGRY
    assert {"cpus": 3, "throughput": 15} in shown["by_cores"]
    page = client.get(f"/jobs/{job}/")
    assert "Sensitive to cores: it reached its best speed with 6 cores" in page.text
    (figure,) = figures_in(page)
    traces = {trace["name"]: trace["x"] for trace in figure["data"]}
    assert list(traces) == ["Modelled", "Its share: 4", "Demand: 6", "Measured on v100"]
    assert traces["Measured on v100"] == sorted(HUNGRY)
    assert "<b>" not in str(figure)


def test_a_frugal_workload_is_said_to_be(profiled, profile_of):
    shown = profile_of(profiled({4: 10, 2: 10.1, 1: 9.9}))
    assert (shown["sensitive"], shown["demand_cpus"]) == (False, 1)
    assert shown["summary"].startswith("Not sensitive")


def test_speed_against_memory_is_modelled_from_the_data_set(submit, profile_of, client, people):
    node = ScriptedNode("node-a", ["v100"], storage_mb_s=100.0, profiles=True)
    job = submit(dataset_gb=40)
    node.start_jobs()
    node.update(job, peak_memory_gb=5.0)
    node.profile(job, {8: 20, 4: 20}, memory_gb=64.0, storage_mb_s=100.0, read_mb_s=400.0)
    shown = profile_of(job)
    least, *_, most = shown["by_memory"]
    assert (least["throughput"], most["throughput"]) == pytest.approx((5, 20))
    assert least["memory_gb"] < shown["demand_memory_gb"] < 46
    client.force_login(people.owner)
    assert len(figures_in(client.get(f"/jobs/{job}/"))) == 2


def test_a_profile_stays_within_its_project(profiled, submit, profile_of, api_as, people):
    job = profiled(HUNGRY)
    outsider = api_as(people.outsider)
    assert outsider.get(f"/api/v1/jobs/{job}/profile/").status_code == 404
    theirs = outsider.post("/api/v1/jobs/", {"command": ["python", "train.py"]}).json()["id"]
    assert profile_of(theirs, outsider)["measured"] == []

    later = submit()
    assert profile_of(later, api_as(people.teammate))["sensitive"]
    people.owner.projects.clear()
    assert (profile_of(later)["sensitive"], profile_of(job)["sensitive"]) == (None, True)
