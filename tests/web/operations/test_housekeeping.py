"""Renaming, retiring and deleting nodes, projects, users and invitations."""

import re
from datetime import timedelta

import pytest
from django.utils import timezone

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import Project, User
from gogh_web.allocation.models import Adoption
from gogh_web.catalog import serving, store
from gogh_web.cluster.models import Gpu, Node
from gogh_web.cluster.node_sets import Feature, Partition
from gogh_web.embedded import credentials
from gogh_web.energy import reports
from gogh_web.operations import invitations
from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.errors import InputError
from tests.support.scripted_node import ScriptedNode
from tests.web.bookings import KWH, attempt_of, book


@pytest.fixture
def admin(people, api_as):
    return api_as(people.admin)


@pytest.fixture
def client(client, people):
    client.force_login(people.admin)
    return client


@pytest.fixture
def billed(people, node):
    """The owner's job in vision has used 1 kWh on node-a."""
    attempt, at = attempt_of(people.owner), timezone.now() - timedelta(minutes=1)
    book(node.row.gpus.get(), at, jobs={attempt: KWH})
    type(attempt).objects.update(ended_at=at)
    type(attempt.job).objects.update(state="succeeded")


def billed_to(api, by):
    """The rows of the export, without the period, which ends now."""
    text = api.get("/api/v1/energy/csv/", {"by": by}).getvalue().decode()
    return re.sub(r"\d{4}-\d\d-\d\dT[^,]*", "", text.partition("\n")[2])


def actions():
    return list(AuditEntry.objects.order_by("pk").values_list("action", flat=True))


def test_a_retired_node_counts_nowhere_but_in_past_energy(client, admin, node, billed, run):
    ScriptedNode("kept", ["k80"])
    now = timezone.now()
    Node.objects.filter(name="node-a").update(last_seen_at=now - timedelta(hours=1), drained="sold")
    node.row.gpus.update(booked_at=now - timedelta(hours=1))
    assert reports.unreported_gpu_s(now - timedelta(days=1), now) > 3000
    energy = billed_to(admin, "node")

    retired = client.post(f"/nodes/{node.row.pk}/manage/", {"action": "retire"}, follow=True)
    assert "node-a is retired" in retired.text
    assert reports.unreported_gpu_s(now - timedelta(days=1), now) == 0
    for path in ("/", "/placements/", "/nodes/", "/tokens/?of=nodes", "/api/v1/nodes/", "/metrics"):
        assert "node-a" not in client.get(path).text, path
    assert client.get("/").context["headline"].gpus == 1
    placements = client.get("/placements/").context
    assert (placements["gpu_count"], placements["choices"]["types"]) == (1, ["k80"])
    assert "gogh_nodes_drained 0.0" in admin.get("/metrics").text
    assert (billed_to(admin, "node"), "node-a" in energy) == (energy, True)

    run("partition", "add", "old", "--nodes", "node-a")
    assert "Retired: node-a" in client.get("/nodes/partitions/").text
    assert "node-a" in client.get("/nodes/?status=retired").text
    assert admin.get("/api/v1/nodes/?retired=true").json()["results"][0]["status"] == "retired"
    assert run("node", "list", "--retired").startswith("node-a\tretired")
    assert "node-a" not in run("node", "list")


def test_a_mistaken_retirement_is_undone_with_no_visit_to_the_machine(admin, node, submit, run):
    run("node", "retire", "node-a")
    assert node.post(node.message()).status_code == 401
    assert "is retired" in admin.post("/api/v1/nodes/node-a/invite/").json()["detail"]
    with pytest.raises(InputError, match="is retired"):
        run("node", "token", "node-a")

    admin.post("/api/v1/nodes/node-a/restore/")
    node.report()
    job = submit()
    assert node.start_jobs() == [job]
    assert f"these jobs are on node-a: {job}" in admin.post("/api/v1/nodes/node-a/retire/").text
    assert actions() == ["node.retire", "node.restore"]


def test_revoking_a_retired_nodes_token_is_for_good(node, run):
    for action in ("retire", "revoke", "restore"):
        run("node", action, "node-a")
    assert node.post(node.message()).status_code == 401


def test_a_renamed_node_keeps_its_jobs_sets_and_exclusions(admin, node, submit, show, run):
    other = ScriptedNode("other", ["k80"])
    run("partition", "add", "all", "--nodes", "Node-A,other")
    run("node", "feature", "fast", "--nodes", "node-a")
    running = submit(nodelist="node-a")
    assert node.start_jobs() == [running]
    waiting = submit(exclude="node-a", held=True)

    assert admin.patch("/api/v1/nodes/node-a/", {"name": "gpu1"}).json()["partitions"] == ["all"]
    assert (Partition.objects.get().nodes, Feature.objects.get().nodes) == (
        ["gpu1", "other"],
        ["gpu1"],
    )
    assert (show(running)["nodelist"], show(waiting)["exclude"]) == ("gpu1", "gpu1")
    assert (len(node.report().assignments), other.start_jobs()) == (1, [])
    assert AuditEntry.objects.filter(subject="node-a → gpu1", actor="admin").exists()


@pytest.mark.parametrize("then", ["", "retire", "revoke"])
def test_up_finds_its_own_node_under_a_new_name(people, tmp_path, run, then):
    own, token_file = credentials.node_token_file(tmp_path)
    run("node", "rename", "local", "desk")
    if then:
        run("node", then, "desk")
    assert credentials.node_token_file(tmp_path)[0] == own == Node.objects.get()
    assert Node.with_token(token_file.read_text().strip()) == (None if then == "retire" else own)


def test_a_withdrawn_invitation_takes_away_only_a_node_that_never_joined(client, admin, node, run):
    mistyped = admin.post("/api/v1/nodes/gpu-l/invite/").json()["token"]
    second = admin.post("/api/v1/nodes/node-a/invite/", {"replace": True}).json()["token"]
    client.post("/nodes/", {"action": "uninvite", "node": "gpu-l"})
    assert admin.delete("/api/v1/nodes/node-a/invite/").status_code == 204
    assert (invitations.redeem(mistyped), invitations.redeem(second)) == (None, None)
    node.report()

    run("node", "add", "unused")
    run("node", "delete", "unused")
    assert "Retire it" in admin.delete("/api/v1/nodes/node-a/").json()["detail"]
    assert (str(Node.objects.get()), Gpu.objects.count()) == ("node-a", 1)


def test_a_renamed_project_keeps_its_bills_partitions_hints_and_speeds(admin, billed, run):
    run("partition", "add", "ours", "--nodes", "node-a", "--projects", "vision")
    hint = {"model": "net", "batch_size": 0, "gpus": 1, "project": "vision"}
    Adoption.objects.create(pk=Adoption.THE_ROW, hints=[hint], adopted_at=timezone.now())
    store.add([Observation(Setting(Workload("net", scope="vision"), "v100"), 10, power_w=90)])
    serving.current()
    bill = billed_to(admin, "project")

    run("project", "rename", "vision", "sight")
    assert billed_to(admin, "project") == bill.replace("vision", "sight") != bill
    assert Partition.objects.get().projects == ["sight"]
    assert Adoption.objects.get().hints == [hint | {"project": "sight"}]
    settings = [Setting(Workload("net", scope=name), "v100") for name in ("sight", "vision")]
    renamed, freed = serving.current().estimate(settings)
    assert renamed.source == Source.IMPORTED != freed.source


def test_a_retired_project_takes_no_jobs_and_keeps_its_bills(api, admin, people, billed, submit):
    admin.put("/api/v1/projects/speech/members/owner/")
    job = submit(held=True)
    assert f"queued or running: {job}" in admin.post("/api/v1/projects/vision/retire/").text
    api.post(f"/api/v1/jobs/{job}/cancel/")
    assert admin.post("/api/v1/projects/vision/retire/").json()["retired_at"]

    refused = api.post("/api/v1/jobs/", {"command": ["true"], "project": "vision"})
    assert "The project vision is retired. Yours: speech." in refused.json()["detail"]
    assert "is retired" in api.post(f"/api/v1/jobs/{job}/requeue/").text
    assert "is retired" in admin.put("/api/v1/projects/vision/members/outsider/").text
    assert api.get("/api/v1/me/").json()["default_project"] == "speech"
    assert api.get("/api/v1/energy/projects/vision/").status_code == 200
    assert "vision" not in admin.get("/api/v1/projects/").text
    assert "history and bills are kept" in admin.delete("/api/v1/projects/vision/").text

    admin.post("/api/v1/projects/vision/restore/")
    assert submit(project="vision")


def test_deleting_a_project_never_opens_its_partition_to_all(people, run):
    run("partition", "add", "ours", "--nodes", "a", "--projects", "speech,vision")
    run("project", "delete", "speech")
    assert Partition.objects.get().projects == ["vision"]
    assert User.objects.get(username="outsider").default_project is None
    with pytest.raises(InputError, match="would be open to all"):
        run("project", "delete", "vision")


def test_a_renamed_user_keeps_their_token_and_bills(api, admin, billed):
    bill = billed_to(admin, "user")
    assert admin.patch("/api/v1/users/owner/", {"username": "olga"}).json()["username"] == "olga"
    assert api.get("/api/v1/me/").json()["username"] == "olga"
    assert billed_to(admin, "user") == bill.replace("owner", "olga") != bill
    assert "Disable the user" in admin.delete("/api/v1/users/olga/").json()["detail"]


def test_a_mistyped_users_own_project_is_renamed_and_deleted_with_them(client, people, run):
    run("user", "add", "alcie")
    run("user", "rename", "alcie", "alice")
    alice = User.objects.get(username="alice")
    assert alice.default_project.name == "alice"
    assert client.post(f"/users/{alice.pk}/manage/", {"action": "delete"}).url == "/users/"
    assert (User.objects.count(), Project.objects.count()) == (4, 3)
    assert actions()[-4:] == ["user.rename", "project.rename", "user.delete", "project.delete"]

    own_page = f"/users/{people.admin.pk}/manage/"
    assert "cannot delete yourself" in client.post(own_page, {"action": "delete"}).text
    with pytest.raises(InputError, match="last admin"):
        run("user", "delete", "admin")


def test_a_disabled_user_is_in_fair_share_while_they_hold_a_gpu(client, admin, node, submit, run):
    submit()
    node.start_jobs()
    for name in ("owner", "teammate"):
        run("user", "disable", name)
        assert client.get(f"/shares/users/{name}/").status_code == 200
    rows = {row["name"]: row for row in admin.get("/api/v1/shares/").json()["users"]}
    assert (rows["owner"]["gpus_in_use"], rows["owner"]["active"]) == (1, False)
    assert "teammate" not in rows
    assert client.get("/shares/users/nobody/").status_code == 404
