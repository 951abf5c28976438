"""Tells Apptainer's own processes from those of the program in its container.

Its starter is the program's parent. It passes most signals on, so a program would get a signal to
all twice. The starter's other children serve the image's files, and TERM or USR1 would end them.
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections.abc import Iterable

from gogh_agent.system import processes
from gogh_agent.system.process_tree import Tree
from gogh_agent.system.processes import Process, Status
from gogh_agent.system.procfs import read

_STARTERS = ("starter", "starter-suid")
_TITLE = b"Apptainer runtime parent"
_FILE_SERVERS = ("squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs", "gocryptfs")
_POLL_S = 0.05


def is_runtime(pid: int) -> bool:
    status = processes.status(pid)
    if status is not None and status.name in _FILE_SERVERS:
        status = processes.status(status.parent_pid)
    return _is_starter(status)


def without_runtime(tree: Iterable[Process]) -> list[Process]:
    return [process for process in tree if not is_runtime(process.pid)]


def program_of(process: Process) -> Process:
    """The process itself, unless it is a starter."""
    return next(iter(_contained(process)), process)


def resume(process: Process) -> None:
    """A starter stops itself at Ctrl-Z, and would then never see its program end."""
    is_stopped = read(f"/proc/{process.pid}/stat").rpartition(b") ")[2].startswith(b"T")
    if is_stopped and _is_starter(processes.status(process.pid)):
        processes.send(process, signal.SIGCONT)


def signal_descendants(*signal_numbers: int) -> None:
    """Signals the processes below this one, but for Apptainer's.

    A starter takes the image's files away once its first process has ended, as a shell does at
    once. So it is paused while the others use their time to stop.
    """
    tree = processes.oldest_first(os.getpid(), processes.everyone())
    signalled = without_runtime(tree)
    held = {one: inner for one in tree if len(inner := _contained(one)) > 1}
    for starter in held:
        processes.send(starter, signal.SIGSTOP)
    for process in signalled:
        for number in signal_numbers:
            processes.send(process, number)
    if held:
        _resume_when_empty(held)


def _resume_when_empty(held: dict[Process, list[Process]]) -> None:
    """In a child, so that the caller need not poll. Without one, the final KILL ends them."""
    with contextlib.suppress(OSError):
        if os.fork():
            return
        try:
            while held:
                for starter in [one for one in held if not any(map(processes.is_alive, held[one]))]:
                    processes.send(starter, signal.SIGCONT)
                    del held[starter]
                time.sleep(_POLL_S if held else 0)
        finally:
            os._exit(0)


def _contained(process: Process) -> list[Process]:
    """What runs below a starter, with the first process first."""
    if not _is_starter(processes.status(process.pid)):
        return []
    below = filter(None, map(processes.status, Tree(process.pid).threads))
    return without_runtime(status.process for status in below)


def _is_starter(status: Status | None) -> bool:
    """Its child looks the same until it has become the program, but has no child of its own."""
    if status is None or status.name not in _STARTERS:
        return False
    pid = status.process.pid
    return read(f"/proc/{pid}/cmdline").startswith(_TITLE) and bool(Tree(pid).threads)
