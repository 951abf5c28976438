"""New names, and asking before a project is created."""

import io

import pytest
from django.core.management import call_command

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import Project, User
from gogh_web.operations import partition_admin
from scheduler.errors import InputError


def projects():
    return set(Project.objects.values_list("name", flat=True))


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_no_way_in_takes_dots_or_a_name_that_differs_only_in_case(people, node, api_as, run):
    partition_admin.add(None, {"name": "big", "nodes": "node-a"})
    run("project", "add", "école")
    admin, entries = api_as(people.admin), AuditEntry.objects.count()
    for method, route, body in [
        *(("post", "users/", {"username": name}) for name in ("..", ".", "Owner", "VISION")),
        ("post", "users/", {"username": "new", "projects": ["Vision"]}),
        ("post", "users/", {"username": "new", "projects": ["lab", "Lab"]}),
        *(("post", "projects/", {"name": name}) for name in ("..", "Vision", "ÉCOLE")),
        *(("patch", "users/teammate/", {"username": name}) for name in ("..", "OWNER")),
        *(("patch", "projects/speech/", {"name": name}) for name in ("..", "Vision", "x" * 65)),
        ("patch", "nodes/node-a/", {"name": ".."}),
        ("post", "nodes/Node-A/invite/", {}),
        *(("post", "partitions/", {"name": name, "nodes": "a"}) for name in ("..", "Big")),
        ("post", "sinfo/import/", {"text": "PARTITION NODELIST\nBIG node-a"}),
    ]:
        assert getattr(admin, method)(f"/api/v1/{route}", body).status_code == 400, body
    with pytest.raises(InputError, match="differs from that only in case"):
        run("node", "add", "NODE-A")
    assert AuditEntry.objects.count() == entries


def test_names_that_an_older_release_stored_still_work_and_can_be_mended(client, people, run):
    dots = User.objects.create(username="..")
    twin = Project.objects.create(name="Vision")
    client.force_login(people.admin)
    for path in ("/users/", f"/users/{dots.pk}/", "/projects/", "/shares/"):
        assert client.get(path).status_code == 200
    run("project", "add", "Vision", "..")
    run("user", "rename", "..", "dot")
    run("project", "rename", "Vision", "sight")
    run("project", "rename", "vision", "Vision")
    assert twin.members.get().username == "dot"
    assert projects() == {"Vision", "sight", "speech", "admin"}


def test_the_pages_ask_before_they_create_a_project(client, people):
    client.force_login(people.admin)
    before = projects()
    spaced = client.post("/users/", {"username": "new", "projects": "Computer Vision"})
    assert "Try computer-vision." in spaced.text
    new_user = {"username": "new", "projects": "speech, visoin"}
    assert "did you mean vision?" in client.post("/users/", new_user).text
    assert client.post("/users/", {**new_user, "create": "another"}).status_code == 200
    new_members = {"project": "lab", "users": "owner"}
    assert "Create the project lab" in client.post("/projects/", new_members).text
    assert (projects(), User.objects.count()) == (before, 4)

    client.post("/users/", {**new_user, "create": "visoin"})
    client.post("/projects/", {**new_members, "create": "lab"})
    assert projects() - before == {"visoin", "lab"}
    assert AuditEntry.objects.filter(action="project.add").count() == 2


@pytest.mark.parametrize("words", ["user add new --project visoin", "project add visoin owner"])
def test_a_command_asks_at_a_terminal_before_it_creates_a_project(people, monkeypatch, words):
    monkeypatch.setattr("sys.stdin", Terminal("\ny\n"))
    monkeypatch.setattr("sys.stderr", screen := Terminal())
    with pytest.raises(InputError, match="nothing was changed"):
        call_command(*words.split())
    assert "(did you mean vision?).\nCreate visoin? [y/N]" in screen.getvalue()
    assert "visoin" not in projects()
    call_command(*words.split())
    assert "visoin" in projects()


def test_a_program_can_have_unknown_projects_refused(people, api_as):
    body = {"username": "new", "projects": ["visoin"], "create_projects": False}
    refused = api_as(people.admin).post("/api/v1/users/", body)
    assert "no project named visoin" in refused.json()["detail"]


def test_adding_a_user_whom_no_node_serves_gives_a_warning(client, people, node, api_as, capsys):
    def warnings_on_adding(name):
        return api_as(people.admin).post("/api/v1/users/", {"username": name}).json()["warnings"]

    assert warnings_on_adding("served") == []
    call_command("node", "disallow", "node-a", "--everyone")
    assert "allow them on a node" in warnings_on_adding("by-api")[0]
    call_command("user", "add", "by-shell")
    assert "No node will run the jobs of by-shell" in capsys.readouterr().err
    client.force_login(people.admin)
    page = client.post("/users/", {"username": "by-page"}, follow=True)
    assert "No node will run the jobs of by-page" in page.text
