"""Jobs get shares of their node's cores, memory and storage, and those change as they run."""

from dataclasses import replace
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from gogh_common.protocol import Enforcement, EnforcementMethod, Outcome
from gogh_web.allocation import policy, rounds
from gogh_web.catalog import store
from gogh_web.jobs.models import Attempt, Job
from gogh_web.operations import submission
from scheduler.allocation.model.plan import HostPolicy, QueueOrder, Stop
from scheduler.hosts.shares import Share
from scheduler.lifecycle import MEMORY_RETRIES
from tests.support.scripted_node import ScriptedNode, allocate
from tests.web.planning import carry_out, reshare, snapshot, start

KILLED = (Outcome.OUT_OF_MEMORY, 137, "the kernel killed it for lack of memory")


@pytest.fixture
def node():
    """Four cores and 16 GB for each of three GPUs."""
    return ScriptedNode("node-a", ["v100"] * 3, cpus=12, memory_gb=48, profiles=True)


@pytest.fixture
def seen(monkeypatch):
    """The arguments of each round's `decide`."""
    calls, decide = [], rounds.decide
    monkeypatch.setattr(rounds, "decide", lambda *given: calls.append(given) or decide(*given))
    return calls


def cores(node, *jobs):
    node.start_jobs()
    return [node.assignments[job].cpus for job in jobs]


def test_a_hungry_job_gets_a_frugal_ones_cores_until_a_newcomer_needs_its_share(
    node, submit, show, story
):
    hungry, frugal = submit(model="hungry"), submit(model="frugal")
    assert cores(node, hungry, frugal) == [4, 4]
    node.profile(frugal, {4: 10, 2: 10, 1: 10})
    node.profile(hungry, {4: 20, 2: 10, 8: 40, 10: 50, 11: 50})
    assert cores(node, hungry, frugal)[0] >= 10
    assert sum(cores(node, hungry, frugal)) <= 12

    newcomer = submit(model="new", profile=False)
    assert cores(node, hungry, frugal, newcomer) == [7, 1, 4]
    (attempt,) = show(hungry)["attempts"]
    assert attempt["shares"][0]["cpus"] == 7
    assert story(hungry)[-1] == attempt["share_reason"]
    assert "7 cores" in attempt["share_reason"]


def test_fixed_cores_and_memory_are_given_exactly_and_waited_for(node, submit, show):
    first = submit(cpus=10, memory_gb=5.5, dataset_gb=100)
    second = submit(cpus=3)
    assert node.start_jobs() == [first]
    assert "10 cores" in show(first)["attempts"][0]["share_reason"]
    given = node.assignments[first]
    assert (given.cpus, given.memory_gb, given.memory_limit_gb) == (10, 5.5, 5.5)
    assert (given.storage_mb_s, given.profile) == (None, False)
    asked = [show(first)[name] for name in ("cpus", "memory_gb", "dataset_gb", "profile")]
    assert asked == [10, 5.5, 100, True]
    node.end(first)
    assert cores(node, second) == [3]
    assert node.assignments[second].memory_limit_gb is None


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cpus": 33}, "cpus: It needs 33 cores on each node, and the most"),
        ({"cpus": 13, "gpu_types": ["v100"]}, "could give is 12 cores."),
        ({"cpus": 13, "gpus": 2}, "could give is 12 cores."),
        ({"memory_gb": 49}, "memory_gb: It needs 49 GB"),
        ({"cpus": 13, "memory_gb": 20}, "the nodes with 13 cores could give is 16 GB."),
        ({"cpus": 0}, "cpus:"),
        ({"cpus": 1.5}, "cpus:"),
        ({"memory_gb": "nan"}, "memory_gb:"),
        ({"dataset_gb": -1}, "dataset_gb:"),
        ({"profile": "maybe"}, "profile:"),
    ],
)
def test_what_no_node_could_give_is_refused_with_the_cause(node, api, fields, cause):
    ScriptedNode("node-b", ["k80"], cpus=32, memory_gb=16)
    response = api.post("/api/v1/jobs/", {"command": ["true"], **fields})
    assert response.status_code == 400
    assert cause in response.json()["detail"]


def test_a_key_from_before_these_fields_existed_still_finds_its_job(people):
    job, _ = submission.submit(people.owner, {"command": ["true"]}, "key")
    assert job.request_digest == "9786f348df7773b5dfd4a2eda62cc181b578dcaa8e9ac123372dcc0383412cb2"


def test_the_form_submits_them(node, client, people):
    client.force_login(people.owner)
    fields = {"cpus": "3", "memory_gb": "2.5", "dataset_gb": "40", "profile": "no"}
    client.post("/jobs/new/", {"command": "true", **fields})
    client.post("/jobs/new/", {"command": "true"})
    stored = Job.objects.order_by("pk").values_list(*fields)
    assert list(stored) == [(3, 2.5, 40, False), (None, None, None, True)]
    assert "could give is 12" in client.post("/jobs/new/", {"command": "true", "cpus": "13"}).text


def test_a_change_wakes_the_node_and_only_a_large_one_is_an_event(node, submit, show, story):
    job = submit()
    carry_out(start(job, node))
    node.obey()
    events, revision = len(story(job)), node.report().revision
    carry_out(reshare(job, node, 2, memory_gb=9))
    orders = node.report()
    assert (orders.revision > revision, orders.assignments[0].memory_gb) == (True, 9)
    assert show(job)["attempts"][0]["share_reason"] == "Now 2 cores and 9 GB."
    carry_out(reshare(job, node, 2, memory_gb=20))
    carry_out(reshare(job, node, 3, memory_gb=20))
    assert story(job)[events:] == ["Now 2 cores and 20 GB.", "Now 3 cores and 20 GB."]


def test_a_job_that_ends_during_the_solve_keeps_its_last_share(node, submit, show):
    job = submit()
    carry_out(start(job, node))
    node.obey()
    carry_out(reshare(job, node, 4), meanwhile=lambda: node.end(job))
    assert show(job)["attempts"][0]["shares"][0]["cpus"] == 2


def test_the_queries_of_a_change_do_not_grow_with_its_jobs(submit):
    node = ScriptedNode("node-a", ["v100"] * 20, cpus=80, memory_gb=320)
    jobs = [submit() for _ in node.gpus]
    carry_out(*(start(job, node, gpus=[index]) for index, job in enumerate(jobs)))

    def queries(count, cpus):
        changes = [reshare(jobs[index], node, cpus, gpus=[index]) for index in range(count)]
        with CaptureQueriesContext(connection) as captured:
            carry_out(*changes)
        return len(captured)

    queries(1, cpus=1)  # which also reads the jobs that have just started
    assert queries(2, cpus=3) == queries(20, cpus=4)
    assert {assignment.cpus for assignment in node.report().assignments} == {4}


def test_a_speed_with_other_cores_is_not_the_jobs_present_one(node, submit):
    job = submit()
    carry_out(start(job, node))
    node.obey()
    node.measure(job, 10, cpus=2)
    node.report()
    assert snapshot().running[0].throughput == 10
    carry_out(reshare(job, node, 4))
    node.measure(job, 11, cpus=2)  # measured before the change, and sent after it
    node.report()
    assert snapshot().running[0].throughput is None
    node.measure(job, 20, cpus=4)
    node.report()
    assert snapshot().running[0].throughput == 20


def test_what_a_job_holds_moves_in_steps_and_outlasts_its_attempt(node, submit, show):
    job = submit(checkpointable=True, directory="/shared")
    carry_out(start(job, node))
    node.obey()

    def holding(held_gb):
        node.update(job, held_memory_gb=held_gb)
        node.report()
        return snapshot().running[0].held_memory_gb

    assert 5.1 <= holding(5.1) == holding(5.2) == holding(1.0) < 5.2 * 1.1
    assert snapshot().running[0].shares == (Share(2, 8),)
    share = show(job)["attempts"][0]["shares"][0]
    assert (share["held_memory_gb"], share["peak_memory_gb"]) == (1.0, 5.2)

    carry_out(Stop(job, "Another's turn."))
    node.end(job, Outcome.STOPPED)
    assert "when its turn comes" in show(job)["reason"]
    Attempt.objects.update(started_at=F("ended_at") - timedelta(seconds=90))
    (waiting,) = snapshot().waiting
    assert (waiting.held_memory_gb > 5.2, waiting.ran_s) == (True, 90)


def test_a_profile_is_the_same_object_from_round_to_round_and_not_for_all(node, submit, seen):
    job = submit()
    node.start_jobs()
    node.profile(job, {4: 20, 2: 10})
    submit(profile=False)
    submit(service=True)
    node.start_jobs()
    allocate()
    before, after = (arguments[0].running for arguments in seen[-2:])
    assert before[0].profile.is_sensitive
    assert [each.profile for each in after] == [before[0].profile, None, None]


def test_the_site_chooses_the_host_policy_and_the_order(node, submit, seen, api_as, people):
    call_command("policy", "--hosts=proportional")
    admin = api_as(people.admin)
    assert admin.patch("/api/v1/policy/", {"order": "las"}).json()["hosts"] == "proportional"
    assert "fifo, srtf" in admin.patch("/api/v1/policy/", {"order": "lifo"}).json()["detail"]
    for yardstick in ("opt", "greedy"):
        assert "simulate" in admin.patch("/api/v1/policy/", {"hosts": yardstick}).json()["detail"]
    job = submit()
    node.start_jobs()
    assert (seen[0][2].hosts, seen[0][2].order) == (HostPolicy.PROPORTIONAL, QueueOrder.LAS)
    assert not node.assignments[job].profile
    call_command("policy", "--hosts=default", "--order=default")
    assert policy.current() == policy.SitePolicy()


def test_a_node_shows_how_it_holds_its_jobs_and_what_each_has(submit, api, client, people):
    enforcement = Enforcement(
        EnforcementMethod.AFFINITY,
        EnforcementMethod.WATCHED,
        EnforcementMethod.NONE,
        "<b>no\0 cgroup",
    )
    node = ScriptedNode("node-a", ["v100"] * 2, storage_mb_s=500.0, enforcement=enforcement)
    job = submit(name="secret")
    node.start_jobs()
    storage_mb_s = node.assignments[job].storage_mb_s
    assert 250 <= storage_mb_s <= 500
    (shown,) = api.get("/api/v1/nodes/").json()["results"]
    held = ["affinity", "watched", "none", "<b>no cgroup", "none", ""]
    assert list(shown["enforcement"].values()) == held
    assert shown["shares"] == [
        {"job": job, "cpus": 4, "memory_gb": 32, "storage_mb_s": storage_mb_s}
    ]
    client.force_login(people.outsider)
    page = client.get("/placements/").text
    assert "4 of 8 cores, 32 of 64 GB" in page
    assert "memory is watched" in page
    assert "secret" not in page and "<b>" not in page


def test_a_jobs_absurd_figures_are_dropped_and_a_nodes_refused(node, submit, show):
    job = submit()
    node.start_jobs()
    node.update(job, held_memory_gb=-1.0, peak_memory_gb=1e300, dataset_gb=-5.0)
    node.measure(job, 10, cpus=4, read_mb_s=-3.0, disk_mb_s=1e300)
    node.report()
    (row,) = store.load().values()
    assert {row.held_memory_gb, row.dataset_gb, row.read_mb_s, row.disk_mb_s} == {None}
    for storage_mb_s in (-1.0, 1e10):
        response = node.post(replace(node.message(), storage_mb_s=storage_mb_s))
        assert "storage_mb_s: out of range" in response.json()["detail"]


def test_a_job_killed_beside_others_runs_again_with_room_but_not_for_ever(submit, show, story):
    node = ScriptedNode("node-a", ["v100"] * 8, memory_gb=80, profiles=True)
    submit(model="neighbour", memory_gb=1)
    job = submit()
    given_gb = []
    for _ in range(MEMORY_RETRIES + 1):
        assert job in node.start_jobs()
        given_gb.append(node.assignments[job].memory_gb)
        node.update(job, peak_memory_gb=6.0)
        node.end(job, *KILLED)
    assert given_gb == pytest.approx([10, 12, 24, 48], rel=0.1)
    assert sum("with more memory kept for it" in line for line in story(job)) == MEMORY_RETRIES
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", "out_of_memory")
    assert not store.load()


def test_the_room_is_twice_its_peak_and_at_most_the_largest_node(node, submit):
    small, large = submit(), submit()
    node.start_jobs()
    for job, peak_gb in ((small, 12.0), (large, 30.0)):
        node.update(job, peak_memory_gb=peak_gb)
        node.end(job, *KILLED)
    assert list(Job.objects.order_by("pk").values_list("held_memory_gb", flat=True)) == [24, 48]
    assert node.start_jobs() == [small]
    assert node.assignments[small].memory_gb >= 24
    node.end(small)
    assert node.start_jobs() == [large]


@pytest.mark.parametrize(
    ("fields", "neighbours", "ending"),
    [
        ({"memory_gb": 4}, 1, KILLED),
        ({}, 0, KILLED),
        ({}, 1, (Outcome.OUT_OF_MEMORY, 1, "it could not allocate memory")),
    ],
    ids=["over its own limit", "alone", "refused an allocation"],
)
def test_any_other_lack_of_memory_is_final(node, submit, show, fields, neighbours, ending):
    job, *_ = submit(**fields), *(submit() for _ in range(neighbours))
    node.start_jobs()
    node.end(job, *ending)
    assert (show(job)["state"], show(job)["end_reason"]) == ("failed", "out_of_memory")
