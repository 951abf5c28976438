"""Supervisors are copies of a fork server process, and news is reported with few reports."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gogh_agent
from gogh_agent.attempts import launcher
from gogh_agent.daemon import loop
from gogh_agent.daemon.long_poll import LongPoll
from gogh_agent.supervisor.fork_server import FORK_SERVER_NAME
from gogh_agent.system import processes
from gogh_common.protocol import Outcome
from tests.support.waiting import wait_for

PACKAGE = Path(gogh_agent.__file__).parent
SLEEPER = "echo $$; exec sleep 100"


def fork_server_of(node):
    def find():
        children = (one for one in processes.everyone() if one.parent_pid == node.agent.pid)
        return next((one.process for one in children if one.name == FORK_SERVER_NAME), None)

    return wait_for(find, "the template")


def slow_down_reports(node):
    node.server.interval_s = 3600.0
    seen = len(node.server.reports)
    node.cancel("none")
    node.wait(lambda: len(node.server.reports) > seen, "the long interval to be ordered")


def test_a_killed_fork_server_costs_no_job_and_one_never_outlives_its_agent(new_node):
    node = new_node().start_agent()
    running = node.submit(SLEEPER)
    node.first_line(running)
    first = fork_server_of(node)
    processes.send(first, signal.SIGKILL)
    wait_for(lambda: not processes.is_alive(first), "the template to die")
    assert node.run("exit 3", gpus=[1]).ending.exit_code == 3
    second = fork_server_of(node)
    node.kill_agent()
    wait_for(lambda: not processes.is_alive(second), "the template to follow the agent")
    assert processes.is_alive(node.attempt_folder(running).start.command)


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="`dataclasses` then always uses `inspect`")
def test_the_fork_server_loads_none_of_the_modules_that_it_defers():
    files = f"[vars(sys.modules[name]).get('__file__') for name in {launcher._DEFERRED}]"
    code = launcher._CODE.replace("; main()", f"; print(*{files})")
    command = [sys.executable, *launcher._FLAGS, "-c", code, PACKAGE.parent]
    assert set(subprocess.check_output(command, text=True).split()) == {"None"}


def test_a_request_that_dies_with_the_fork_server_is_a_failed_launch(node):
    fork_server = fork_server_of(node)
    processes.send(fork_server, signal.SIGSTOP)
    key = node.submit("true")
    node.wait(lambda: key in node.server.latest, "the attempt to be accepted")
    processes.send(fork_server, signal.SIGKILL)
    assert node.finished(key).ending.outcome == Outcome.LAUNCH_FAILED
    assert node.run("true").ending.exit_code == 0


def test_a_supervisor_has_its_own_session_and_holds_nothing_of_the_agents(node):
    key = node.submit(SLEEPER)
    command = int(node.first_line(key))
    supervisor = node.attempt_folder(key).claim.supervisor.pid
    assert os.getsid(supervisor) == supervisor
    held = [str(link.readlink()) for link in Path(f"/proc/{supervisor}/fd").iterdir()]
    assert not [name for name in held if name.startswith("socket:") or name.endswith("/lock")]
    assert b"GOGH_SECRET_KEY" not in Path(f"/proc/{supervisor}/environ").read_bytes()
    assert sorted(link.name for link in Path(f"/proc/{command}/fd").iterdir()) == ["0", "1", "2"]
    node.cancel(key)
    node.finished(key)


def test_jobs_start_while_the_package_is_being_replaced(new_node, tmp_path):
    installed = shutil.copytree(PACKAGE.parent, tmp_path / "installed")
    node = new_node()
    node.spawn_options["cwd"] = installed
    assert node.start_agent().run("true").ending.exit_code == 0
    assert os.fsencode(installed) in Path(f"/proc/{fork_server_of(node).pid}/cmdline").read_bytes()
    shutil.rmtree(installed)
    attempt = node.run("echo 1.00it/s; exit 5", output="copy")
    assert attempt.ending.outcome == Outcome.EXITED
    assert attempt.ending.exit_code == 5


def test_short_jobs_are_reported_together_and_only_once(new_node):
    node = new_node(gpus=4)
    patient = "from gogh_agent.cli import main; from gogh_agent.daemon import report_schedule; "
    patient += "report_schedule._LINGER_S = 60; main.main()"
    node.command[1:3] = ["-c", patient]
    slow_down_reports(node.start_agent())
    with node.server.changed:
        keys = [node.submit("true", gpus=[gpu]) for gpu in range(4)]
    node.finished(keys[0])
    node.finished(node.submit("true"))
    mentions = [report for report in node.server.reports if report.attempts]
    assert [len(report.attempts) for report in mentions] == [4, 1]


def test_output_alone_waits_for_the_interval_that_the_server_gives_and_an_end_does_not(
    new_node, tmp_path
):
    node = new_node().start_agent()
    node.server.output_interval_s = 3600.0
    slow_down_reports(node)
    script = "until [ -e talk ]; do sleep 0.02; done; echo hi; touch said; exec sleep 100"
    key = node.submit(script, directory=str(tmp_path))
    node.wait(lambda: getattr(node.server.latest.get(key), "started_ago_s", None), "the start")
    (tmp_path / "talk").touch()
    wait_for((tmp_path / "said").exists, "the job to print")
    time.sleep(2 * loop.TICK_S)
    assert node.log(key) == ""
    node.signal_command(key, signal.SIGKILL)
    node.finished(key)
    assert node.log(key) == "hi\n"


class ScriptedLink:
    """Answers each long poll with the next revision, after `meanwhile` has run."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    def wait(self, revision):
        self.asked.append(revision)
        heard, meanwhile = self.answers.pop(0) if self.answers else (0, lambda: time.sleep(3600))
        meanwhile()
        return heard


def test_a_change_is_news_unless_a_reply_has_brought_it_and_a_revision_may_fall():
    link = ScriptedLink((2, lambda: watch.follow(3)), (4, list), (1, list))
    watch = LongPoll(link, on_news=list)
    watch.start()
    watch.follow(1)
    wait_for(lambda: watch.has_news, "news of revision 4")
    assert link.asked == [1, 3]
    watch.follow(3)
    assert watch.has_news
    watch.follow(4)
    wait_for(lambda: watch.has_news, "news of the restored server's revision")
    assert link.asked == [1, 3, 4]
