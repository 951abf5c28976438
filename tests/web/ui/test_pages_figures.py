"""The numbers behind the placements, energy and predictions pages."""

from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from gogh_web.catalog.models import Forecast
from gogh_web.cluster.models import Gpu, Node
from gogh_web.energy import series
from gogh_web.energy.models import EnergyInterval
from gogh_web.jobs.models import Attempt, GpuClaim
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.placements import timeline
from gogh_web.ui.placements import views as placements
from gogh_web.ui.templatetags import quantities
from tests.support.scripted_node import ScriptedNode

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture(autouse=True)
def logged_in(client, people):
    client.force_login(people.owner)


def interval(gpu, start, length_s, jobs_w=0, idle_w=0, unmetered_s=0):
    jobs_mj, idle_mj = 1000 * jobs_w * length_s, 1000 * idle_w * length_s
    return EnergyInterval(
        gpu=gpu,
        gpu_type=gpu.gpu_type,
        started_at=start,
        ended_at=start + timedelta(seconds=length_s),
        device_mj=jobs_mj + idle_mj,
        jobs_mj=jobs_mj,
        idle_mj=idle_mj,
        foreign_mj=0,
        unmetered_s=unmetered_s,
    )


def after(seconds):
    return NOON + timedelta(seconds=seconds)


def test_power_now_counts_only_present_readings(client):
    def power():
        headline = client.get("/").context["headline"]
        return headline.power_w, headline.gpus_read

    node = ScriptedNode("node-a", ["v100", "k80"])
    assert power() == (None, 0)
    node.update_gpu(0, power_w=123.0)
    node.report()
    assert power() == (123, 1)

    Node.objects.update(last_seen_at=timezone.now() - timedelta(hours=1))
    assert power() == (None, 0)
    assert "123 W" not in client.get("/").text
    assert "123 W" not in client.get("/placements/").text
    assert "its node is silent" in client.get("/placements/").text


def test_gpus_come_in_pages_and_a_node_with_none_is_shown_too(client, monkeypatch):
    def shown(page):
        nodes = client.get("/placements/", {"page": page}).context["nodes"]
        return {entry.node.name: [glance.gpu.index for glance in entry.gpus] for entry in nodes}

    monkeypatch.setattr(placements, "GPUS_PER_PAGE", 2)
    ScriptedNode("node-a", ["v100"] * 3)
    Node.objects.create(name="node-b").issue_token()
    assert (shown(1), shown(2)) == ({"node-a": [0, 1]}, {"node-a": [2], "node-b": []})
    assert client.get("/").context["headline"].gpus == 3


def test_a_new_gpu_type_recolours_no_other(node):
    before = Palette.load().colour("v100")
    ScriptedNode("node-b", ["a100"])
    assert Palette.load().colour("v100") == before != Palette.load().colour("a100")


def test_partners_split_their_row_and_a_crowded_timeline_is_cut(client, node, submit, monkeypatch):
    now = timezone.now()
    minutes_ago = [(50, 40), (30, 5), (25, 20), (15, 10)]
    for _ in minutes_ago:
        job = submit()
        node.start_jobs()
        node.end(job)
    for claim, (start, end) in zip(GpuClaim.objects.all(), minutes_ago, strict=True):
        Attempt.objects.filter(parts__claims=claim).update(
            placed_at=now - timedelta(minutes=start), ended_at=now - timedelta(minutes=end)
        )
    (bars,) = client.get("/placements/").context["timeline"].figure["data"]
    whole, half = timeline.BAR_THICKNESS, timeline.BAR_THICKNESS / 2
    assert bars["width"] == [whole, half, half, half]
    assert bars["offset"] == [-half, -half, 0, 0]

    monkeypatch.setattr(timeline, "MOST_BARS", 2)
    assert "only its latest part is shown" in client.get("/placements/").text


def test_a_steady_draw_is_flat_however_intervals_fall_into_steps():
    ScriptedNode("node-a", ["v100", "k80"])
    busy, idle = Gpu.objects.all()
    EnergyInterval.objects.bulk_create(
        [interval(busy, after(start), 13, jobs_w=200) for start in range(0, 598, 13)]
        + [interval(idle, after(start), 13, idle_w=30) for start in range(0, 598, 13)]
    )
    steps = series.power(NOON, after(900))
    assert len(steps) == 30
    for step in steps:
        assert (step.jobs_w, step.idle_w, step.foreign_w) == pytest.approx((200, 30, 0), rel=1e-3)
    assert [step.start for step in steps[1:]] == [step.end for step in steps[:-1]]


def test_unmetered_and_missing_time_are_gaps_and_not_zero_watts(node):
    gpu = Gpu.objects.get()
    EnergyInterval.objects.bulk_create(
        [
            interval(gpu, after(0), 10, idle_w=30),
            interval(gpu, after(10), 300, unmetered_s=300),
            interval(gpu, after(310), 300, idle_w=30),
            interval(gpu, after(800), 10, idle_w=30),
        ]
    )
    steps = series.power(NOON, after(900))
    starts, ends = {step.start for step in steps}, {step.end for step in steps}
    drawn = list(zip(sorted(starts - ends), sorted(ends - starts), strict=True))
    assert drawn == [(after(0), after(10)), (after(310), after(610)), (after(800), after(810))]


def test_a_month_is_drawn_in_a_bounded_number_of_steps(node):
    gpu = Gpu.objects.get()
    hours = range(30 * 24)
    EnergyInterval.objects.bulk_create(
        interval(gpu, after(3600 * hour), 3600, idle_w=30) for hour in hours
    )
    assert 100 < len(series.power(NOON, NOON + timedelta(days=30))) <= series.MOST_STEPS


def test_the_energy_page_sums_its_period_and_names_unmetered_time(client, node):
    gpu, now = Gpu.objects.get(), timezone.now()
    interval(gpu, now - timedelta(hours=3), 3600, idle_w=30).save()
    interval(gpu, now - timedelta(minutes=10), 300, unmetered_s=300).save()
    assert "0.03 kWh" in client.get("/energy/", {"period": "6h"}).text
    unmetered = client.get("/energy/", {"period": "15m"}).text
    assert "Unmetered GPU time: 5 min" in unmetered
    assert "0 Wh" not in unmetered


def test_forecast_errors_are_relative_to_the_measurement(client, node, submit):
    for source, expected in [("p1", 20), ("p2", 11), ("measured", 10)]:
        job = submit()
        node.start_jobs()
        node.measure(job, 10, power_w=200)
        node.end(job)
        Forecast.objects.filter(attempt__job=job).update(
            source=source,
            initial_throughput=20,
            throughput=expected,
            low=expected - 2,
            high=expected + 2,
            power_w=150,
        )
    submit()
    node.start_jobs()

    context = client.get("/predictions/").context
    overall = context["overall"]
    assert (overall.count, overall.initial.median, overall.power.mean) == (3, 1, 0.25)
    assert (overall.used.median, overall.used.mean) == pytest.approx((0.1, 1.1 / 3))
    assert overall.coverage == pytest.approx(2 / 3)
    medians = {kind: row.used.median for kind, row in context["kinds"].items()}
    assert medians == pytest.approx({"Earlier measurement": 0, "P2": 0.1, "Never measured": 1})


def test_quantities_carry_their_units_and_no_reading_is_unknown():
    assert [quantities.energy(joules) for joules in (None, 0, 5400, 7.2e6)] == [
        "unknown",
        "0 Wh",
        "1.5 Wh",
        "2 kWh",
    ]
    assert [quantities.duration(seconds) for seconds in (0.2, 61, 3605, 90_000)] == [
        "0.2 s",
        "1 min 1 s",
        "1 h",
        "1 d 1 h",
    ]
