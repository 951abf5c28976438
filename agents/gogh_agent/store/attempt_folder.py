"""An attempt's folder, through which the agent and the supervisor talk.

The records are written in this order: launch (by the agent), then claim, start and end (by the
supervisor). Only the launch is rewritten, when the assignment changes. Only the process that
creates the claim may run the command, so it never runs twice. A supervisor outlives upgrades, so
these records must stay readable by the last release, and theirs by this one.
"""

from __future__ import annotations

import os
import signal
from dataclasses import dataclass, field
from pathlib import Path

from gogh_agent.system import atomic_files
from gogh_agent.system.cgroup import CgroupPlan
from gogh_agent.system.processes import Boot, Process
from gogh_common.protocol import Assignment, Outcome, SaveOutcome

FOLDER_VARIABLE = "GOGH_ATTEMPT_FOLDER"
HOOKS_VARIABLE = "GOGH_PROGRESS_PIPE"
CHECKPOINTS_VARIABLE = "GOGH_CHECKPOINT_DIR"
# Not SIGTERM, which is how a machine that shuts down ends a job that nobody wanted stopped.
STOP_SIGNAL = signal.SIGUSR1
# Makes a supervisor read the launch record again.
REVISED_SIGNAL = signal.SIGHUP


@dataclass(frozen=True)
class Server:
    """How this node reaches the server."""

    url: str
    ca_file: str = ""


@dataclass(frozen=True)
class Launch:
    """An assignment, with the directory, environment and cores that this node chose.

    `probe_cores` replace `cores` until `probe_until_s`, so a probe ends even if the agent is down.
    `shares_cores` says that another job has some of the cores too. With `switches`, the job runs as
    the assignment's user, and the supervisor fills in what depends on that account, including
    `directory`.

    A job that `borrows` has no GPU, on a node that has some. It `yields` while some of its cores
    belong to a job with a GPU. `scratch` is its temporary folder. `network_variables` are the
    agent's own, which name its proxy and the system's certificate authorities.
    """

    assignment: Assignment
    directory: str
    environment: dict[str, str]
    cores: list[int]
    service_port: int | None = None
    master_port: int | None = None
    cgroup: CgroupPlan | None = None
    probe_cores: list[int] = field(default_factory=list)
    probe_until_s: float = 0.0
    shares_cores: bool = False
    switches: bool = False
    borrows: bool = False
    yields: bool = False
    scratch: str = ""
    server: Server | None = None
    network_variables: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def reported_port(self) -> int | None:
        return self.master_port if self.assignment.gang else self.service_port

    @property
    def is_held(self) -> bool:
        """Whether it is a part of a gang that may not start yet."""
        gang = self.assignment.gang
        return gang is not None and not (gang.go and gang.master_port)


@dataclass(frozen=True)
class Claim:
    """`supervisor` is None if the agent took the claim to prevent a start."""

    boot: Boot
    supervisor: Process | None


@dataclass(frozen=True)
class Start:
    """When the command started. `note` is for the job's owner."""

    time_s: float
    command: Process
    note: str = ""


@dataclass(frozen=True)
class End:
    """Written once no process of the job is left."""

    boot: Boot
    time_s: float
    outcome: Outcome
    exit_code: int | None = None
    detail: str = ""
    save: SaveOutcome | None = None


class AttemptFolder:
    """The paths in one folder, and the records that were there at the last `refresh`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.launch_path = path / "launch.json"
        self.claim_path = path / "claim.json"
        self.start_path = path / "start.json"
        self.end_path = path / "end.json"
        self.ready_path = path / "ready"
        self.log_path = path / "log"
        self.progress_path = path / "progress"
        self.programs_path = path / "programs"
        self.usage_path = path / "usage"
        self.tickets_path = path / "tickets"
        self.activity_path = path / "activity"
        self.awaits_input_path = path / "awaits-input"
        self.errors_path = path / "supervisor-errors"
        self.claim: Claim | None = None
        self.start: Start | None = None
        self.end: End | None = None
        self.is_ready = False

    def create(self, launch: Launch) -> None:
        """Also reserves disk space for the end record. On an OSError it leaves nothing behind.

        Nothing is flushed to disk until `take`, so the agent waits for no disk here.
        """
        try:
            self.path.mkdir(mode=0o700, exist_ok=True)
            atomic_files.reserve(self.claim_path)
            atomic_files.reserve(self.end_path)
            atomic_files.save(self.launch_path, launch, durable=False)
        except OSError:
            atomic_files.remove_tree(self.path)
            raise

    def take(self, claim: Claim) -> bool:
        """Whether this claim is the first. It then survives a power cut, and so does the launch."""
        if self.claim_path.exists():
            return False
        atomic_files.sync(self.launch_path)
        atomic_files.sync(self.path.parent)
        is_agents = claim.supervisor is None
        return atomic_files.save_if_first(self.claim_path, claim, uses_reserve=is_agents)

    def read_launch(self) -> Launch | None:
        return atomic_files.load(Launch, self.launch_path)

    def adopt_launch(self) -> Launch | None:
        """None also if a power cut left it empty, which it can only before any claim."""
        try:
            return self.read_launch()
        except atomic_files.AgentError:
            if self.claim_path.exists():
                raise
            return None

    def refresh(self) -> None:
        if self.end is not None:
            return
        # Newest first, so that a record is never seen without those that came before it.
        self.end = atomic_files.load(End, self.end_path)
        self.start = self.start or atomic_files.load(Start, self.start_path)
        self.is_ready = self.end is None and self.ready_path.exists()
        self.claim = self.claim or atomic_files.load(Claim, self.claim_path)

    @property
    def started_s(self) -> float | None:
        if self.start is None or self.claim is None:
            return None
        return self.claim.boot.on_current_clock(self.start.time_s)

    @property
    def ended_s(self) -> float | None:
        return None if self.end is None else self.end.boot.on_current_clock(self.end.time_s)

    def wake_agent(self) -> bool:
        """Returns whether an agent is running."""
        return write_to_pipe(wake_path(self.path.parent.parent), b".")


def attempts_path(state_directory: Path) -> Path:
    return state_directory / "attempts"


def power_limits_path(state_directory: Path) -> Path:
    return state_directory / "power-limits"


def wake_path(state_directory: Path) -> Path:
    return state_directory / "wake"


def write_to_pipe(path: Path, data: bytes) -> bool:
    """Returns whether any process has the named pipe open. It never waits."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(descriptor, data)
        finally:
            os.close(descriptor)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return True


def open_pipe(path: Path) -> int:
    """Make a named pipe and open both ends, so that it never blocks and never reads as closed."""
    path.unlink(missing_ok=True)
    os.mkfifo(path, 0o600)
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)
