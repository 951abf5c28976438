"""On a large site, the agent's real `Reporter` sends heartbeats, and nothing is lost by them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.db.models import F, Sum
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from gogh_agent.daemon.heartbeats import Reporter
from gogh_agent.daemon.server_link import LinkError
from gogh_common import wire
from gogh_common.protocol import (
    HEARTBEAT_PATH,
    Ending,
    Heartbeat,
    HeartbeatReply,
    NewOutput,
    Outcome,
    Program,
    SpeedSample,
)
from gogh_web.accounts.secrets import digest_of
from gogh_web.agent_api import heartbeats, pace
from gogh_web.cluster.models import Gpu, Node, PowerState
from gogh_web.energy.models import EnergyCharge
from gogh_web.jobs.models import Attempt, Part
from tests.support.scripted_node import ScriptedNode


class Agent:
    """A scripted node behind the real reporter. `sent` names its requests."""

    def __init__(self, node):
        self.node, self.sent, self.loses_replies = node, [], False
        self._reporter = Reporter(self)

    def tell(self):
        self.sent = []
        self.desired = self._reporter.exchange(self.node.message(), needs_report=False)
        return self.sent

    def exchange(self, report):
        self.sent.append("report")
        return self.node.report(report)

    def beat(self, heartbeat):
        self.sent.append("heartbeat")
        reply = beat(self.node, heartbeat)
        if self.loses_replies:
            raise LinkError
        return reply


def beat(node, body):
    body = body if isinstance(body, bytes) else wire.encode(body)
    headers = {"Authorization": f"Bearer {node.token}"}
    response = Client().post(HEARTBEAT_PATH, body, "application/json", headers=headers)
    assert response.status_code == 200, response.content
    return wire.decode(HeartbeatReply, response.content)


def next_heartbeat(node, *outputs):
    node.row.refresh_from_db()
    return Heartbeat(node.state_id, node.row.sequence + 1, node.row.revision, list(outputs))


def log_of(api, job):
    return api.get(f"/api/v1/jobs/{job}/log/").json()["text"]


@pytest.fixture(autouse=True)
def _large_site(monkeypatch):
    monkeypatch.setattr(pace, "NODES_AT_FULL_PACE", 0.1)
    monkeypatch.setattr(heartbeats, "GATHER_S", 0)


@pytest.fixture
def job(node, submit):
    job = submit()
    node.start_jobs()
    return job


@pytest.fixture
def agent(node, job):
    agent = Agent(node)
    assert agent.tell() == ["report"]
    return agent


def test_a_small_site_gets_every_report(node, job, monkeypatch):
    monkeypatch.setattr(pace, "NODES_AT_FULL_PACE", 80)
    agent = Agent(node)
    assert agent.tell() == agent.tell() == ["report"]


def test_a_heartbeat_brings_output_and_life_and_leaves_the_desired_state(agent, node, job, api):
    assignments, seen_at = agent.desired.assignments, Node.objects.get().last_seen_at
    for line in (b"one\n", b"two\n"):
        node.write(job, line)
        node.update(job, work_done=7, throughput=3, started_ago_s=9)
        node.update_gpu(0, power_w=100, utilization_percent=90)
        assert agent.tell() == ["heartbeat"]
    assert log_of(api, job) == "one\ntwo\n"
    assert agent.desired.assignments == assignments
    assert [receipt.log_offset for receipt in agent.desired.receipts] == [8]
    assert Node.objects.get().last_seen_at > seen_at


def test_the_figures_come_when_the_ledger_is_due_and_count_the_whole_time(node, job):
    Gpu.objects.update(booked_at=timezone.now() - timedelta(seconds=10))
    agent = Agent(node)
    agent.tell()
    assert 30 < agent.desired.figures_due_in_s <= 50
    index = next(gpu.index for gpu in node.gpus if gpu.uuid in node.assignments[job].gpu_uuids)
    node.draw(index, jobs_mj={job: 5000})
    node.update_gpu(index, utilization_percent=0)
    Gpu.objects.update(booked_at=F("booked_at") - timedelta(seconds=50))
    Node.objects.update(figures_at=timezone.now() - timedelta(seconds=25))
    assert beat(node, next_heartbeat(node)).is_taken
    node.sequence += 1
    assert node.report().figures_due_in_s == pytest.approx(60, abs=10)
    assert EnergyCharge.objects.aggregate(mj=Sum("energy_mj"))["mj"] == 5000
    assert Gpu.objects.get(index=index).unused_s == pytest.approx(25, abs=10)


NEWS = {
    "an ending": {"ending": Ending(Outcome.EXITED, 0, 0)},
    "a speed beside a partner": {"speed_samples": [SpeedSample(0, 3.0, 5.0, "steps", "other")]},
    "a higher peak": {"peak_gpu_memory_gb": 1.0},
    "more host memory": {"peak_memory_gb": 1.0},
    "a first use of the GPU": {"used_gpu": True},
    "a trespass": {"energy_mj": {"GPU-of-another": 1}},
    "a withdrawn speed": {"withdrawn_series": [0]},
}


@pytest.mark.parametrize("fields", NEWS.values(), ids=NEWS)
def test_news_of_a_job_never_waits(agent, node, job, fields):
    node.update(job, **fields)
    assert agent.tell() == ["report"]


def test_a_program_and_its_speed_wait_for_the_figures(agent, node, job):
    node.update(job, programs=[Program(0, ["python", "a.py"], "/")])
    node.measure(job, 5.0, program=0)
    assert agent.tell() == ["heartbeat"]
    assert [(each.programs, each.speed_samples) for each in agent.desired.receipts] == [(0, 0)]
    assert [(each.programs, each.speed_samples) for each in node.report().receipts] == [(1, 1)]


def test_news_of_the_node_never_waits(agent, node):
    full_gb = node.gpus[0].memory_total_gb
    for fields in ({"problem": "gone"}, {"foreign_processes": 1}, {"memory_used_gb": full_gb}):
        node.update_gpu(0, **fields)
        assert (agent.tell(), agent.tell()) == (["report"], ["heartbeat"])
    node.host["other_use"] = "someone is logged in"
    assert agent.tell() == ["report"]


def test_a_changed_desired_state_comes_with_the_same_exchange(agent, node, job, api):
    node.write(job, b"last words")
    api.post(f"/api/v1/jobs/{job}/cancel/")
    assert agent.tell() == ["heartbeat", "report"]
    assert (agent.desired.assignments, log_of(api, job)) == ([], "last words")


def test_a_job_near_its_time_limit_has_it_revised_by_every_report(node, submit):
    submit(time_limit_s=3600, warning_signal="USR1", warning_s=600)
    node.start_jobs()
    for ran_s, second in ((2800, "heartbeat"), (2950, "report")):
        Attempt.objects.update(started_at=timezone.now() - timedelta(seconds=ran_s))
        agent = Agent(node)
        assert (agent.tell(), agent.tell()) == (["report"], [second])


def test_a_lost_reply_is_followed_by_a_report_and_repeats_no_output(agent, node, job, api):
    node.write(job, b"once")
    agent.loses_replies = True
    with pytest.raises(LinkError):
        agent.tell()
    assert (agent.tell(), log_of(api, job)) == (["report"], "once")


@pytest.mark.parametrize(
    "fields",
    [
        {"last_seen_at": F("last_seen_at") - timedelta(minutes=1)},
        {"power_state": PowerState.SUSPENDING},
        {"sequence": 1},
        {"state_id": "another"},
    ],
    ids=["silent", "going to sleep", "restored", "another agent"],
)
def test_only_a_report_brings_back_a_node_that_is_out_of_step(node, job, fields):
    heartbeat = next_heartbeat(node, NewOutput(node.attempts[job].key, 1, 0, "eA=="))
    Node.objects.update(**fields)
    before = Node.objects.values().get()
    assert not beat(node, heartbeat).is_taken
    assert (Node.objects.values().get(), Part.objects.get().log_end) == (before, 0)


def test_a_bad_heartbeat_stores_nothing_and_spoils_no_other_of_its_batch(node, job, api):
    others = [ScriptedNode(f"other{number}", ["k80"]) for number in range(5)]
    output = NewOutput(node.attempts[job].key, 1, 0, "eA==")
    bodies = [
        b"{",
        wire.encode(next_heartbeat(others[1], replace(output, log_base64="eQ=="))),
        wire.encode(replace(next_heartbeat(others[2]), protocol_version=1)),
        wire.encode(next_heartbeat(others[3], replace(output, log_size=-1))),
        wire.encode(next_heartbeat(others[4])),
    ]
    own = wire.encode(next_heartbeat(node, output))
    sent = zip([*others, node, node], [*bodies, own, own], strict=True)
    batch = [heartbeats._Sent(digest_of(sender.token), body) for sender, body in sent]
    with CaptureQueriesContext(connection) as queries:
        replies = heartbeats._answer(batch)
    assert [reply.is_taken for reply in replies] == [False] * 4 + [True, True, False]
    assert log_of(api, job) == "x"
    assert len(queries) <= 9


def test_a_heartbeat_waits_for_no_lock(node, job):
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time")

    def beat_apart():
        try:
            connection.cursor().execute("SET lock_timeout = '2s'")
            return beat(node, heartbeat).is_taken
        finally:
            connection.close()

    heartbeat = next_heartbeat(node, NewOutput(node.attempts[job].key, 1, 0, "eA=="))
    with ThreadPoolExecutor() as pool:
        for model in (Node, Part):
            with transaction.atomic():
                model.objects.select_for_update().get()
                assert not pool.submit(beat_apart).result()
        assert pool.submit(beat_apart).result()
