"""An agent and a server with different protocol versions, and state that 0.2.0 stored."""

import json

import pytest
from django.test import Client

from gogh_agent.store.state import State
from gogh_agent.system import atomic_files
from gogh_common import wire
from gogh_common.protocol import JOIN_PATH, PROTOCOL_VERSION, Handshake
from gogh_web.accounts.enrolment import add_user
from gogh_web.accounts.models import User
from gogh_web.cluster.models import Gpu, Node
from gogh_web.operations import invitations, submission
from tests.support.scripted_node import ScriptedNode
from tests.web.planning import snapshot

UPGRADE_THE_NODE = f"version 1 and the server has {PROTOCOL_VERSION}: upgrade gogh-node"


def report_of_0_2_0(node, **fields):
    """No version, and a body that this server could not read."""
    sender = {"state_id": node.state_id, "agent_version": "0.2.0", "attempts": [{"stretches": []}]}
    return json.dumps(sender | fields).encode()


@pytest.fixture
def scripted(transactional_db):
    add_user("admin", admin=True)
    return ScriptedNode("gpu-1", ["v100"])


def test_an_outdated_agent_is_refused_and_its_node_says_why_until_it_is_upgraded(scripted, caplog):
    scripted.fall_silent()
    for _ in range(2):
        response = scripted.post(report_of_0_2_0(scripted))
        assert response.status_code == 409
        assert UPGRADE_THE_NODE in response.json()["detail"]
    assert caplog.text.count(UPGRADE_THE_NODE) == 1
    node = Node.objects.get()
    assert (node.status, node.agent_version, node.sequence) == ("online", "0.2.0", 1)
    assert UPGRADE_THE_NODE in Gpu.objects.get().unavailable
    scripted.report()
    assert Gpu.objects.get().unavailable == ""


def test_a_round_leaves_the_jobs_of_an_outdated_agent_as_they_are(scripted):
    submission.submit(User.objects.get(), {"command": ["train"]})
    scripted.start_jobs()
    assert not snapshot().running[0].is_unreachable
    scripted.post(report_of_0_2_0(scripted))
    assert snapshot().running[0].is_unreachable


def test_a_newer_agent_is_told_that_the_server_needs_the_upgrade(scripted):
    response = scripted.post(report_of_0_2_0(scripted, protocol_version=PROTOCOL_VERSION + 1))
    assert "upgrade the server" in response.json()["detail"]


def test_an_outdated_agent_on_another_machine_does_not_take_the_node_out_of_service(scripted):
    assert scripted.post(report_of_0_2_0(scripted, state_id="another")).status_code == 409
    assert Gpu.objects.get().unavailable == ""


def test_an_outdated_agent_cannot_join_and_leaves_the_invitation_unused(transactional_db):
    invitation = invitations.issue(None, "gpu-2", "http://127.0.0.1")
    headers = {"Authorization": f"Bearer {invitation.token}"}
    refused = Client().post(JOIN_PATH, b"{}", "application/json", headers=headers)
    assert refused.status_code == 409
    assert UPGRADE_THE_NODE in refused.json()["detail"]
    body = wire.encode(Handshake(PROTOCOL_VERSION))
    assert Client().post(JOIN_PATH, body, "application/json", headers=headers).status_code == 200


def test_speed_samples_are_read_and_saved_under_the_keys_of_state_format_1(tmp_path):
    sample = {"index": 0, "duration_s": 3.0, "throughput": 8.0, "unit": "steps"}
    attempts = {"key": {"stretches": [sample], "stretched_until_s": 5.0}}
    stored = {"format": 1, "state_id": "id", "boot": {"id": "b", "unix_s": 0}, "attempts": attempts}
    path = tmp_path / "state.json"
    path.write_text(json.dumps(stored))
    for _ in range(2):
        state = atomic_files.load(State, path)
        ledger = state.attempts["key"]
        assert (ledger.speed_samples[0].throughput, ledger.sampled_until_s) == (8.0, 5.0)
        atomic_files.save_again(path, state)
