"""An attempt's folder, through which the agent and the supervisor talk.

Each record is written once, in this order: launch (agent), claim, start, end (supervisor). Only
the process that creates the claim may run the command, which is why it never runs twice.
"""

from __future__ import annotations

import contextlib
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from gogh_agent import stored
from gogh_agent.processes import Boot, Process
from gogh_agent.protocol import Assignment, Outcome

FOLDER_VARIABLE = "GOGH_ATTEMPT"
HOOKS_VARIABLE = "GOGH_PROGRESS_PIPE"
# Not SIGTERM, which is how a machine that shuts down ends a job that nobody wanted stopped.
STOP_SIGNAL = signal.SIGUSR1


@dataclass(frozen=True)
class Launch:
    """An assignment, and what this node made of it."""

    assignment: Assignment
    directory: str
    environment: dict[str, str]
    cores: list[int]


@dataclass(frozen=True)
class Claim:
    """`supervisor` is None where the agent took the claim to rule out a start."""

    boot: Boot
    supervisor: Process | None


@dataclass(frozen=True)
class Start:
    time_s: float
    command: Process


@dataclass(frozen=True)
class End:
    boot: Boot
    time_s: float
    outcome: Outcome
    exit_code: int | None = None
    detail: str = ""


class AttemptFolder:
    """The paths in one folder, and the records that were there at the last `refresh`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.launch_path = path / "launch.json"
        self.claim_path = path / "claim.json"
        self.start_path = path / "start.json"
        self.end_path = path / "end.json"
        self.hooks_path = path / "hooks"
        self.log_path = path / "log"
        self.progress_path = path / "progress"
        self.errors_path = path / "supervisor-errors"
        self.claim: Claim | None = None
        self.start: Start | None = None
        self.end: End | None = None

    def read_launch(self) -> Launch | None:
        return stored.load(Launch, self.launch_path)

    def refresh(self) -> None:
        if self.end is not None:
            return
        # Newest first, so that a record is never seen without those that came before it.
        self.end = stored.load(End, self.end_path)
        self.start = self.start or stored.load(Start, self.start_path)
        self.claim = self.claim or stored.load(Claim, self.claim_path)

    @property
    def started_s(self) -> float | None:
        if self.start is None or self.claim is None:
            return None
        return self.claim.boot.on_current_clock(self.start.time_s)

    @property
    def ended_s(self) -> float | None:
        return None if self.end is None else self.end.boot.on_current_clock(self.end.time_s)

    def wake_agent(self) -> None:
        with contextlib.suppress(OSError):
            descriptor = os.open(wake_path(self.path.parent.parent), os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, b".")
            finally:
                os.close(descriptor)


def attempts_path(state_directory: Path) -> Path:
    return state_directory / "attempts"


def wake_path(state_directory: Path) -> Path:
    return state_directory / "wake"


def open_pipe(path: Path) -> int:
    """Make a named pipe and open both ends, so that it never blocks and never reads as closed."""
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)
