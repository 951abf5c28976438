"""Every count that is a link leads to that many jobs, GPUs, nodes or people."""

import re
from html import unescape
from urllib.parse import urljoin, urlsplit

import pytest

from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs.models import Job
from gogh_web.ui.admin import projects
from gogh_web.ui.nodes import views as nodes
from tests.support.scripted_node import ScriptedNode

# A link, and the count of tasks that may follow it.
LINK = re.compile(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>(?: <span[^>]*>(\d+) [^<]*tasks?<)?', re.S)
COUNT = re.compile(r"^(?:All )?(\d+) (?!minute|hour|day)[a-z]|^(?!Job|Task)[A-Z][A-Za-z ]+ (\d+)$")
PAGES = (
    *(
        "/",
        "/jobs/",
        "/jobs/?state=held",
        "/jobs/?state=live",
        "/jobs/?q={array}",
        "/jobs/{array}/",
    ),
    *("/jobs/?array={array}", "/placements/", "/placements/?state=limited", "/nodes/"),
    *("/placements/?user=owner", "/nodes/?node=node-a", "/nodes/partitions/", "/catalog/"),
    *("/energy/", "/predictions/", "/shares/", "/users/", "/users/{owner}/", "/projects/"),
    *("/tokens/", "/rounds/", "/policy/", "/account/", "/planner/"),
)


def listed(page):
    path, context = page.request["PATH_INFO"], page.context
    if path == "/jobs/":
        return sum(row.task_count or 1 for row in context["rows"])
    if path == "/placements/":
        return context["gpu_count"] or context["nodes_without_gpus"]
    if path == "/projects/":
        return page.text.count("/remove/")
    assert path == "/nodes/", f"say here how {path} lists its rows"
    return len(context["page"])


@pytest.fixture
def array(people, api, api_as, submit, monkeypatch):
    """The site has jobs, tasks, GPUs and nodes in several states, and more than fit a page."""
    monkeypatch.setattr(nodes, "MOST_SHOWN_WHOLE", 1)
    monkeypatch.setattr(projects, "MEMBERS_SHOWN", 1)
    node = ScriptedNode("node-a", ["v100"] * 3)
    ScriptedNode("node-b", ["k80"])
    ScriptedNode("node-c", [])
    submit(gpu_types=["v100"])
    node.start_jobs()
    Gpu.objects.filter(index__in=[1, 2]).update(problem="too hot")
    Gpu.objects.filter(index=1).update(power_limit_w=100, default_power_limit_w=250)
    Node.objects.filter(name="node-b").update(drained="fans")
    submit(array="0-2", held=True)
    mixed = submit(array="0-7")
    api.post("/api/v1/jobs/hold/", {"ids": [mixed + 1, mixed + 2]})
    Job.objects.filter(pk=mixed + 3).update(state="failed")
    for user in (people.owner, people.owner, people.teammate, people.outsider):
        api_as(user).post("/api/v1/jobs/", {"command": ["true"], "name": "owner", "held": True})
    return mixed


@pytest.mark.parametrize("viewer", ["owner", "admin"])
def test_every_count_leads_to_that_many(client, people, array, viewer):
    client.force_login(getattr(people, viewer))
    counts = set()
    for address in PAGES:
        page = client.get(address := address.format(array=array, owner=people.owner.pk))
        assert page.status_code == 200 or (page.status_code, viewer) == (403, "owner")
        for href, inner, tasks in LINK.findall(page.text):
            found = COUNT.search(re.sub("<[^>]*>", "", inner).strip())
            if count := tasks or (found and (found[1] or found[2])):
                counts.add((urljoin(urlsplit(address).path, unescape(href)), int(count)))
    assert len(counts) >= 30
    assert {(address, listed(client.get(address))) for address, _ in counts} == counts


def test_the_overview_counts_held_jobs_as_held(client, people, array):
    client.force_login(people.owner)
    page = client.get("/")
    assert page.context["own_counts"] == {"running": 1, "queued": 5, "held": 7}
    assert page.context["waiting"].seen == {"queued": 5, "held": 8}
