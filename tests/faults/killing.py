"""Finds the processes that a run started, and kills them as a crash would."""

import os
import signal
from contextlib import suppress
from pathlib import Path

from gogh_agent.system import processes
from tests.support.waiting import wait_for


def children(pid, running=b""):
    """The live children whose command line holds these bytes."""
    return [
        status.process.pid
        for status in processes.everyone()
        if status.parent_pid == pid
        and not status.dead
        and running in _read(status.process.pid, "cmdline")
    ]


def with_children(pid):
    return [pid, *children(pid)]


def kill(pids):
    victims = _identified(pids)
    assert victims, "there was no process to kill"
    for victim in victims:
        processes.send(victim, signal.SIGKILL)
    wait_until_gone([victim.pid for victim in victims], "killed processes to go")


def wait_until_gone(pids, what):
    leaving = _identified(pids)
    wait_for(lambda: not any(map(processes.is_alive, leaving)), what)


def marked(mark):
    """The command line of each live process, by pid, whose environment holds this text."""
    return {
        pid: _read(pid, "cmdline").replace(b"\0", b" ").decode(errors="replace")[:200]
        for pid in (status.process.pid for status in processes.everyone() if not status.dead)
        if pid != os.getpid() and mark.encode() in _read(pid, "environ")
    }


def _identified(pids):
    return [status.process for status in map(processes.status, pids) if status]


def _read(pid, name):
    with suppress(OSError):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""
