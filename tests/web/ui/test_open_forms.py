"""A page that was left open undoes nobody's change, and a reload makes no second secret."""

import re

import pytest

from gogh_web.accounts.models import LoginLink, User
from gogh_web.cluster.models import Node
from gogh_web.cluster.node_sets import Partition
from gogh_web.fairness.models import Account
from gogh_web.operations import allowances, invitations, node_admin, partition_admin, user_admin
from scheduler.allocation.model.snapshot import AccountKey
from tests.support.forms import as_sent

OWNER = AccountKey("user", "owner")


@pytest.fixture
def client(client, people):
    client.force_login(people.admin)
    return client


def test_a_users_page_that_was_left_open_gives_back_no_admin_rights(client, people):
    user_admin.set_admin(None, people.owner, True)
    path = f"/users/{people.owner.pk}/"
    page = client.get(path)
    user_admin.change_user(None, people.owner, admin=False, unix_name="u1")

    refused = client.post(path, as_sent(page, action="save", email="no address"))
    client.post(path, as_sent(refused, action="save", email="a@example.org"))
    owner = User.objects.get(username="owner")
    assert (owner.is_superuser, owner.unix_name, owner.email) == (False, "u1", "a@example.org")

    for tick, is_admin in (("on", True), (None, False)):
        client.post(path, as_sent(client.get(path), action="save", admin=tick))
        assert User.objects.get(username="owner").is_superuser == is_admin


def test_a_quota_form_saves_only_its_edits_and_asks_when_both_changed_a_field(client):
    path = "/shares/users/owner/"
    page = client.get(path)
    allowances.change(None, OWNER, {"max_gpus": 2})
    assert client.post(path, as_sent(page, shares="3")).status_code == 302
    assert (Account.read(OWNER).max_gpus, Account.read(OWNER).shares) == (2, 3)

    asked = client.post(path, as_sent(page, max_gpus="8", max_priority="5"))
    assert (asked.status_code, "it is now “2”" in asked.text) == (400, True)
    assert (Account.read(OWNER).max_gpus, Account.read(OWNER).max_priority) == (2, 0)
    client.post(path, as_sent(asked))
    saved = Account.read(OWNER)
    assert (saved.max_gpus, saved.shares, saved.max_priority) == (8, 3, 5)

    client.post(path, as_sent(client.get(path), max_gpus=""))
    assert Account.read(OWNER).max_gpus is None


def test_a_partitions_form_that_was_left_open_does_not_open_it_to_all_again(client):
    partition_admin.add(None, {"name": "big", "nodes": "gpu[1-2]", "is_default": True})
    path = "/nodes/partitions/?edit=big"
    page = client.get(path)
    partition_admin.change(None, "big", {"projects": ["vision"], "is_default": False})
    client.post(path, as_sent(page, action="change", **{"partition-max_time_s": "1h"}))
    saved = Partition.objects.get()
    assert (saved.projects, saved.is_default, saved.max_time_s) == (["vision"], False, 3600)


def test_a_nodes_page_that_was_left_open_ends_no_drain_that_it_did_not_show(client, node):
    node_admin.drain(None, node.row, "a fan")
    page = client.get("/nodes/")
    node_admin.drain(None, node.row, "smoke")
    refused = client.post("/nodes/", as_sent(page, action="resume", node="node-a"))
    assert (refused.status_code, Node.objects.get().drained) == (400, "smoke")
    client.post("/nodes/", as_sent(refused, action="resume", node="node-a"))
    assert Node.objects.get().drained == ""


def test_a_rename_form_that_was_left_open_does_not_put_the_old_name_back(client, people, run):
    path = f"/projects/{people.owner.default_project_id}/manage/"
    page = client.get(path)
    run("project", "rename", "vision", "sight")
    client.post(path, as_sent(page, action="rename"))
    assert people.owner.projects.get().name == "sight"


@pytest.mark.parametrize(
    ("path", "sent", "pattern", "redeem"),
    [
        ("/users/", {"username": "new"}, r"link/([^/]+)/<", LoginLink.redeem),
        ("/users/{}/", {"action": "link"}, r"link/([^/]+)/<", LoginLink.redeem),
        ("/nodes/", {"action": "invite", "node": "new"}, r"--token (\S+)", invitations.redeem),
    ],
)
def test_a_reload_leaves_the_secret_working(client, people, path, sent, pattern, redeem):
    answer = client.post(path.format(people.owner.pk), sent)
    assert answer.status_code == 302, "a browser reloads the page that it was sent on to"
    secret = re.search(pattern, client.get(answer.url).text)[1]
    assert secret not in client.get(answer.url).text
    assert redeem(secret)


def test_a_secret_is_not_shown_to_the_next_user_of_the_browser(client, people):
    client.post("/account/", {"action": "token", "name": "laptop"})
    client.force_login(people.owner)
    assert 'id="secret"' not in client.get("/account/").text
