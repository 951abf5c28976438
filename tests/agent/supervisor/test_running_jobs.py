"""What a job sees, how it is stopped, and how its end is reported."""

import json
import os
import signal
import stat
import sys
from pathlib import Path

import pytest

from gogh_agent.supervisor.diagnosis import explain_exit
from gogh_agent.system import processes
from gogh_common import wire
from gogh_common.protocol import Assignment, DesiredState, Outcome
from tests.agent.stand_in import STUBBORN_ORPHAN, TOKEN


def test_a_job_reports_its_output_exit_code_and_energy(node):
    attempt = node.run("echo out; echo error >&2; exit 3")
    assert (attempt.ending.outcome, attempt.ending.exit_code) == (Outcome.EXITED, 3)
    assert node.log(attempt.key) == "out\nerror\n"
    assert attempt.started_ago_s > attempt.ending.ago_s
    assert sum(attempt.energy_mj.values()) > 0


def test_a_job_gets_a_clean_environment_and_its_own_cores(node):
    code = "import json, os; print(json.dumps([dict(os.environ), len(os.sched_getaffinity(0))]))"
    given = {"DATA": "a b; $HOME", "OMP_NUM_THREADS": "7", "CUDA_VISIBLE_DEVICES": "5"}
    attempt = node.run([sys.executable, "-c", code], gpus=(1, 0), environment=given)
    seen, cores = json.loads(node.log(attempt.key))
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["CUDA_DEVICE_ORDER"]) == ("0,1", "PCI_BUS_ID")
    assert (seen["DATA"], seen["OMP_NUM_THREADS"]) == ("a b; $HOME", "7")
    assert (seen["GOGH_CPUS"], cores, seen["PYTHONUNBUFFERED"]) == ("1", 1, "1")
    assert f"attempt-{seen['GOGH_JOB_ID']}" == attempt.key
    assert "GOGH_SECRET_KEY" not in seen
    assert TOKEN not in node.log(attempt.key)


def test_the_program_is_found_on_the_jobs_own_path(node, tmp_path):
    (tmp_path / "tool").write_text("#!/bin/sh\npwd\n")
    (tmp_path / "tool").chmod(0o755)
    attempt = node.run(["tool"], environment={"PATH": str(tmp_path)}, directory=str(tmp_path))
    assert node.log(attempt.key) == f"{tmp_path}\n"


def test_a_directory_made_for_a_job_stays_only_if_it_holds_files(node):
    keys = [node.submit("pwd; echo 1 > result"), node.submit("pwd")]
    used, unused = (Path(node.first_line(key)) for key in keys)
    node.wait(lambda: not any(node.state.glob("attempts/*")), "the attempts to be forgotten")
    node.wait(lambda: not unused.exists(), "the empty directory to go")
    assert (used / "result").read_text() == "1\n"


@pytest.mark.parametrize(
    ("command", "directory", "exit_code", "named"),
    [
        (["no-such-program"], "", 127, "no-such-program was not found"),
        (["true"], "/no/such/place", 127, "directory /no/such/place does not exist"),
        ([__file__], "", 126, f"{__file__} cannot be run"),
        (["echo", "a\0b"], "", 126, "null byte"),
        ([], "", 126, "empty"),
    ],
)
def test_a_command_that_cannot_start_says_why(node, command, directory, exit_code, named):
    attempt = node.run(command, directory=directory)
    assert attempt.ending.outcome == Outcome.COULD_NOT_START
    assert (attempt.ending.exit_code, attempt.started_ago_s) == (exit_code, None)
    assert named in attempt.ending.detail
    assert named in node.log(attempt.key)


def test_a_gpu_that_is_not_there_is_the_nodes_fault(node):
    ending = node.run("true", gpus=["GPU-elsewhere"]).ending
    assert ending.outcome == Outcome.LAUNCH_FAILED
    assert "GPU-elsewhere" in ending.detail


@pytest.mark.parametrize(
    ("script", "outcome", "exit_code"),
    [
        ("echo 'RuntimeError: CUDA out of memory.'; exit 1", Outcome.GPU_OUT_OF_MEMORY, 1),
        ("echo 'CUDA out of memory, trying a smaller batch'", Outcome.EXITED, 0),
        ("echo MemoryError; exit 1", Outcome.OUT_OF_MEMORY, 1),
        ("kill -SEGV $$", Outcome.EXITED, 139),
    ],
)
def test_failures_get_distinct_reasons(node, script, outcome, exit_code):
    ending = node.run(script).ending
    assert (ending.outcome, ending.exit_code) == (outcome, exit_code)


def test_a_kill_is_out_of_memory_only_if_the_kernel_counted_one():
    assert explain_exit(137, b"", kernel_killed=True).outcome == Outcome.OUT_OF_MEMORY
    assert explain_exit(137, b"", kernel_killed=False).outcome == Outcome.EXITED
    assert explain_exit(1, b"", kernel_killed=True).outcome == Outcome.EXITED


def test_the_time_limit_is_term_and_then_kill(node):
    script = "trap 'echo warned' TERM; while :; do sleep 0.05; done"
    attempt = node.run(script, time_limit_s=0.4, stop_grace_s=0.4)
    assert (attempt.ending.outcome, attempt.ending.exit_code) == (Outcome.TIME_LIMIT, 137)
    assert "warned" in node.log(attempt.key)
    assert attempt.started_ago_s - attempt.ending.ago_s >= 0.8


def test_a_stubborn_orphan_is_gone_after_a_success(node, tmp_path):
    script = STUBBORN_ORPHAN + "until [ -e go ]; do sleep 0.02; done"
    key = node.submit(script, stop_grace_s=0.1, directory=str(tmp_path))
    orphan = processes.identify(int(node.first_line(key)))
    (tmp_path / "go").touch()
    ending = node.finished(key).ending
    assert (ending.outcome, ending.exit_code) == (Outcome.EXITED, 0)
    assert not processes.is_alive(orphan)


def test_a_cancel_ends_the_whole_tree_spares_the_partner_and_is_no_success(node):
    partner_key = node.submit("echo $$; exec sleep 100")
    key = node.submit("trap 'exit 0' TERM; " + STUBBORN_ORPHAN + "sleep 100", stop_grace_s=0.1)
    partner, orphan = (processes.identify(int(node.first_line(one))) for one in (partner_key, key))
    node.cancel(key)
    assert node.finished(key).ending.outcome == Outcome.STOPPED
    assert not processes.is_alive(orphan)
    assert processes.is_alive(partner)
    node.cancel(partner_key)
    assert node.finished(partner_key).ending.exit_code == 128 + signal.SIGTERM


def test_a_reused_pid_is_another_process():
    own = processes.identify(os.getpid())
    assert processes.is_alive(own)
    assert not processes.is_alive(processes.Process(own.pid, own.start_ticks - 1))


def test_a_killed_supervisor_leaves_no_process_behind_its_lost_job(node):
    key = node.submit(STUBBORN_ORPHAN + "exec env -i sleep 100", stop_grace_s=0.1)
    orphan = processes.identify(int(node.first_line(key)))
    node.wait(lambda: node.attempt_folder(key).start, "the start to be recorded")
    folder = node.attempt_folder(key)
    processes.send(folder.claim.supervisor, signal.SIGKILL)
    assert node.finished(key).ending.outcome == Outcome.LOST
    assert not processes.is_alive(orphan)
    assert not processes.is_alive(folder.start.command)


@pytest.mark.parametrize(
    ("supervisor_too", "outcome"), [(True, Outcome.LOST), (False, Outcome.EXITED)]
)
def test_a_shutdown_that_terminates_everything_is_not_the_jobs_failure(
    node, supervisor_too, outcome
):
    key = node.submit("exec sleep 100")
    node.wait(lambda: node.attempt_folder(key).start, "the start to be recorded")
    folder = node.attempt_folder(key)
    supervisor, command = folder.claim.supervisor, folder.start.command
    # Held still, the supervisor finds the command already dead when it sees its own signal.
    processes.send(supervisor, signal.SIGSTOP)
    processes.send(command, signal.SIGTERM)
    node.wait(lambda: not processes.is_alive(command), "the command to die")
    if supervisor_too:
        processes.send(supervisor, signal.SIGTERM)
    processes.send(supervisor, signal.SIGCONT)
    assert node.finished(key).ending.outcome == outcome


def test_assignments_of_many_megabytes_are_carried_out(new_node):
    node = new_node().start_agent()
    # As long as the assignments of a node full of the largest jobs that the server takes.
    padding = b" " * 128 * 1024 * 1024
    assignment = Assignment("large", 1, ["true"], [node.server.reports[-1].gpus[0].uuid], 1)
    node.server.fault = (200, padding + wire.encode(DesiredState(1, [assignment], [], 0.1)))
    node.wait(lambda: any(report.attempts for report in node.server.refused), "the job to start")
    assert node.server.refused[-1].attempts[0].key == "large"


def test_state_is_private_and_versioned(node):
    key = node.submit("echo started; exec sleep 100")
    node.first_line(key)
    records = [node.state / "state.json", *(node.state / "attempts" / key).glob("*.json")]
    assert [json.loads(path.read_bytes())["format"] for path in records] == [1] * len(records)
    for path in [node.state, *records, *(node.state / "attempts").rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) in (0o600, 0o700), path
    node.cancel(key)
    node.finished(key)
