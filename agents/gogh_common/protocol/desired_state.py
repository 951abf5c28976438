"""What the server tells a node."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from gogh_common.protocol.handshake import PROTOCOL_VERSION


@dataclass(frozen=True)
class Gang:
    """This node's place in an attempt on several nodes, each with the same number of GPUs.

    No command starts before `go`, which the server gives once every part is ready. `master_port`
    is known by then. `addresses` and `hostnames` are all the nodes', by rank. Only the parts know
    the `secret`.
    """

    rank: int
    nodes: int
    master_address: str
    master_port: int | None = None
    go: bool = False
    addresses: list[str] = field(default_factory=list)
    secret: str = ""
    hostnames: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpointing:
    """Where a job keeps its state, and how it is warned. `signal` is a name such as USR1."""

    directory: str
    signal: str = "TERM"
    grace_s: float = 120.0


@dataclass(frozen=True)
class Script:
    """A script as it was when submitted. It stands for the first word `path` of the command."""

    path: str
    text: str


class SignalTarget(str, Enum):
    """Which of a job's processes get a signal."""

    ALL = "all"
    COMMAND = "command"  # its first process alone, such as a batch script's shell
    STEPS = "steps"  # the tasks that `srun` has started


@dataclass(frozen=True)
class TimeWarning:
    """A signal, by a name such as USR1, that comes `before_s` ahead of the time limit."""

    signal: str
    before_s: float = 60.0
    to: SignalTarget = SignalTarget.ALL


@dataclass(frozen=True)
class Signal:
    """One that a user has sent to a running job."""

    name: str
    to: SignalTarget = SignalTarget.ALL


@dataclass(frozen=True)
class ArrayTask:
    """`id` is the array's. Its `count` tasks have indices from `first` to `last`."""

    id: int
    index: int
    count: int
    first: int
    last: int


@dataclass(frozen=True)
class Origin:
    """Where a job was submitted: from which `directory`, and on which `system`, as Python names it.

    The `variables` were inherited there, and describe that machine or hold paths on it.
    """

    directory: str
    system: str = "linux"
    variables: list[str] = field(default_factory=list)


class Stdin(str, Enum):
    """What a job reads. Its owner writes to it through a tunnel."""

    TERMINAL = "terminal"  # which is its output too
    PIPE = "pipe"


@dataclass(frozen=True)
class Assignment:
    """An attempt that should run on this node. An empty `directory` lets the node make one.

    `power_limit_w`, `time_limit_s`, `vacate`, the gang's `go` and the share (`cpus`, `memory_gb`,
    `storage_mb_s`) may change while it is assigned. Of two power limits on one GPU the higher
    holds, and None is the GPU's default. `vacate` asks a job with `checkpointing` to save its
    state and end. `attempt` counts the job's attempts from 1.

    `memory_gb` bounds only its cache, and never what it holds. Holding more than `memory_limit_gb`,
    which the user stated, ends it. `profile` asks the node to measure it at several core counts.

    An agent that switches users runs it as the Unix account `user`. It is `as_agent` if it is the
    first admin's under `up`. Beside the log, the job's output goes to the file `output`, and its
    standard error to `error` if that is given. Both start at `directory` if relative. A `slurm` job
    gets Slurm's variables and `srun`, and its command runs on its first node alone. Its
    `restarts` are the earlier attempts whose command may have run.

    Other tasks of its array also write the `shared_files`, so it does not empty those.

    `total_work` is the job's, if its user stated it. A replica is ready once it listens, and its
    `health_path`, if it has one, answers with success. It is given `drain_s` when it is retired:
    the node stops it once it is no longer used, or after that long.

    The job calls the API with its `credential`. `signals` are all that it has been sent, in order,
    so the list only grows. A new `notice` is shown on its terminal and in its log.

    With an `image` it runs in a container, which also sees the `mounts`.

    With a `snapshot` it has no `directory`, and the node unpacks its owner's files in the one that
    it makes. The text tells this job's directory from that of another site's job with its id.
    """

    key: str
    job_id: int
    command: list[str]
    gpu_uuids: list[str]
    cpus: int
    directory: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    time_limit_s: float | None = None
    stop_grace_s: float = 10.0
    progress_pattern: str = ""
    attempt: int = 1
    power_limit_w: float | None = None
    gang: Gang | None = None
    checkpointing: Checkpointing | None = None
    vacate: bool = False
    service: bool = False
    replica: int = 0
    memory_gb: float | None = None
    memory_limit_gb: float | None = None
    storage_mb_s: float | None = None
    profile: bool = False
    user: str = ""
    as_agent: bool = False
    name: str = ""
    project: str = ""
    script: Script | None = None
    output: str = ""
    error: str = ""
    time_warning: TimeWarning | None = None
    array: ArrayTask | None = None
    slurm: bool = False
    restarts: int | None = None
    total_work: float | None = None
    health_path: str = ""
    drain_s: float | None = None
    shared_files: list[str] = field(default_factory=list)
    partition: str = ""
    credential: str = field(default="", repr=False)
    signals: list[Signal] = field(default_factory=list)
    stdin: Stdin | None = None
    interactive: bool = False
    notice: str = ""
    image: str = ""
    mounts: list[str] = field(default_factory=list)
    snapshot: str = ""
    origin: Origin | None = None


@dataclass(frozen=True)
class TunnelRequest:
    """An attempt's owner waits at the server's relay. The `ticket` opens the other end, once.

    `attempt` has only what says where it ran and as whom. If it `has_ended`, its files are wanted.
    """

    ticket: str = field(repr=False)
    attempt: Assignment
    has_ended: bool = False


@dataclass(frozen=True)
class Acknowledgement:
    """How much of an attempt the server has stored. `complete` lets the node forget it."""

    key: str
    log_offset: int
    speed_samples: int
    complete: bool
    programs: int = 0


@dataclass(frozen=True)
class DesiredState:
    """The whole set of attempts that should run. The node stops every other one.

    The agent records each new assignment on disk before it sends its next report, so an attempt
    that is missing from that report was never started. New output alone brings a report no sooner
    than `output_interval_s` after the last. For `figures_due_in_s`, heartbeats may stand for
    reports that have no news.
    """

    revision: int
    assignments: list[Assignment]
    receipts: list[Acknowledgement]
    report_interval_s: float = 5.0
    output_interval_s: float = 0.0
    figures_due_in_s: float = 0.0
    tunnels: list[TunnelRequest] = field(default_factory=list)
    protocol_version: int = PROTOCOL_VERSION
