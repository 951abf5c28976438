import json

import pytest
from django.core.management import call_command
from django.utils import timezone

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.audit.trail import record
from scheduler.errors import InputError


def trail():
    return list(AuditEntry.objects.order_by("pk").values_list("action", "subject", "detail"))


def test_each_change_by_command_is_recorded_once_and_without_its_secret(run, people, tmp_path):
    printed = [run("user", "add", "new", "--unix", "u7"), run("user", "token", "new")]
    for _ in range(2):
        run("user", "map", "new", "u8")
        run("user", "email", "new", "n@example.org")
        run("project", "add", "text", "new")
    for action in ("unmap", "promote", "demote", "disable", "enable"):
        run("user", action, "new")
    run("project", "remove-member", "text", "new", "owner")
    catalog = tmp_path / "a.csv"
    catalog.write_text("model,batch_size,gpu_type,throughput\nnet,32,v100,10\n")
    run("catalog", "import", catalog)

    assert [action for action, _, _ in trail()] == [
        *("user.add", "user.map", "user.link", "user.token", "user.map", "user.email"),
        *("project.add", "project.add_member", "user.unmap", "user.promote", "user.demote"),
        *("user.disable", "user.enable", "project.remove_member", "catalog.import"),
    ]
    assert trail()[4] == ("user.map", "new", "unix_name: u7 → u8")
    assert all(entry.actor.startswith("gogh-server, as ") for entry in AuditEntry.objects.all())
    for secret in printed:
        assert secret.rstrip("/")[-20:] not in repr(trail())


def test_a_policy_change_has_old_and_new_values_and_a_refusal_leaves_nothing(people, api_as):
    admin = api_as(people.admin)
    admin.patch("/api/v1/policy/", {"power_cap_w": 900, "moves": True})
    admin.patch("/api/v1/policy/", {"power_cap_w": -1})
    admin.patch("/api/v1/users/admin/", {"unix_name": "u1", "active": False})
    [entry] = admin.get("/api/v1/audit/").json()["results"]
    assert entry.pop("at").startswith(str(timezone.now().year))
    assert entry == {
        "actor": "admin",
        "action": "policy.change",
        "subject": "policy",
        "detail": "power_cap_w: none → 900.0",
    }


def test_page_api_and_command_filter_alike(run, people, api_as, client):
    record(people.admin, "user.map", "one")
    AuditEntry.objects.update(at="2020-01-02T00:00Z")
    record(None, "user.add", "two")
    record(people.admin, "node.drain", "three")
    api = api_as(people.admin)
    client.force_login(people.admin)
    for name, value, subjects in [
        ("actor", "admin", ["three", "one"]),
        ("actor", "gogh-server", ["two"]),
        ("action", "user", ["two", "one"]),
        ("action", "user.map", ["one"]),
        ("subject", "T", ["three", "two"]),
        ("since", "2020-01-03", ["three", "two"]),
        ("until", "2020-01-02T01:00", ["one"]),
    ]:
        listed = api.get("/api/v1/audit/", {name: value}).json()["results"]
        assert [entry["subject"] for entry in listed] == subjects
        shown = client.get("/audit/", {name: value}).context["page"]
        assert [entry.subject for entry in shown] == subjects
        lines = run("audit", f"--{name}", value).splitlines()
        assert [line.split("\t")[3] for line in reversed(lines)] == subjects
    assert json.loads(run("audit", "--last", 1, "--json"))["subject"] == "three"

    for moment in ("yesterday", "0001-01-01T00:00+09:00"):
        assert api.get("/api/v1/audit/", {"since": moment}).status_code == 400
        assert client.get("/audit/", {"since": moment}).context["form"].errors["since"]
        with pytest.raises(InputError, match="--since"):
            call_command("audit", "--since", moment)


def test_text_in_an_entry_stays_text(run, people, client):
    record(people.admin, "node.drain", "<b>a</b>", "hot\n2026\tadmin\x1b[2J\0\udce9")
    assert run("audit").split("\t")[3:] == ["<b>a</b>", r"hot\n2026\tadmin\x1b[2J\0\udce9"]
    client.force_login(people.admin)
    assert "&lt;b&gt;a" in client.get("/audit/").text
