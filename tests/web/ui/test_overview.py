"""What the front page says of health, power, the queue and savings."""

import html
from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_web.allocation import policy
from gogh_web.cluster.models import Gpu, Node
from gogh_web.energy import ledger, rollup
from gogh_web.energy.models import PowerSample
from gogh_web.energy.reports import quarter_floor
from gogh_web.jobs.models import Job
from gogh_web.tasks.models import TaskState
from gogh_web.ui.overview import last_day, waiting
from tests.support.scripted_node import ScriptedNode
from tests.web.bookings import claim


@pytest.fixture(autouse=True)
def logged_in(client, people):
    client.force_login(people.owner)


def findings(client):
    return [(each.is_problem, each.summary) for each in client.get("/").context["findings"]]


def test_faults_need_attention_and_drains_are_only_mentioned(client):
    ScriptedNode("node-a", ["v100"] * 3)
    for name in ("node-b", "node-c", "node-d"):
        ScriptedNode(name, ["k80"])
    Node.objects.filter(name="node-b").update(drained="new fans")
    Node.objects.get(name="node-d").revoke_token()
    Gpu.objects.filter(node__name="node-a", index=0).update(drained="on loan")
    chosen = [(False, "1 node is drained"), (False, "1 GPU is drained")]
    assert findings(client) == chosen
    assert "Healthy" in client.get("/").text

    Node.objects.filter(name="node-c").update(last_seen_at=timezone.now() - timedelta(hours=1))
    Gpu.objects.filter(node__name="node-a", index=1).update(problem="too hot")
    Gpu.objects.filter(node__name="node-a", index=2).update(present=False)
    faults = [(True, "1 node is silent"), (True, "2 GPUs are out of service")]
    assert findings(client) == faults + chosen
    page = client.get("/").text
    assert "Needs attention" in page and "node-a:1 (too hot)" in page


def test_a_card_that_was_replaced_is_not_missed(client, node):
    node.update_gpu(0, uuid="GPU-replacement")
    node.report()
    assert Gpu.objects.filter(present=False).count() == 1
    assert findings(client) == []


def test_stalled_work_and_a_broken_cap_need_attention(client, node):
    node.update_gpu(0, power_w=240.0)
    node.report()
    policy.change({"power_cap_w": 200})
    long_ago = timezone.now() - timedelta(hours=1)
    TaskState.objects.update_or_create(name="allocate", defaults={"done_at": long_ago})
    assert findings(client) == [
        (True, "Background tasks have stalled"),
        (True, "The GPUs are over the power cap"),
    ]


def test_the_queue_is_counted_whole_but_explained_only_to_those_who_may_see(
    client, people, node, submit, monkeypatch
):
    monkeypatch.setattr(waiting, "MOST_JOBS", 1)
    held, oldest, _ = submit(held=True), submit(), submit()
    Job.objects.exclude(pk=held).update(reason="A private reason.")
    queue = client.get("/").context["waiting"]
    assert (queue.count, queue.held, queue.more) == (3, 1, 2)
    assert [job.pk for job, _ in queue.jobs] == [oldest]  # a forgotten hold hides no queued job
    assert queue.oldest_at == Job.objects.get(pk=oldest).submitted_at
    assert queue.reasons == [("A private reason.", 2)]

    client.force_login(people.outsider)
    page = client.get("/").text
    assert "Other projects have 3 jobs waiting" in page and "private" not in page


def test_your_jobs_are_your_own_and_the_running_come_first(client, people, node, submit):
    running = submit()
    node.start_jobs()
    queued = submit()
    assert [job.pk for job, _ in client.get("/").context["own_jobs"]] == [running, queued]
    client.force_login(people.teammate)
    assert "You have no jobs yet" in client.get("/").text


@pytest.mark.parametrize(
    ("factor", "words"),
    [
        (None, ["No job has been compared"]),
        (1.25, ["Saved in 30 days, estimated", "250 Wh", "20% less than default placement"]),
        (1.25, ["Probably 150 to 550 Wh less"]),
        (0.8, ["Probably 300 Wh more to 100 Wh less"]),
        (0.8, ["Extra energy in 30 days, estimated", "200 Wh", "25% more than default placement"]),
    ],
)
def test_a_saving_is_an_estimate_and_a_loss_is_called_one(
    client, node, submit, monkeypatch, factor, words
):
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)
    job = submit()
    node.start_jobs()
    if factor:
        claim(job, factor, factor - 0.1, factor + 0.3)
    node.draw(0, jobs_mj={job: 3_600_000_000})
    node.report()
    rollup.roll_up()
    page = client.get("/")
    assert [each for each in words if each not in html.unescape(page.text)] == []
    assert [(name, energy_j) for name, _, energy_j in page.context["types"]] == [("v100", 3.6e6)]


def test_power_is_by_type_and_unmetered_time_has_no_step():
    now = quarter_floor(timezone.now())
    for hours_ago, gpu_type, power_w in [
        (30, "t4", 9),
        (5, "t4", 60),
        (5, "k80", 90),
        (2, "t4", 70),
    ]:
        start_s = int(now.timestamp()) - 3600 * hours_ago
        PowerSample.objects.create(
            length_s=900,
            start_s=start_s,
            gpu_type=gpu_type,
            first_ms=1000 * start_s,
            last_ms=1000 * (start_s + 900),
            jobs_mj=900_000 * (power_w - 5),
            idle_mj=900_000 * 5,
            foreign_mj=0,
            metered_ms=900_000,
        )
    steps = last_day.power_steps(now)
    assert [step.power_w for step in steps] == [{"t4": 60, "k80": 90}, {"t4": 70}]
    assert [step.last_ms - step.first_ms for step in steps] == [900_000, 900_000]
