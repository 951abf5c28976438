"""Forks a supervisor for each attempt's folder that the agent names, and exits with the agent.

A fork costs a twentieth of a new interpreter, and runs the code that the agent started with, even
after an upgrade. Each request comes on standard input, with a descriptor that the supervisor keeps
open until it exits.
"""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys
from pathlib import Path

from gogh_agent.store.attempt_folder import AttemptFolder, Launch
from gogh_agent.supervisor.main import open_errors, supervise
from gogh_agent.system import processes
from gogh_common import wire
from gogh_common.protocol import Assignment

FORK_SERVER_NAME = "gogh-forkserver"
SUPERVISOR_NAME = "gogh-supervisor"

_LONGEST_PATH_BYTES = 8192


def main() -> None:
    processes.take_name(FORK_SERVER_NAME)
    _warm_up()
    signal.signal(signal.SIGCHLD, lambda *_: processes.reap_children())
    with socket.socket(fileno=sys.stdin.fileno()) as requests:
        folder = _serve(requests)
    if folder is not None:
        os.open(os.devnull, os.O_RDONLY)  # The lowest free descriptor is standard input.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        processes.take_name(SUPERVISOR_NAME)
        supervise(folder)
    # Python's own tidying would write to, and so copy, every page.
    os._exit(0)


def _warm_up() -> None:
    """Fills the caches once for all forks, and stops the collector from dirtying shared pages."""
    processes.current_boot()
    wire.decode(Launch, wire.encode(Launch(Assignment("", 0, [], [], 1), "", {}, [])))
    gc.collect()
    gc.freeze()


def _serve(requests: socket.socket) -> AttemptFolder | None:
    """Returns the folder in each fork, and None in the fork server once the agent has gone."""
    while True:
        path, exit_pipes, _, _ = socket.recv_fds(requests, _LONGEST_PATH_BYTES, 1)
        if not path:
            return None
        folder = AttemptFolder(Path(os.fsdecode(path)))
        try:
            if os.fork() == 0:
                return folder
        except OSError as error:
            with contextlib.suppress(OSError), os.fdopen(open_errors(folder), "w") as errors:
                print(error, file=errors)
        for exit_pipe in exit_pipes:
            os.close(exit_pipe)
