"""What keeps a machine awake, seen in real processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from unittest import mock

import pytest

from gogh_agent.system import machine_use, processes
from tests.support.needs import missing

SOME_UID = 61_234
WAIT = "import os, sys; {}; print(os.getpid(), flush=True); sys.stdin.read()"


@contextmanager
def process(setup):
    """A grandchild, since the agent's own children do not count."""
    command = ["sh", "-c", '"$@"; :', "sh", sys.executable, "-c", WAIT.format(setup)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        yield processes.status(int(shell.stdout.readline()))


@pytest.fixture
def as_a_service():
    if os.geteuid():
        missing("only root can start a process of another user")
    return "open('/proc/self/loginuid', 'wb', 0).write(b'%d')"


def test_a_login_and_a_persons_process_keep_it_awake_and_a_daemon_does_not(as_a_service):
    no_login = as_a_service % (2**32 - 1)
    for setup, expected in (
        (as_a_service % SOME_UID, "it has a login session"),
        (as_a_service % 0, "it has a login session"),
        (f"{no_login}; os.setuid({SOME_UID})", "a user's process runs there"),
        (no_login, ""),
    ):
        with process(setup) as found:
            named = f" ({found.name}, pid {found.process.pid})" * bool(expected)
            assert machine_use.use_by(found) == expected + named


def test_a_copy_from_an_ended_job_keeps_it_awake():
    with process(
        f"open('/proc/self/comm', 'wb', 0).write(b'{processes.SESSION_HOST_NAME}')"
    ) as found:
        assert machine_use.use_by(found) == "a user is copying files"


def test_an_agent_that_sees_only_its_own_processes_keeps_the_machine_awake():
    with mock.patch.object(processes, "everyone", return_value=[processes.status(os.getpid())]):
        assert "cannot see" in machine_use.MachineUse().reason()


@pytest.mark.parametrize(("busy_s", "reason"), [(1.0, ""), (8.0, "its processors are busy")])
def test_busy_processors_keep_it_awake(busy_s, reason):
    kernel = processes.Status(processes.Process(2, 0), "kthreadd", 0, 0, False)
    with (
        mock.patch.object(processes, "everyone", return_value=[kernel]),
        mock.patch.object(machine_use, "_busy_s", side_effect=[0.0, busy_s]),
        mock.patch.object(machine_use.time, "monotonic", side_effect=[0.0, 10.0]),
    ):
        assert machine_use.MachineUse().reason() == reason
