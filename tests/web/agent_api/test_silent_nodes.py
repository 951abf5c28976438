"""Silence is not death: a job runs again only when its run is known to be gone, or by consent."""

from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.db import OperationalError
from django.db.models import F
from django.utils import timezone

from gogh_common.protocol import Outcome
from gogh_web.accounts.models import User
from gogh_web.agent_api import silence
from gogh_web.allocation import policy
from gogh_web.cluster.models import Node, Site
from gogh_web.infra import outages
from gogh_web.jobs.models import Attempt, Job, Mail
from gogh_web.operations import node_admin
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import NODE_LOSS_RETRIES, RunProgress
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.jobs.test_mail import inbox  # noqa: F401
from tests.web.operations.test_operating import browser_of, trail


@pytest.fixture
def lose(node, submit):
    """Start a job on node-a, which then falls silent beside a free node-b. Returns both."""

    def lost(**fields):
        job = submit(**fields)
        node.start_jobs()
        node.write(job, b"first\n")
        node.report()
        Attempt.objects.update(started_at=F("started_at") - timedelta(minutes=1))
        other = ScriptedNode("node-b", ["v100"])
        node.fall_silent()
        return job, other

    return lost


@pytest.fixture
def two_runs(lose):
    job, other = lose(requeue=True)
    assert other.start_jobs() == [job]
    other.write(job, b"second\n")
    other.report()
    return job, other


def status_of(job_id):
    job = Job.objects.get(pk=job_id)
    return job.state, [attempt.end_reason for attempt in job.attempts.all()]


def log(api, job_id, **query):
    return api.get(f"/api/v1/jobs/{job_id}/log/", query).json()


@pytest.mark.parametrize("requeue", [None, False])
def test_a_silent_nodes_job_is_unreachable_and_then_goes_on(node, lose, show, story, requeue):
    job, other = lose(requeue=requeue)
    dispatch.perform(registry.WATCH_NODES)
    assert other.start_jobs() == []
    assert status_of(job) == ("running", [""])
    assert Job.objects.get().unreachable_since == Node.objects.get(name="node-a").last_seen_at
    assert show(job)["reason"].startswith("Unreachable: node-a has not reported since")
    assert sum(line.startswith("Unreachable") for line in story(job)) == 1
    assert trail() == [("node.lost", "node-a")]

    assert node.obey() == [job]
    assert Job.objects.get().unreachable_since is None
    assert show(job)["reason"] == Attempt.objects.get().placement_reason
    assert "no longer unreachable" in story(job)[-1]


def test_what_ended_unseen_keeps_its_result_and_its_dependants_wait_for_it(node, lose, submit):
    job, other = lose(time_limit_s=5)
    after, rescue = submit(dependency=f"afterok:{job}"), submit(dependency=f"afternotok:{job}")
    dispatch.perform(registry.STRAND)
    assert other.start_jobs() == []
    node.end(job)
    dispatch.perform(registry.STRAND)
    allocate()
    assert status_of(job) == ("succeeded", ["completed"])
    assert (status_of(after)[0], status_of(rescue)[0]) == ("running", "cancelled")


@pytest.mark.parametrize("requeue", [None, False])
@pytest.mark.parametrize("how", ["reboot", "new state", "command", "API", "page"])
def test_a_run_that_is_known_to_be_gone_is_repeated_unless_that_is_forbidden(
    node, lose, how, requeue, run, people, api_as, show
):
    job, _ = lose(requeue=requeue)
    match how:
        case "reboot":
            node.end(job, Outcome.LOST, None)
        case "new state":
            node.state_id, node.attempts = "new", {}
            node.report()
        case "command":
            run("node", "down", "node-a")
        case "API":
            api_as(people.admin).post("/api/v1/nodes/node-a/drain/", {"down": True})
        case "page":
            browser_of(people.admin).post("/nodes/", {"action": "down", "node": "node-a"})
    assert (("node.down", "node-a") in trail()) == (how not in ("reboot", "new state"))
    allocate()
    assert Job.objects.get().unreachable_since is None
    if requeue is None:
        assert status_of(job) == ("running", ["node_lost", ""])
    else:
        assert status_of(job) == ("failed", ["node_lost"])
        assert "--no-requeue" in show(job)["reason"]


def test_only_an_admin_declares_a_node_down_and_only_a_silent_one(node, lose, people, api_as, api):
    job, _ = lose()
    admin = api_as(people.admin)
    assert api.post("/api/v1/nodes/node-a/drain/", {"down": True}).status_code == 403
    assert admin.post("/api/v1/nodes/node-a/drain/", {"down": True, "gpu": 0}).status_code == 400
    node.report()
    refused = admin.post("/api/v1/nodes/node-a/drain/", {"down": True})
    assert (refused.status_code, "is reporting" in refused.text) == (400, True)
    assert status_of(job) == ("running", [""])


def test_a_revoked_nodes_jobs_are_not_taken_to_be_gone(node, lose):
    job, other = lose()
    node_admin.revoke(None, node.row)
    dispatch.perform(registry.WATCH_NODES)
    assert other.start_jobs() == []
    node_admin.declare_down(None, node.row)
    assert other.start_jobs() == [job]


@pytest.mark.parametrize(("requeue", "state"), [(None, "queued"), (False, "running")])
def test_a_site_may_opt_in_for_the_jobs_that_do_not_say(lose, run, requeue, state):
    job, _ = lose(requeue=requeue)
    run("policy", "--requeue", "on")
    dispatch.perform(registry.WATCH_NODES)
    assert (policy.current().requeue, status_of(job)[0]) == (True, state)


def test_silence_never_uses_up_the_last_retry(node, submit):
    job = submit(requeue=True)
    for _ in range(NODE_LOSS_RETRIES):
        node.start_jobs()
        node.end(job, Outcome.LOST, None)
    node.start_jobs()
    node.fall_silent()
    assert status_of(job)[0] == "running"


def test_a_job_that_its_silent_node_was_never_sent_starts_elsewhere(node, submit):
    unsent = submit(requeue=False)
    allocate()
    node.fall_silent()
    assert status_of(unsent) == ("queued", ["launch_failed"])

    Job.objects.update(not_before=None)
    other = ScriptedNode("node-b", ["v100"])
    allocate()
    other.report()  # it has its orders, and says no more
    other.fall_silent()
    assert status_of(unsent) == ("running", ["launch_failed", ""])


def test_no_requeue_also_forbids_a_second_start_on_a_larger_gpu(node, submit):
    job = submit(requeue=False)
    node.start_jobs()
    ScriptedNode("node-b", ["a100"])
    node.end(job, Outcome.GPU_OUT_OF_MEMORY, 1)
    assert status_of(job) == ("failed", ["gpu_out_of_memory"])


def test_a_cancelled_unreachable_job_ends_at_once_and_frees_its_quota(node, lose, submit, api, run):
    run("quota", "--user", "owner", "--max-gpus", "1")
    job, other = lose()
    following = submit()
    assert other.start_jobs() == []
    assert api.post(f"/api/v1/jobs/{job}/cancel/").json()["state"] == "cancelled"
    assert other.start_jobs() == [following]
    assert node.report().assignments == []
    node.end(job)
    assert status_of(job) == ("cancelled", ["cancelled"])


def test_requeued_jobs_outlive_a_break_between_the_server_and_all_nodes(node, submit):
    other = ScriptedNode("node-b", ["v100"])
    jobs = [submit(requeue=True), submit(requeue=True)]
    (ends,), (goes_on,) = node.start_jobs(), other.start_jobs()
    node.fall_silent()
    other.fall_silent()
    assert [status_of(job)[0] for job in jobs] == ["queued", "queued"]
    node.end(ends, exit_code=7)
    assert node.start_jobs() == [], "the other node gets time to come back too"
    assert other.start_jobs() == [goes_on]
    assert (status_of(ends), status_of(goes_on)) == (("failed", ["exit_code"]), ("running", [""]))


def test_a_first_run_that_finished_unseen_wins_with_its_log(node, two_runs, api, show):
    job, other = two_runs
    other.update(job, work_done=99.0, work_total=100.0)
    other.report()
    node.write(job, b"done\n")
    node.end(job)
    assert other.report().assignments == []
    other.end(job, Outcome.STOPPED, 143)
    assert (status_of(job), show(job)["exit_code"]) == (
        ("succeeded", ["completed", "superseded"]),
        0,
    )
    assert (log(api, job)["text"], log(api, job)["finished"]) == ("first\ndone\n", True)
    assert (log(api, job, attempt=2)["text"], log(api, job, attempt=2)["next_attempt"]) == (
        "second\n",
        1,
    )


@pytest.mark.parametrize(("first", "second", "winner"), [(60, 40, 0), (40, 60, 1), (None, 60, 0)])
def test_of_two_live_runs_the_further_goes_on(node, two_runs, show, api, first, second, winner):
    job, other = two_runs
    other.update(job, work_done=second)
    other.report()
    node.update(job, work_done=first, started_ago_s=60.0)
    nodes = [node, other]
    assert [len(each.report().assignments) for each in nodes] == [1 - winner, winner]
    nodes[1 - winner].end(job, Outcome.STOPPED, 0)
    nodes[winner].end(job, exit_code=5)
    state, reasons = status_of(job)
    assert (state, reasons[winner], reasons[1 - winner]) == ("failed", "exit_code", "superseded")
    assert (show(job)["exit_code"], Job.objects.get().last_attempt.number) == (5, winner + 1)
    assert log(api, job)["text"] == ["first\n", "second\n"][winner]


def test_a_restarted_agents_stale_count_does_not_cost_the_older_run(node, two_runs):
    job, other = two_runs
    Attempt.objects.filter(number=1).update(work_done=9000)
    other.update(job, work_done=200.0)
    other.report()
    node.update(job, work_done=100.0, started_ago_s=9000.0)
    assert node.obey() == [job]


def test_two_close_runs_are_compared_only_once(node, two_runs):
    job, other = two_runs
    node.update(job, work_done=50.0, started_ago_s=60.0)
    node.report()
    other.update(job, work_done=51.0)
    assert (other.report().assignments, node.obey()) == ([], [job])


def test_the_loser_still_wins_if_it_finishes_before_it_is_stopped(node, two_runs):
    job, other = two_runs
    node.update(job, started_ago_s=60.0)
    node.report()
    other.end(job)
    assert node.report().assignments == []
    assert status_of(job) == ("succeeded", ["superseded", "completed"])


def test_a_first_run_that_failed_or_is_late_leaves_the_second_alone(node, two_runs):
    job, other = two_runs
    node.end(job, exit_code=1)
    assert other.obey() == [job]
    assert status_of(job) == ("running", ["superseded", ""])


def test_a_finished_second_run_stops_the_first(node, two_runs):
    job, other = two_runs
    other.end(job)
    assert node.report().assignments == []
    node.end(job)
    assert status_of(job) == ("succeeded", ["superseded", "completed"])


def test_a_second_run_that_fails_does_not_cost_the_healthy_first(node, two_runs, show):
    job, other = two_runs
    other.end(job, exit_code=1)
    assert node.obey() == [job]
    assert (show(job)["ended_at"], show(job)["exit_code"]) == (None, None)
    node.end(job)
    assert status_of(job) == ("succeeded", ["completed", "superseded"])


def test_a_node_that_was_wrongly_declared_down_brings_its_job_back(node, lose):
    job, _ = lose(requeue=False, checkpointable=True, directory="/data", time_limit_s=100)
    node_admin.declare_down(None, node.row)
    assert node.obey() == [job]
    assert (status_of(job), Job.objects.get().spent_s) == (("running", [""]), 0)


def test_progress_is_compared_as_a_share_and_only_in_one_unit():
    assert RunProgress(1, 6, 10).is_ahead_of(RunProgress(9, 50, 100))
    assert RunProgress(9, 1, unit="epochs").is_ahead_of(RunProgress(1, 50, unit="steps"))


def test_each_person_gets_one_mail_for_an_outage(inbox, node, submit, people):  # noqa: F811
    User.objects.exclude(email="owner@lab.example").update(email="other@lab.example")
    User.objects.filter(pk=people.admin.pk).update(email="admin@lab.example")
    other = ScriptedNode("node-b", ["v100", "v100"])
    jobs = [submit(name=f"run-{number}") for number in range(3)]
    for each in (node, other):
        each.start_jobs()
    for each in (node, other):
        each.fall_silent()
        assert inbox.new_subjects() == []
    Mail.objects.update(not_before=timezone.now())
    assert inbox.new_subjects() == ["[GOGH] 2 nodes are silent, and 3 jobs are unreachable"] * 2
    letters = {to: letter.get_content() for (to,), letter in inbox.letters}
    assert all(f"Job {job} (run-" in letters["owner@lab.example"] for job in jobs)
    assert "node down" in letters["admin@lab.example"]
    dispatch.perform(registry.WATCH_NODES)
    assert not Mail.objects.exists()

    node.report()
    node.fall_silent()
    node.report()
    assert Mail.objects.update(not_before=timezone.now()) == 2
    assert inbox.new_subjects() == []


def test_a_lost_node_is_silent_however_short_the_site_makes_its_patience(node, settings):
    settings.NODE_LOST_AFTER_S = 5
    now = timezone.now()
    Node.objects.update(last_seen_at=now - timedelta(seconds=6))
    Site.objects.update(listening_since=now - timedelta(hours=2), listening_at=now)
    dispatch.perform(registry.WATCH_NODES)
    assert Node.objects.get().status == "silent"


def test_the_pages_tell_everyone_and_offer_admins_the_way_out(lose, people, api_as):
    lose(name="private-name")
    admin, outsider = browser_of(people.admin), browser_of(people.outsider)
    for path in ("/", "/nodes/"):
        seen = outsider.get(path).text
        assert "1 job is unreachable" in seen and "private-name" not in seen
    assert "gogh_jobs_unreachable 1.0" in api_as(people.admin).get("/metrics").text
    assert "Declare it down" in admin.get("/nodes/").text
    admin.post("/nodes/", {"action": "down", "node": "node-a", "reason": "no power"})
    seen = admin.get("/nodes/").text
    assert "drained and empty" in seen and "unreachable" not in seen + admin.get("/").text


@pytest.mark.parametrize("cause", ["threads", "database"])
def test_time_in_which_the_server_could_not_listen_is_not_the_nodes_silence(node, submit, cause):
    submit()
    node.start_jobs()
    now = timezone.now()
    Node.objects.update(last_seen_at=now - timedelta(hours=1))
    Site.objects.update(listening_since=now - timedelta(hours=2), listening_at=now)
    if cause == "threads":
        outages.may_have_missed_reports.set()
    else:
        silence.note_refusal(OperationalError("database is locked"))
    silence.note_listening()
    dispatch.perform(registry.WATCH_NODES)
    assert Job.objects.get().unreachable_since is None


def test_no_requeue_survives_the_upgrade_from_a_variable(node, submit):
    marked = {"environment": {"SLURM_NO_REQUEUE": "1"}}
    submit(**marked), submit(array="1-2", **marked), submit()
    Job.objects.update(slurm=True)
    import_module("gogh_web.jobs.migrations.0014_no_requeue").forbid_requeueing(apps, None)
    assert [job.requeue for job in Job.objects.order_by("pk")] == [False, False, False, None]
