"""Speeds that are read from counters or withdrawn, and jobs that leave their GPUs unused."""

import re
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils.html import strip_tags

from gogh_client.cli import figures, job_details
from gogh_common.protocol import Outcome, SpeedSource, Throttle
from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry, Forecast
from gogh_web.jobs.models import Attempt, Job
from scheduler.allocation.model.plan import Stop
from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source, Workload
from tests.estimation import made_up
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.catalog.test_learning import estimate, run_once  # noqa: F401
from tests.web.planning import carry_out, limit, snapshot, start


@pytest.fixture
def node():
    return ScriptedNode("node-a", ["v100", "v100"], limits=True)


@pytest.fixture
def running(node, submit):
    def started(limit_w=None, gpus=(0,), **fields):
        job = submit(gpus=len(gpus), **fields)
        carry_out(start(job, node, gpus=gpus, limit_w=limit_w))
        node.obey()
        return job

    return started


@pytest.fixture
def text_of(client, people):
    client.force_login(people.owner)

    def text(path, element_id=None):
        page = client.get(path).content.decode()
        if element_id:
            page = re.search(rf'<tr id="{element_id}">.*?</tr>', page, re.DOTALL).group()
        return " ".join(strip_tags(page).split())

    return text


def rows():
    return [(row.throughput, row.unit, row.source) for row in store.load().values()]


def test_traffic_enters_the_catalog_and_is_never_called_measured(node, running, show, text_of):
    job = running(gpus=(0, 1))
    assert show(job)["speed_source"] is None
    node.count(job, 800, sm_clock_mhz=1400)
    assert rows() == [(800, TRAFFIC_UNIT, Source.COUNTERS)]
    assert snapshot().running[0].from_counters
    shown = show(job)
    assert (shown["speed_source"], shown["unit"]) == ("counters", figures.TRAFFIC_UNIT)
    lines = "\n".join(job_details.describe(shown, None, None, ""))
    assert "800 GB moved/s, read from counters" in lines
    assert "Measured" not in lines
    assert figures.job_speed(shown) == "800 GB moved/s (read from counters)"
    page = text_of(f"/jobs/{job}/")
    assert "Speed, read from counters 800 GB moved/s" in page
    assert "Speeds are measured" not in page


def test_a_printing_jobs_row_has_the_traffic_of_all_its_gpus(node, running):
    job = running(gpus=(0, 1))
    node.measure(job, 10, traffic_gb_s=300, sm_clock_mhz=1400)
    node.report()
    (row,) = store.load().values()
    assert (row.source, row.traffic_gb_s, row.sm_clock_mhz) == (Source.MEASURED, 600, 1400)
    assert snapshot().running[0].clock_share is None


def test_traffic_times_the_next_run_but_is_no_progress(node, running, show, text_of, estimate):  # noqa: F811
    job = running(total_work=1000)
    node.update(job, work_done=300, work_total=300)  # a loop that prepared its data
    node.report()
    node.update(job, work_done=None, work_total=None, moved_gb=24_000)
    node.count(job, 400)
    assert (show(job)["work_done"], snapshot().running[0].remaining_work) == (None, 1000)
    assert "Progress unknown" in text_of(f"/jobs/{job}/")
    node.end(job)
    assert show(job)["work_done"] is None
    assert "Progress unknown" in text_of(f"/jobs/{job}/")
    at_full_speed = estimate(min_speed_share=1)["v100"]
    assert at_full_speed["duration_s"]["expected"] == pytest.approx(60, rel=0.01)


def test_a_move_saves_no_traffic_as_work(node, running):
    job = running(checkpointable=True, directory="/work", total_work=1000)
    Job.objects.update(saved_work=200)
    node.update(job, moved_gb=24_000)
    node.count(job, 400)
    carry_out(Stop(job, "Its turn is over."))
    node.end(job, Outcome.EXITED)
    assert Job.objects.get().saved_work == 200


def test_counters_leave_the_sites_rows_in_steps_alone_and_the_job_gets_their_limit(node, submit):
    sweep = {None: (10, 300), 200: (9.8, 200), 120: (4, 120)}
    store.add(
        [
            Observation(
                Setting(Workload("net"), "v100", power_limit_w=limit_w),
                throughput,
                power_w=power_w,
                source=Source.IMPORTED,
            )
            for limit_w, (throughput, power_w) in sweep.items()
        ]
    )
    job = submit(model="net")
    carry_out(start(job, node))
    node.obey()
    node.count(job, 400, power_w=300)
    node.count(job, 200, probe=True, cpus=1)
    allocate()
    node.obey()
    assert {unit for _, unit, _ in rows()} == {"steps"}
    assert 120 < node.assignments[job].power_limit_w < 300


def test_counters_leave_the_projects_own_steps_alone(node, submit, running):
    run_once(node, submit, 10)
    node.count(running(), 400)
    assert rows() == [(10, "steps", Source.MEASURED)]


def test_the_clock_is_set_against_its_own_then_its_workloads_then_the_cards(node, running):
    def share_after(job, clock_mhz, limit_w):
        carry_out(limit(job, limit_w))
        node.count(job, 400, sm_clock_mhz=clock_mhz, power_limit_w=limit_w)
        return snapshot().running[0].clock_share

    node.update_gpu(0, max_sm_clock_mhz=1500)
    first = running(limit_w=250)
    assert share_after(first, 900, 150) == pytest.approx(900 / 1500)
    assert share_after(first, 1200, None) == 1
    assert share_after(first, 900, 150) == pytest.approx(900 / 1200)
    node.end(first)
    second = running(limit_w=250)
    assert share_after(second, 600, 150) == pytest.approx(600 / 1200)
    assert share_after(second, None, 200) is None


def test_output_withdraws_the_counters_once(node, running, show, story):
    job = running()
    Forecast.objects.update(unit=TRAFFIC_UNIT)
    node.count(job, 400)
    node.count(job, 200, probe=True, cpus=1)
    node.update(job, withdrawn_series=[-1], unit="steps", speed_source=SpeedSource.OUTPUT, series=0)
    node.report()
    assert (rows(), show(job)["measured_throughput"]) == ([], None)
    assert (snapshot().running[0].throughput, Forecast.objects.count()) == (None, 0)
    node.measure(job, 9)
    node.report()
    node.report()
    assert rows() == [(9, "steps", Source.MEASURED)]
    assert (show(job)["measured_throughput"], show(job)["speed_source"]) == (9, "output")
    assert sum("read from counters was withdrawn" in event for event in story(job)) == 1


def test_a_withdrawn_count_leaves_no_trace_and_the_others_stay(node, submit, running, show, story):
    run_once(node, submit, 9.5, model="net")
    job = running(model="net")
    node.measure(job, 24.8, power_w=90, series=0)
    node.update(job, work_done=50, work_total=50)
    node.report()
    node.measure(job, 24.8, series=0)  # which arrives only with its withdrawal
    node.update(job, withdrawn_series=[0], work_done=None, work_total=None)
    node.report()
    forecast = Forecast.objects.get(attempt__job=job)
    assert (forecast.measured_at, forecast.measured_throughput) == (None, None)
    assert (show(job)["work_done"], show(job)["measured_throughput"]) == (None, None)

    node.measure(job, 9.4, series=1)
    node.measure(job, 30, series=2)
    node.report()
    node.update(job, withdrawn_series=[0, 2])
    node.end(job)
    assert [throughput for throughput, _, _ in rows()] == [9.5, 9.4]
    assert show(job)["measured_throughput"] == pytest.approx(9.4)
    assert sum("withdrawn" in event for event in story(job)) == 2


def test_a_mean_from_before_an_upgrade_is_carried_on(node, running, show):
    job = running()
    Attempt.objects.update(measured_throughput=8, measured_s=30)
    node.measure(job, 12)
    node.report()
    assert show(job)["measured_throughput"] == pytest.approx(9)


def test_an_ended_script_shows_the_speed_of_its_longest_program(node, running, show):
    job = running()
    for throughput, series in ((5, 0), (5, 0), (40, 1)):
        node.measure(job, throughput, series=series)
    node.report()
    assert show(job)["measured_throughput"] == 40
    node.end(job)
    assert show(job)["measured_throughput"] == 5


def test_a_job_that_never_uses_its_gpu_teaches_nothing_and_its_owner_is_told(
    node, running, show, story, text_of
):
    job = running()
    node.update(job, used_gpu=False)
    node.report()
    assert show(job)["warnings"] == []  # It may be setting up.
    node.measure(job, 3)
    node.measure(job, 2, probe=True, cpus=1)
    node.report()
    assert "has not used its GPU so far" in show(job)["warnings"][0]
    node.end(job)
    assert (rows(), Forecast.objects.get().measured_at) == ([], None)
    assert sum("used its GPU" in event for event in story(job)) == 1
    assert "It never used its GPU" in show(job)["warnings"][0]
    assert "It never used its GPU" in text_of(f"/jobs/{job}/")


def test_a_long_set_up_is_told_of_and_teaches_nothing_but_the_training_does(
    node, running, show, story
):
    job = running()
    node.update(job, used_gpu=False)
    Attempt.objects.update(started_at=F("started_at") - timedelta(minutes=6))
    node.report()
    assert show(job)["warnings"]
    node.measure(job, 235, utilization_percent=0)
    node.measure(job, 5, utilization_percent=90, series=1)
    node.update(job, used_gpu=True)
    node.end(job)
    assert (rows(), show(job)["warnings"]) == ([(5, "steps", Source.MEASURED)], [])
    assert "It has begun to use its GPU." in story(job)


def test_the_predictions_page_shows_each_types_counter_and_whether_it_is_in_use(text_of):
    assert "No job has given a reading" in text_of("/predictions/")
    k80_bias = {f"net{number}": 2.8 if number % 2 else 0.35 for number in range(12)}
    store.add(
        [
            Observation(Setting(Workload(model), gpu_type), 10, traffic_gb_s=300 * bias)
            for model in k80_bias
            for gpu_type, bias in (("v100", 1), ("p100", 1.02), ("k80", k80_bias[model]))
        ]
    )
    good, bad = (text_of("/predictions/", f"counter-{name}") for name in ("v100", "k80"))
    assert ("in use" in good, "turned off" in bad) == (True, True)
    errors = [float(re.search(r"([\d.]+)% over 12 workloads", row)[1]) for row in (good, bad)]
    assert errors[0] < 15 < 50 < errors[1]


def test_the_page_shows_a_projects_own_check_to_its_members_alone(text_of, people):
    ours, theirs = (user.projects.get().name for user in (people.owner, people.outsider))
    store.add(made_up.nonsense(theirs))
    assert "No job has given a reading" in text_of("/predictions/")
    store.add(made_up.nonsense(ours))
    assert f"in {ours} turned off" in text_of("/predictions/", "counter-v100")


def test_forecasts_against_counters_are_kept_apart_from_measured_ones(node, running, text_of):
    job = running()
    Forecast.objects.update(unit=TRAFFIC_UNIT, throughput=440)
    node.count(job, 400)
    assert CatalogEntry.objects.count() == 1
    assert "No forecast has been measured" in text_of("/predictions/")
    assert "10% median of 1" in text_of("/predictions/", "counter-v100")


def test_a_cards_clocks_and_throttle_reasons_reach_the_api_and_the_nodes_page(node, api, text_of):
    reasons = [Throttle.POWER_LIMIT, Throttle.TEMPERATURE]
    node.update_gpu(0, sm_clock_mhz=900, max_sm_clock_mhz=1530, throttle_reasons=reasons)
    node.report()
    hot, other = api.get("/api/v1/nodes/").json()["results"][0]["gpus"]
    assert (hot["sm_clock_mhz"], hot["throttle_reasons"]) == (900, ["power_limit", "temperature"])
    assert (other["sm_clock_mhz"], other["throttle_reasons"]) == (None, [])
    page = text_of("/nodes/")
    assert "SM 900 of 1,530 MHz, traffic unknown Throttled by power limit, temperature" in page
