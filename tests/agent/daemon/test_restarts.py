"""Jobs outlive the agent and the server, and nothing is run or counted twice."""

import json
import signal
import subprocess

import pytest

from gogh_agent.attempts.launcher import Launcher
from gogh_agent.system import processes
from gogh_common.protocol import PROTOCOL_VERSION, Outcome
from tests.support.waiting import wait_for

WAITING_JOB = "echo ran >> runs; echo before; until [ -e go ]; do sleep 0.02; done; echo after; "


def test_a_job_that_ends_while_the_agent_is_dead_is_reported_truly(new_node, tmp_path):
    node = new_node().start_agent()
    key = node.submit(WAITING_JOB + "exit 7", directory=str(tmp_path))
    node.first_line(key)
    node.kill_agent()
    (tmp_path / "go").touch()
    wait_for(lambda: node.attempt_folder(key).end, "the job to end")
    attempt = node.start_agent().finished(key)
    assert (attempt.ending.outcome, attempt.ending.exit_code) == (Outcome.EXITED, 7)
    assert node.log(key) == "before\nafter\n"
    assert (tmp_path / "runs").read_text() == "ran\n"
    ran_s = attempt.started_ago_s - attempt.ending.ago_s
    assert 0 < sum(attempt.energy_mj.values()) <= 1000 * 150 * ran_s + 10
    sequences = [report.sequence for report in node.server.reports]
    assert sequences == sorted(set(sequences))
    identities = {(report.state_id, report.gpus[0].uuid) for report in node.server.reports}
    assert len(identities) == 1


def test_stopping_the_agent_leaves_the_job_running_and_stoppable(new_node, tmp_path):
    node = new_node().start_agent()
    key = node.submit(WAITING_JOB, directory=str(tmp_path))
    node.first_line(key)
    assert node.kill_agent(signal.SIGTERM) == 0
    assert node.server.latest[key].ending is None
    assert processes.is_alive(node.attempt_folder(key).start.command)
    node.cancel(key)
    assert node.start_agent().finished(key).ending.outcome == Outcome.STOPPED


def test_a_command_runs_once_however_many_supervisors_are_started(new_node, tmp_path):
    node = new_node().start_agent()
    key = node.submit(WAITING_JOB, directory=str(tmp_path))
    node.wait(lambda: node.attempt_folder(key).read_launch(), "the intent to be on disk")
    node.kill_agent()
    folder = node.attempt_folder(key)
    launcher = Launcher(house=lambda pid: None)
    rivals = [launcher.start(folder, folder.read_launch()) for _ in range(3)]
    launcher.close()
    wait_for(lambda: sum(rival.is_closed() for rival in rivals) >= 2, "the losers to exit")
    assert folder.errors_path.read_text() == ""
    node.start_agent()
    (tmp_path / "go").touch()
    assert node.finished(key).ending.exit_code == 0
    wait_for(lambda: all(rival.is_closed() for rival in rivals), "the winner to exit")
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_reboot_loses_the_job_and_signals_no_process_of_the_new_boot(new_node, tmp_path):
    node = new_node().start_agent()
    key = node.submit(WAITING_JOB, directory=str(tmp_path))
    node.first_line(key)
    node.kill_agent()
    folder = node.attempt_folder(key)
    for path in (folder.claim_path, node.state / "state.json"):
        record = json.loads(path.read_text())
        record["boot"] = {"id": "an earlier boot", "unix_s": record["boot"]["unix_s"] - 1e8}
        path.write_text(json.dumps(record))
    try:
        ending = node.start_agent().finished(key).ending
        assert (ending.outcome, ending.detail) == (Outcome.LOST, "the node restarted")
        assert processes.is_alive(folder.start.command)
        assert node.server.reports[-1].gpus[0].unmetered_s > 0
    finally:
        (tmp_path / "go").touch()


def test_no_bad_reply_changes_anything_and_each_cause_is_logged_once(new_node, tmp_path):
    node = new_node()
    # Through a proxy the path is a whole URL, which the server refuses.
    node.environment.update(http_proxy=node.server.url, no_proxy="", NO_PROXY="")
    key = node.start_agent().submit(WAITING_JOB, directory=str(tmp_path))
    node.first_line(key)
    faults = {
        "Token revoked.": (401, b'{"detail": "Token revoked."}'),
        "Another agent": (409, b'{"detail": "Another agent uses this token."}'),
        "makes no sense": (200, b'{"protocol_version": %d, "receipts": []}' % PROTOCOL_VERSION),
        "upgrade the server": (200, b'{"revision": 9, "assignments": [], "receipts": []}'),
        "redirects": (302, b"", [("Location", node.server.url + "/elsewhere")]),
    }
    for cause, fault in faults.items():
        node.server.refused.clear()
        node.server.fault = fault
        node.wait(lambda: len(node.server.refused) >= 2, "the agent to try again")
        node.server.fault = None
        node.next_report()
        assert node.agent_log().count(cause) == 1
    assert "/elsewhere" not in node.server.fetched
    (tmp_path / "go").touch()
    assert node.finished(key).ending.exit_code == 0
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_assignments_starts_output_and_ends_do_not_wait_for_the_report_interval(new_node, tmp_path):
    node = new_node().start_agent()
    node.server.interval_s = 3600.0
    seen = len(node.server.reports)
    node.wait(lambda: len(node.server.reports) > seen, "the long interval to be ordered")
    key = node.submit(WAITING_JOB, directory=str(tmp_path))
    wait_for(lambda: node.log(key), "output", timeout_s=25)
    (tmp_path / "go").touch()
    wait_for(lambda: key in node.server.complete, "the end", timeout_s=25)


def refusal(node, *arguments):
    command = [*node.command, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == 1, result.stderr
    return result.stderr


def test_a_state_directory_takes_one_agent(node):
    assert "another agent" in refusal(node)


@pytest.mark.parametrize(
    ("file_name", "content", "cause"),
    [
        ("token", "", "must hold the node's token"),
        ("simulation.json", '{"format": 1, "gpus": [{"gpu_type": "a"}]}', "memory_gb: missing"),
        ("state/state.json", '{"format": 2}', "upgrade"),
        ("state/state.json", "{", "damaged"),
    ],
)
def test_a_bad_file_is_named_in_one_line_and_left_alone(new_node, file_name, content, cause):
    node = new_node()
    node.state.mkdir()
    (node.folder / file_name).write_text(content)
    message = refusal(node)
    assert cause in message
    assert file_name in message
    assert (node.folder / file_name).read_text() == content
