"""The placements page's filters, its compact map and the timeline that goes with that."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Attempt
from gogh_web.ui.placements import occupancy
from gogh_web.ui.placements import views as placements
from tests.support.scripted_node import ScriptedNode

MARKUP = '"><script>alert(1)</script>'


@pytest.fixture
def cluster(client, people, submit):
    """The owner's job is on node-1:0, and node-10:1 has a fault."""
    first = ScriptedNode("node-1", ["v100", "k80"])
    ScriptedNode("node-10", ["k80", "k80"])
    submit(name=MARKUP, gpu_types=["v100"])
    first.start_jobs()
    Gpu.objects.filter(node__name="node-10", index=1).update(problem="too hot")
    client.force_login(people.owner)
    return first


def squares(client, **query):
    page = client.get("/placements/", {"view": "map", **query}).text
    return {name: look for look, name in re.findall(r'"option" class="(.*?)".*?label="(\S+)', page)}


def test_many_gpus_are_a_map_until_a_filter_leaves_few(client, cluster, monkeypatch):
    monkeypatch.setattr(placements, "MOST_CARDS", 3)
    assert 'role="listbox"' in client.get("/placements/").text
    for query, cards in [({"node": "node-1"}, 2), ({"view": "cards"}, 4)]:
        assert client.get("/placements/", query).text.count('<li id="gpu-') == cards


def test_filters_combine_and_an_exact_name_means_one_node(client, cluster):
    every = {
        "node-1:0": "busy",
        "node-1:1": "free",
        "node-10:0": "free",
        "node-10:1": "unavailable",
    }
    assert squares(client) == squares(client, node="NODE", state="\0?", colour="?") == every
    assert list(squares(client, node="node-1")) == ["node-1:0", "node-1:1"]
    assert list(squares(client, type="k80", state="free")) == ["node-1:1", "node-10:0"]
    assert list(squares(client, user="owner")) == ["node-1:0"]
    assert "No GPU matches" in client.get("/placements/", {"type": MARKUP}).text


def test_the_map_keeps_names_as_text_and_from_outsiders(client, people, cluster):
    page = client.get("/placements/", {"view": "map"}).text
    assert "&quot;&gt;&lt;script&gt;alert(1)" in page and "<script>alert" not in page
    client.force_login(people.outsider)
    assert not re.search("alert|owner", client.get("/placements/", {"view": "map"}).text)
    assert squares(client, user="owner") == {}


def test_shades_follow_the_readings_and_none_is_not_zero(client, cluster):
    cluster.update_gpu(0, power_w=400.0, memory_used_gb=8.0)
    cluster.update_gpu(1, power_w=0.0)
    cluster.report()
    assert list(squares(client, colour="watts").values())[:3] == ["shade-4", "shade-0", "unknown"]
    assert list(squares(client, colour="memory").values())[:2] == ["shade-2", "unknown"]


def test_held_gpus_are_counted_at_each_moment(node, submit):
    step = timedelta(minutes=1)
    since = timezone.now() - occupancy.STEPS * step
    for start, end in [(-9, -1), (-5, 1.5), (0.5, 3.5), (4.2, 4.8), (58.5, None)]:
        job = submit()
        node.start_jobs()
        if end:
            node.end(job)
        times = {"placed_at": since + start * step, "ended_at": end and since + end * step}
        Attempt.objects.filter(job=job).update(**times)
    assert occupancy.held_at_steps(None, since, step) == {"v100": [1, 2, 1, 1, *[0] * 55, 1, 1]}


def test_a_user_whose_jobs_have_ended_is_offered_and_found(client, people, api_as, cluster):
    cluster.end(Attempt.objects.get().job_id)
    api_as(people.teammate).post("/api/v1/jobs/", {"command": ["true"], "gpu_types": ["v100"]})
    cluster.start_jobs()
    assert client.get("/placements/").context["choices"]["users"] == ["owner", "teammate"]
    page = client.get("/placements/", {"user": "owner"})
    assert page.context["gpu_count"] == 1
    assert [len(trace["x"]) for trace in page.context["timeline"].figure["data"]] == [1]

    Attempt.objects.exclude(ended_at=None).update(ended_at=timezone.now() - timedelta(hours=2))
    assert "used in the last 1 hour" in client.get("/placements/", {"user": "owner"}).text
    assert list(squares(client, user="owner", period="24h")) == ["node-1:0"]
