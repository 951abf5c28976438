"""The admins' pages of tokens, the policy and rounds, and the long lists of nodes and people."""

import pytest

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.enrolment import add_user
from gogh_web.accounts.models import ApiToken
from gogh_web.allocation import policy
from gogh_web.allocation.models import PolicyChoice
from gogh_web.cluster.models import Gpu, Node


@pytest.fixture
def client(client, people):
    client.force_login(people.admin)
    return client


def trail():
    return list(AuditEntry.objects.order_by("pk").values_list("actor", "action", "subject"))


def as_sent(page, **edited):
    """What a browser sends of the policy's form."""
    shown = {field.name: field.value() for field in page.context["form"]}
    sent = shown | edited | {f"initial-{name}": value for name, value in shown.items()}
    return {name: value for name, value in sent.items() if value is not None and value is not False}


def test_an_admin_lists_and_revokes_tokens_without_seeing_a_secret(client, people, node, api_as):
    admin = api_as(people.admin)
    (first, secret), (second, other) = (ApiToken.issue(people.owner, "mine") for _ in range(2))
    listed = admin.get("/api/v1/user-tokens/", {"user": "owner"})
    assert [row["id"] for row in listed.json()["results"]] == [second.pk, first.pk]
    pages = [client.get("/tokens/"), client.get("/tokens/", {"of": "nodes"})]
    told = "".join(page.text for page in (*pages, listed, admin.get("/api/v1/node-tokens/")))
    assert f"/tokens/{first.pk}/revoke/" in told and "/tokens/nodes/node-a/revoke/" in told
    for hidden in (secret, first.digest, node.token, node.row.token_digest, "mine"):
        assert hidden not in told

    assert client.post(f"/tokens/{first.pk}/revoke/?q=own").url == "/tokens/?q=own"
    assert (ApiToken.find(secret), ApiToken.find(other)) == (None, second)
    assert admin.delete(f"/api/v1/user-tokens/{second.pk}/").status_code == 204
    assert ApiToken.find(other) is None
    client.post("/tokens/nodes/node-a/revoke/")
    assert node.post(node.message()).status_code == 401
    assert admin.get("/api/v1/node-tokens/").json()["results"] == []
    revoked = ("admin", "user.revoke_token", "owner")
    assert trail() == [revoked, revoked, ("admin", "node.revoke", "node-a")]


def test_the_policy_page_saves_only_what_was_edited(client):
    page = client.get("/policy/")
    assert "0.2</span> kWh" in page.text
    policy.change({"order": "fifo"})
    assert client.post("/policy/", as_sent(page, speed_price_w=0, moves=False)).status_code == 302
    chosen = dict(PolicyChoice.objects.values_list("name", "value"))
    assert chosen == {"order": "fifo", "speed_price_w": 0, "moves": False}
    assert trail()[-1] == ("admin", "policy.change", "policy")

    client.post("/policy/", as_sent(client.get("/policy/"), speed_price_w="", moves=True))
    assert policy.current() == policy.SitePolicy(order="fifo")


def test_a_refused_policy_changes_nothing_and_keeps_what_was_typed(client):
    sent = as_sent(client.get("/policy/"), speed_price_w=75, power_cap_w=-5)
    refused = client.post("/policy/", sent)
    assert (refused.status_code, list(refused.context["form"].errors)) == (400, ["power_cap_w"])
    assert 'value="75"' in refused.text
    assert policy.current() == policy.SitePolicy()


def test_rounds_show_their_starts_stops_and_waits(client, people, node, submit, api_as):
    assert "No round has changed anything" in client.get("/rounds/").text
    submit(checkpointable=True, directory="/work-dir", may_share=False)
    submit(may_share=False)
    node.start_jobs()
    admin = api_as(people.admin)
    admin.post("/api/v1/jobs/", {"command": ["true"], "priority": 5, "may_share": False})
    node.start_jobs()
    rounds = admin.get("/api/v1/rounds/").json()["results"]
    counts = [(each["started"], each["stopped"], each["waiting"]) for each in rounds]
    assert counts == [(0, 1, 2), (1, 0, 1)]
    traces = client.get("/rounds/").context["jobs"]["data"]
    plotted = {trace["name"]: trace["y"] for trace in traces}
    assert plotted == {"Left waiting": [1, 2, 2], "Started": [1], "Stopped": [1]}


def test_many_nodes_are_a_table_that_leads_to_each(client, node, submit):
    Node.objects.bulk_create(Node(name=f"spare-{number:02}") for number in range(70))
    submit()
    node.start_jobs()
    Gpu.objects.update(problem="it is too hot")

    def names(**query):
        return [line.node.name for line in client.get("/nodes/", query).context["page"]]

    table = client.get("/nodes/").text
    assert "?node=node-a" in table and "1 of 1" in table and "It is too hot" not in table
    assert len(names()) + len(names(page=2)) == 71
    assert names(status="troubled") == names(status="online") == names(q="V100") == ["node-a"]
    assert "It is too hot" in client.get("/nodes/", {"node": "node-a"}).text
    assert "No node matches" in client.get("/nodes/", {"node": "gone"}).text


def test_long_lists_of_people_are_paged_and_searched(client):
    for number in range(30):
        add_user(f"student{number:02}", projects=["class"])
    projects = client.get("/projects/").text
    assert "All 30 members" in projects and "student29" not in projects
    assert "student29" in client.get("/projects/", {"project": "class"}).text
    found = client.get("/projects/", {"q": "student29"}).context["page"]
    assert [(project.name, project.size) for project in found] == [("class", 30)]
    assert len(client.get("/users/", {"q": "class"}).context["page"]) == 30
    assert "student29" not in client.get("/shares/").text
    assert "student29" in client.get("/shares/", {"users": 2}).text
    assert "student29" in client.get("/shares/", {"q": "T29"}).text
