"""Runs the admin's commands beside the worker, which never waits for one.

Only a failure says anything. Whether a node is asleep or awake is known from its reports.
"""

import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import IO, NamedTuple

from gogh_web.infra.report_bounds import storable

# This also spreads the inrush current of a rack that wakes.
MOST_AT_ONCE = 16
TIMEOUT_S = 60.0
_LAST_BYTES = 300


class Failure(NamedTuple):
    node_id: int
    started_at: datetime
    detail: str


@dataclass(frozen=True)
class _Command:
    started_at: datetime
    process: subprocess.Popen[bytes]
    output: IO[bytes]


_running: dict[int, _Command] = {}
_unstarted: list[Failure] = []


def may_start(node_id: int) -> bool:
    return node_id not in _running and len(_running) < MOST_AT_ONCE


def start(command: Sequence[str], node_id: int, name: str, now: datetime) -> None:
    """The node's name is the last argument, and no shell reads it.

    `timeout` ends a command that hangs, also once this process is gone.
    """
    if not command:
        _unstarted.append(Failure(node_id, now, "GOGH_WAKE_COMMAND is not set"))
        return
    output = tempfile.TemporaryFile()  # noqa: SIM115  `failures` closes it.
    try:
        process = subprocess.Popen(
            ["timeout", "--signal=KILL", f"{TIMEOUT_S:g}", *command, name],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    except OSError as error:
        output.close()
        _unstarted.append(Failure(node_id, now, str(error)))
    else:
        _running[node_id] = _Command(now, process, output)


def failures() -> Iterator[Failure]:
    """Since the last call."""
    while _unstarted:
        yield _unstarted.pop()
    for node_id, command in list(_running.items()):
        if (code := command.process.poll()) is None:
            continue
        del _running[node_id]
        ending = f"exit code {code}" if code >= 0 else f"killed, as after {TIMEOUT_S:g} s"
        with command.output as output:
            output.seek(max(0, output.seek(0, os.SEEK_END) - _LAST_BYTES))
            words = " ".join(storable(output.read().decode(errors="replace"), _LAST_BYTES).split())
        if code != 0:
            yield Failure(node_id, command.started_at, ": ".join(filter(None, [ending, words])))
