"""The pages with jobs and nodes that have no GPU."""

import csv
from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_web.cluster.models import Node
from gogh_web.cluster.node_sets import Partition
from gogh_web.jobs.models import Job
from gogh_web.planning import history
from gogh_web.ui.placements.timeline import BAR_THICKNESS
from tests.support.scripted_node import ScriptedNode


@pytest.fixture(autouse=True)
def logged_in(client, people):
    client.force_login(people.owner)


@pytest.fixture
def plain():
    return ScriptedNode("plain", [])


def test_no_page_gives_such_a_job_an_energy_or_a_gpu(client, people, node, plain, submit):
    ended, running = submit(gpus=0, name="prepare"), submit(gpus=0, name="report")
    waiting = submit(gpus=0, held=True)
    plain.start_jobs()
    plain.measure(running, 5.0, power_w=None)
    plain.end(ended)
    for job in (ended, running):
        page = client.get(f"/jobs/{job}/").text
        assert "<dd>not metered</dd>" in page
        assert not any(words in page for words in ("its GPU.", "Its GPUs", "GPU memory", " 0 W"))
    assert "<dt>GPUs</dt><dd>none" in client.get(f"/jobs/{waiting}/").text
    listing = client.get("/jobs/").text
    assert (listing.count(">no GPU<"), listing.count("not metered")) == (3, 2)
    rows = csv.DictReader(client.get("/jobs/export.csv").getvalue().decode().splitlines())
    assert {(row["energy_kwh"], row["energy_origin"]) for row in rows} == {("", "")}
    assert not history.attempts(1, timezone.now()).exists()
    client.force_login(people.admin)
    for path in ("/", "/energy/", "/energy/report/", "/predictions/", "/rounds/", "/shares/"):
        assert client.get(path).status_code == 200


def test_nodes_show_their_jobs_and_the_timeline_stacks_them(client, people, node, plain, submit):
    jobs = [submit(gpus=0, nodelist="plain", name=f"step{n}") for n in range(3)]
    beside = submit(gpus=0, nodelist="node-a", name="beside")
    assert (plain.start_jobs(), node.obey()) == (jobs, [beside])
    page = client.get("/placements/")
    assert [len(entry.shares) for entry in page.context["nodes"]] == [0, 3]
    assert "1 GPU on 1 node" in page.text
    figure = page.context["timeline"].figure
    assert figure["layout"]["yaxis"]["ticktext"] == ["node-a:0", "node-a", "plain"]
    assert sorted(figure["data"][0]["width"]) == [BAR_THICKNESS / 3] * 3 + [BAR_THICKNESS]
    assert "1 node with no GPU" in client.get("/placements/?view=map").text
    (only,) = client.get("/placements/?view=map&type=no+GPU").context["nodes"]
    assert only.node.name == "plain"
    assert [entry.jobs for entry in client.get("/nodes/").context["entries"]] == [1, 3]

    client.force_login(people.outsider)
    assert "step0" not in client.get("/placements/").text + client.get("/nodes/").text
    plain.fall_silent()
    client.force_login(people.admin)
    assert "Declare it down" in client.get("/nodes/").text


def test_an_empty_gpus_field_leaves_the_default_to_the_partition(client, node, plain):
    Partition.objects.create(name="batch", nodes=["plain"])
    assert client.get("/jobs/new/").context["form"]["gpus"].value() is None
    for typed in ({"partition": "batch"}, {"gpus": "0"}, {}):
        client.post("/jobs/new/", {"command": "true", **typed})
    assert [job.gpus for job in Job.objects.order_by("pk")] == [0, 0, 1]
    panel = client.post("/jobs/new/estimate/", {"command": "true", "partition": "batch"}).text
    assert "This job has no GPU" in panel


def test_the_requeue_button_runs_an_ended_job_again(client, plain, submit, show):
    job = submit(gpus=0)
    assert "Requeue</button>" not in client.get(f"/jobs/{job}/").text
    plain.start_jobs()
    plain.end(job, exit_code=1)
    assert "Requeue</button>" in client.get(f"/jobs/{job}/").text
    page = client.post(f"/jobs/{job}/requeue/", follow=True)
    assert (show(job)["state"], "already ended" in page.text) == ("queued", False)


def test_a_resting_node_says_so_everywhere_and_can_be_resumed(client, people, plain, api, submit):
    Node.objects.update(resting_until=timezone.now() + timedelta(minutes=5))
    job = submit(gpus=0)
    assert plain.start_jobs() == []
    client.force_login(people.admin)
    for page in (client.get("/"), client.get("/nodes/"), api.get("/api/v1/nodes/plain/")):
        assert "keep failing to launch" in page.text
    assert "Resume plain" in client.get("/nodes/").text
    client.post("/nodes/", {"action": "resume", "node": "plain"})
    assert plain.start_jobs() == [job]
