"""No invitation or token evicts a live machine, and a replaced one finishes its jobs."""

import copy

import pytest

from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Job
from gogh_web.operations import invitations, node_admin
from scheduler.errors import InputError
from tests.web.agent_api.test_silent_nodes import status_of
from tests.web.operations.test_operating import browser_of, join, trail


@pytest.fixture
def job(node, submit):
    job_id = submit()
    node.start_jobs()
    return job_id


def invite(**options):
    return invitations.issue(None, "node-a", "http://127.0.0.1", **options).token


def another_machine(node, token):
    machine = copy.deepcopy(node)
    machine.token, machine.state_id, machine.sequence, machine.attempts = token, "new", 0, {}
    return machine


@pytest.mark.parametrize("is_silent", [False, True])
def test_every_way_in_refuses_a_live_nodes_name(node, job, is_silent, run, people, api_as):
    if is_silent:
        node.fall_silent()
    before = list(Node.objects.values())
    for action in ("invite", "token"):
        with pytest.raises(InputError, match=r"node-a is a live node.*1 job.*--replace"):
            run("node", action, "node-a")
    by_api = api_as(people.admin).post("/api/v1/nodes/node-a/invite/")
    by_page = browser_of(people.admin).post("/nodes/", {"action": "invite", "node": "node-a"})
    for answer in (by_api, by_page):
        assert (answer.status_code, "node-a is a live node" in answer.text) == (400, True)
    assert list(Node.objects.values()) == before


def test_an_invitation_is_refused_if_its_node_has_come_to_life_since(node):
    node.fall_silent()
    token = invite()
    node.report()
    refused = join(token)
    assert (refused.status_code, "is a live node" in refused.text) == (409, True)
    node.report()
    node.fall_silent()
    assert join(token).status_code == 200


@pytest.mark.parametrize("way", ["invite", "token"])
def test_a_replaced_machine_finishes_its_jobs_under_another_name(node, job, submit, run, way):
    token = run("node", way, "node-a", "--replace")
    if way == "invite":
        token = join(token.split()[-2]).json()["token"]
    assert node.obey() == [job]
    new, following = another_machine(node, token), submit()
    new.report()
    assert new.start_jobs() == [following]
    assert ("node.replace", "node-a") in trail()
    assert Node.with_token(token).name == "node-a"
    assert Node.with_token(node.token).name == f"node-a-replaced-{node.row.pk}"

    assert node.obey() == [job]
    node.end(job)
    submit()
    assert (status_of(job), node.start_jobs()) == (("succeeded", ["completed"]), [])


def test_the_same_machine_with_a_new_token_keeps_its_name_and_its_jobs(node, job):
    old_token, node.token = node.token, join(invite(replace=True)).json()["token"]
    assert node.obey() == [job]
    assert (Node.objects.count(), Node.with_token(old_token)) == (1, None)


def test_an_idle_machine_is_replaced_at_once_and_its_token_stops(node, submit):
    new = another_machine(node, join(invite(replace=True)).json()["token"])
    assert node.post(node.message()).status_code == 401
    job = submit()
    assert (new.start_jobs(), Node.objects.count()) == ([job], 1)


@pytest.mark.parametrize("way", ["revoked and invited", "its token copied", "other state"])
def test_another_machine_cannot_say_that_a_silent_ones_jobs_are_gone(node, job, way):
    node.fall_silent()
    if way == "its token copied":
        new = another_machine(node, node.token)
        new.host["hostname"] = "elsewhere"
        new.update_gpu(0, uuid="GPU-other")
    elif way == "other state":
        new = another_machine(node, node.token)
        new.update_gpu(0, foreign_processes=1)
    else:
        node_admin.revoke(None, node.row)
        new = another_machine(node, join(invite()).json()["token"])
    new.report()
    assert new.start_jobs() == []
    assert Job.objects.get().unreachable_since
    node_admin.declare_down(None, node.row)
    Job.objects.update(not_before=None)
    new.update_gpu(0, foreign_processes=0)
    new.report()
    assert new.start_jobs() == [job]
