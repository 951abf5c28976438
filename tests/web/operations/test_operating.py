"""Drains, faults, invitations and whose jobs a node runs: by API, command and page."""

import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gogh_common.protocol import JOIN_PATH, Identity, Outcome
from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.cluster.models import Gpu, Node
from gogh_web.jobs.models import Attempt, Job
from gogh_web.operations import invitations
from scheduler.errors import InputError
from tests.support.scripted_node import ScriptedNode

MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def pair():
    return ScriptedNode("node-a", ["v100", "v100"])


@pytest.fixture
def act(people, api_as):
    """POST as the admin to a node's route."""
    client = api_as(people.admin)
    return lambda verb, node="node-a", **body: client.post(f"/api/v1/nodes/{node}/{verb}/", body)


def browser_of(user):
    browser = Client()
    browser.force_login(user)
    return browser


def trail():
    entries = AuditEntry.objects.filter(action__startswith="node.").order_by("pk")
    return list(entries.values_list("action", "subject"))


def causes():
    return [gpu.unavailable for gpu in Gpu.objects.all()]


def join(token):
    return Client().post(JOIN_PATH, headers={"Authorization": f"Bearer {token}"})


def test_a_drained_node_finishes_its_job_starts_no_other_and_shows_when_it_is_empty(
    pair, act, submit, show, api
):
    running = submit()
    pair.start_jobs()
    answer = act("drain", reason="new\nfans").json()
    assert (answer["drained"], answer["empty"]) == ("new fans", False)
    waiting = submit()
    assert pair.start_jobs() == [running]
    assert "its node is drained: new fans" in show(waiting)["reason"]

    pair.end(running)
    assert show(running)["state"] == "succeeded"
    assert pair.start_jobs() == []
    assert api.get("/api/v1/nodes/node-a/").json()["empty"]
    assert act("resume").json()["drained"] == ""
    assert pair.start_jobs() == [waiting]
    assert trail() == [("node.drain", "node-a"), ("node.resume", "node-a")]


def test_a_gpus_own_drain_spares_its_neighbour_and_outlasts_its_nodes(pair, act, submit):
    act("drain", reason="rattles", gpu=0)
    act("drain", reason="firmware")
    act("resume")
    first, second = submit(), submit()
    assert pair.start_jobs() == [first]
    assert pair.assignments[first].gpu_uuids == [pair.gpus[1].uuid]
    assert [gpu["drained"] for gpu in act("resume", gpu=0).json()["gpus"]] == ["", ""]
    assert pair.start_jobs() == [first, second]


def test_bad_requests_are_refused_with_the_cause_and_change_nothing(pair, act):
    for verb, body, status, cause in [
        ("drain", {}, 400, "reason"),
        ("drain", {"reason": "\x1b[2J"}, 400, "plain text"),
        ("drain", {"reason": "x", "gpu": 2**70}, 400, "it has 0, 1"),
        ("drain", {"reason": "x", "gpus": 1}, 400, "No such field"),
        ("drain", {"reason": "x", "node": "node-b"}, 404, "no node named"),
        ("allow", {}, 400, "either"),
        ("allow", {"users": ["owner", "nobody"]}, 400, "no user named 'nobody'"),
        ("disallow", {"users": ["owner"]}, 400, "allows everyone"),
        ("invite", {"node": "a;b"}, 400, "A name has"),
        ("invite", {"hours": 0}, 400, "hours"),
    ]:
        response = act(verb, **body)
        assert (response.status_code, cause in response.json()["detail"]) == (status, True), body
    assert (trail(), causes(), Node.objects.count()) == ([], ["", ""], 1)
    assert not pair.row.allowed_users.exists()


def test_an_unprivileged_node_runs_only_those_whom_an_admin_allowed(node, act, submit, api):
    job = submit()
    act("disallow", everyone=True)
    act("allow", users=["teammate"])
    assert node.start_jobs() == []
    access = api.get("/api/v1/nodes/node-a/").json()["access"]
    assert (access["open_to_you"], access["users"]) == (False, None)
    assert "teammate" not in access["summary"]

    assert act("allow", users=["owner"]).json()["access"]["users"] == ["owner", "teammate"]
    assert node.start_jobs() == [job]
    assert act("disallow", users=["owner"]).json()["access"]["users"] == ["teammate"]
    assert node.start_jobs() == [job], "what runs goes on"


def test_the_commands_say_what_is_out_and_who_may_run(pair, submit, people, capsys):
    def said(*words):
        call_command("node", *words)
        return "".join(capsys.readouterr())

    job = submit()
    pair.start_jobs()
    assert f"draining, 1 job left: {job}." in said("drain", "node-a", "--reason", "move")
    pair.end(job)
    assert "node-a:1 is drained and empty" in said("drain", "node-a", "--gpu=1", "--reason=hot")
    assert "drained and empty: move; GPU 1: drained: hot" in said("list", "--long")
    assert said("list") == "node-a\tonline\t2\tv100\n"
    assert "Still out on node-a: GPU 1" in said("resume", "node-a")
    assert "nobody's jobs" in said("disallow", "node-a", "--everyone")
    assert "the jobs of owner, as the agent's account, gogh" in said("allow", "node-a", "owner")
    with pytest.raises(InputError, match="no GPU 5"):
        said("resume", "node-a", "--gpu", "5")


def test_a_hardware_error_drains_its_card_until_an_admin_resumes_it(pair, act):
    pair.update_gpu(1, fault="Xid 79", fault_id="first")
    pair.report()
    pair.update_gpu(1, fault="", fault_id="")  # the agent restarted
    pair.report()
    assert causes() == ["", "drained: Xid 79"]

    pair.update_gpu(1, fault="Xid 79", fault_id="second")
    pair.report()
    act("resume", gpu=1)
    pair.report()
    assert causes() == ["", ""]

    act("drain", gpu=1, reason="testing")
    pair.update_gpu(1, fault="Xid 48", fault_id="third")
    pair.report()
    assert causes() == ["", "drained: testing; Xid 48"]
    assert trail().count(("node.fault", "node-a:1")) == 2


def test_a_card_with_a_problem_or_a_stranger_is_out_only_while_that_lasts(pair, submit):
    pair.update_gpu(0, problem="it needs a reset")
    pair.update_gpu(1, foreign_processes=1)
    pair.report()
    jobs = [submit(), submit()]
    assert pair.start_jobs() == []
    pair.update_gpu(0, problem="")
    pair.update_gpu(1, foreign_processes=0)
    pair.report()
    assert pair.start_jobs() == jobs


def fail_launches(node, outcome=Outcome.LAUNCH_FAILED, only_on=None):
    """One round, in which every launch, or each on one GPU, fails."""
    for job in node.start_jobs():
        if only_on is None or node.gpus[only_on].uuid in node.assignments[job].gpu_uuids:
            node.end(job, outcome, None, "/private/path: no space")


def test_a_node_whose_launches_keep_failing_rests_for_longer_each_time(pair, submit, show, act):
    jobs = [submit(), submit()]
    fail_launches(pair)
    assert causes() == ["", ""]
    Job.objects.update(not_before=None)
    fail_launches(pair)
    assert causes() == ["resting, since launches keep failing on its node"] * 2
    Job.objects.update(not_before=None)
    assert pair.start_jobs() == []
    assert {show(job)["state"] for job in jobs} == {"queued"}
    assert trail() == [("node.rest", "node-a")]
    assert "For 5 min" in AuditEntry.objects.get(action="node.rest").detail

    Gpu.objects.update(resting_until=timezone.now())
    Attempt.objects.update(placed_at=timezone.now() - timedelta(minutes=20))
    fail_launches(pair)
    assert "For 20 min" in AuditEntry.objects.filter(action="node.rest").latest("pk").detail
    act("resume")
    assert causes() == ["", ""]


def test_only_the_gpu_on_which_launches_fail_rests(pair, submit):
    submit()
    for _ in range(3):
        submit()
        fail_launches(pair, only_on=1)
        Job.objects.filter(state="queued").update(not_before=timezone.now() + timedelta(hours=1))
    assert causes() == ["", "resting, since launches keep failing on it"]


def test_one_users_missing_programs_rest_nothing_but_three_users_do(node, people, api_as):
    def miss_a_program(user):
        api_as(user).post("/api/v1/jobs/", {"command": ["missing"]})
        fail_launches(node, Outcome.COULD_NOT_START)

    for user in [people.owner] * 3 + [people.teammate]:
        miss_a_program(user)
    assert causes() == [""]
    miss_a_program(people.outsider)
    assert "resting" in causes()[0]


def test_a_launch_that_works_ends_a_run_of_failures(node, submit):
    for outcome in [Outcome.LAUNCH_FAILED] * 2 + [Outcome.EXITED] + [Outcome.LAUNCH_FAILED] * 2:
        submit()
        fail_launches(node, outcome)
        Job.objects.filter(state="queued").update(not_before=timezone.now() + timedelta(hours=1))
    assert causes() == [""]


def test_an_invitation_is_traded_once_for_the_nodes_token(act, api):
    made = act("invite", node="gpu.1", observe=True)
    token = made.json()["token"]
    assert made.status_code == 201
    assert shlex.split(made.json()["command"])[-4:] == ["--token", token, "--install", "--observe"]
    assert api.get("/api/v1/nodes/gpu.1/").json()["status"] == "invited"
    assert Node.with_token(token) is None

    admission = join(token).json()
    assert Node.with_token(admission["token"]).name == admission["name"] == "gpu.1"
    for useless in (token, admission["token"], ""):
        assert join(useless).status_code == 401
    assert [action for action, _ in trail()] == ["node.add", "node.invite", "node.join"]
    stored = repr([*Node.objects.values(), *AuditEntry.objects.values()])
    assert token not in stored and admission["token"] not in stored


def test_an_invitation_ends_when_it_expires_is_replaced_or_is_revoked(node, act):
    replaced, expired = (act("invite", replace=True).json()["token"] for _ in range(2))
    assert join(replaced).status_code == 401
    Node.objects.update(invitation_expires_at=timezone.now())
    assert "expired" in join(expired).json()["detail"]
    node.report()  # its own token held throughout

    revoked = act("invite", replace=True).json()["token"]
    call_command("node", "revoke", "node-a")
    assert join(revoked).status_code == 401


def test_of_many_who_race_with_one_invitation_one_is_admitted():
    token = invitations.issue(None, "gpu-1", "http://127.0.0.1").token
    racers = 8
    start = threading.Barrier(racers)

    def race(_):
        start.wait()
        try:
            return join(token)
        finally:
            connection.close()

    with ThreadPoolExecutor(racers) as pool:
        answers = sorted(pool.map(race, range(racers)), key=lambda answer: answer.status_code)
    assert [answer.status_code for answer in answers] == [200] + [401] * (racers - 1)
    assert Node.with_token(answers[0].json()["token"])


def test_the_page_shows_everyone_why_and_gives_only_admins_the_controls(pair, people, submit):
    admin, outsider = browser_of(people.admin), browser_of(people.outsider)
    submit(name="private-name")
    pair.start_jobs()
    drain = {"action": "drain", "node": "node-a", "reason": MARKUP}
    assert outsider.post("/nodes/", drain).status_code == 403
    assert admin.post("/nodes/", drain).status_code == 302

    seen = outsider.get("/nodes/").text
    assert "draining, 1 job left" in seen and "&lt;script&gt;" in seen
    assert not any(word in seen for word in (MARKUP, "private-name", 'name="action"'))
    assert "private-name" in admin.get("/nodes/").text

    refused = admin.post("/nodes/", {"action": "allow", "node": "node-a", "users": "owner, nemo"})
    assert refused.status_code == 400 and "no user named" in refused.text
    assert admin.post("/nodes/", {"action": "resume", "node": "node-a"}).status_code == 302
    assert causes() == ["", ""]
    invited = admin.post("/nodes/", {"action": "invite", "node": "gpu-2"}, follow=True)
    assert "gogh-agent join" in invited.text and "no-store" in invited["Cache-Control"]
    assert "goghjoin_" not in admin.get("/nodes/").text


def test_the_page_says_as_whom_the_viewers_jobs_run(people):
    ScriptedNode("node-a", ["v100"], identity=Identity("root", switches=True))
    assert "until an admin maps you" in browser_of(people.owner).get("/nodes/").text
    call_command("user", "map", "owner", "u1001")
    assert "Your jobs run as u1001." in browser_of(people.owner).get("/nodes/").text


@pytest.mark.parametrize("path", ["/nodes/", "/api/v1/nodes/"])
def test_more_nodes_take_no_more_queries(path, people, submit):
    def queries_with(name):
        node = ScriptedNode(name, ["v100", "k80"])
        node.row.allowed_users.add(people.owner)
        submit(gpu_types=["v100"])
        node.start_jobs()
        with CaptureQueriesContext(connection) as captured:
            assert browser.get(path).status_code == 200
        return len(captured)

    browser = browser_of(people.admin)
    assert queries_with("node-a") == queries_with("node-b")
