"""A site with something of everything, whose private words all begin with "hush". No agent runs."""

import re
from types import SimpleNamespace

import pytest
from django.test import Client

from gogh_common import wire
from gogh_common.directory_snapshots import Entry
from gogh_web.accounts.models import ApiToken, Project, User
from gogh_web.catalog import store
from gogh_web.catalog.models import CatalogEntry, Forecast
from gogh_web.cluster.node_sets import Partition
from gogh_web.energy import ledger
from gogh_web.jobs.directory_snapshots import storing
from gogh_web.operations import user_admin
from gogh_web.planning.inputs import Inputs, Options, TextFile
from gogh_web.planning.models import Plan
from scheduler.catalog import Observation, Setting, Workload
from tests.support.quotes import answer_while_waiting
from tests.support.scripted_node import ScriptedNode

FOR_THE_OWNER = "hush-environment"


@pytest.fixture(name="world")
def private_site(people, node, submit, api_as, settings, monkeypatch):
    answer_while_waiting(monkeypatch)
    monkeypatch.setattr(ledger, "BOOKING_INTERVAL_S", 0)
    settings.SHARING = "site"
    User.objects.filter(pk=people.owner.pk).update(username="hush-owner")
    Project.objects.filter(name="vision").update(name="hush-project")
    user_admin.map_user(None, people.owner, "hush-unix")
    node.row.allowed_users.add(people.owner)
    ours, theirs = Workload("hush-model", scope="hush-project"), Workload("other", scope="speech")
    for one, other in ((ours, theirs), (theirs, ours)):
        alone, together = Setting(one, "v100"), Setting(one, "v100", partner=other)
        store.add([Observation(alone, 10, power_w=90), Observation(together, 9.5, power_w=120)])

    def submit_theirs(**fields):
        body = {"command": ["x"], "model": "other", **fields}
        return api_as(people.outsider).post("/api/v1/jobs/", body).json()["id"]

    private = {"name": "hush-name", "model": "hush-model", "directory": "/hush-directory"}
    private["environment"] = {"KEY": FOR_THE_OWNER}
    running = submit(["hush-command"], may_share=True, **private)
    node.start_jobs()
    partner = submit_theirs(may_share=True)
    assert node.start_jobs() == [running, partner]
    node.write(running, b"hush-log\n")
    node.measure(running, 9.0, partner=partner)
    node.measure(partner, 9.0, partner=running)
    Forecast.objects.update(before_start=True)  # which the Predictions page shows first
    node.draw(0, jobs_mj={running: 5_000_000, partner: 4_000_000})
    node.report()
    script = {"script": "#!/bin/sh\nhush-script\n", "script_path": "job.sh"}
    places = {
        "running": running,
        "theirs": partner,
        "waiting": submit(["sh", "job.sh"], array="0-1", held=True, **script, **private),
        "service": submit(["hush-command"], service=True, **private),
        "theirs_waiting": submit_theirs(may_share=False),
        "token": ApiToken.issue(people.owner, "hush-token")[0].pk,
        "plan": Plan.of(Inputs(Options(1000), TextFile("prices", "")), name="hush-plan").pk,
        "snapshot": storing.begin(people.owner, [Entry("hush-file")])[0].digest,
        "owner": "hush-owner",
        "owner_id": people.owner.pk,
        "project": "hush-project",
        "node_id": node.row.pk,
        "row": CatalogEntry.objects.filter(workload__model="hush-model").earliest("pk").pk,
        "project_id": people.owner.default_project_id,
    }
    node.start_jobs()
    idle = ScriptedNode("node-b", ["k80"])
    Partition.objects.create(name="private", nodes=["node-b"], projects=["hush-project"])
    report = wire.encode(idle.message())
    return SimpleNamespace(places=places, report=report, callers=callers(people, idle))


def callers(people, node):
    """By role, the headers for the API and those for pages."""
    bearer = {"Authorization": f"Bearer {node.token}"}
    found = {"anonymous": ({}, {}), "node": (bearer, bearer)}
    for role, user in vars(people).items():
        browser = Client()
        browser.force_login(user)
        found[role] = (
            {"Authorization": f"Bearer {ApiToken.issue(user, 'test')[1]}"},
            {"Cookie": f"sessionid={browser.session.session_key}"},
        )
    return found


def filled(world, text):
    return re.sub(r"\{(\w+)\}", lambda name: str(world.places[name[1]]), text)
