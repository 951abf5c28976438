"""Lets `ssh`, and so an editor's remote mode, reach a job as the host gogh-ID."""

from __future__ import annotations

import contextlib
import os
import shlex
import socket
import sys
import threading
from argparse import Namespace
from pathlib import Path

from gogh_client.api import jobs
from gogh_client.api.references import Reference
from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.cli.server import Server
from gogh_client.cli.sessions import tunnels

_PREFIX = "gogh-"
_PIECE_BYTES = 256 * 1024


def config(options: Namespace) -> None:
    """The patterns take a digit, so that a machine named gogh-server keeps its own settings."""
    program = shlex.quote(str(Path(sys.argv[0]).absolute())).replace("%", "%%")
    lines = [
        "Host " + " ".join(f"{_PREFIX}{digit}*" for digit in range(1, 10)),
        f"    ProxyCommand {program} ssh-proxy '%n'",
        "    # GOGH's server vouches for both ends, and each job has a new key.",
        "    StrictHostKeyChecking no",
        "    UserKnownHostsFile /dev/null",
        "    LogLevel ERROR",
    ]
    terminal.print_result(options.json, {"config": "\n".join([*lines, ""])}, lines)


def proxy(options: Namespace) -> None:
    try:
        job = Reference.parse(options.host.removeprefix(_PREFIX))
    except ValueError:
        raise UsageError(f"A job's host name is like {_PREFIX}12, not {options.host}.") from None
    server = Server()
    with tunnels.open_one(server, jobs.id_of(server, job)).link as link:
        threading.Thread(target=_send, args=[link], daemon=True).start()
        with contextlib.suppress(OSError):
            while data := link.recv(_PIECE_BYTES):
                terminal.write_bytes(data)


def _send(link: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, _PIECE_BYTES):
            link.sendall(data)
        link.shutdown(socket.SHUT_RDWR)
