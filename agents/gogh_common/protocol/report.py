"""What a node tells the server."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from gogh_common.protocol.handshake import PROTOCOL_VERSION


class EnergyMethod(str, Enum):
    COUNTER = "counter"  # the GPU's own energy counter
    INTEGRATED = "integrated"  # power readings, summed over time
    SIMULATED = "simulated"
    UNKNOWN = "unknown"  # the GPU gives neither reading


class Outcome(str, Enum):
    """How an attempt's processes ended on a node."""

    EXITED = "exited"  # by itself, with any code or signal
    STOPPED = "stopped"  # it was no longer assigned, or ended after being told to vacate
    INTERRUPTED = "interrupted"  # by Ctrl-C on its terminal
    TIME_LIMIT = "time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    GPU_OUT_OF_MEMORY = "gpu_out_of_memory"
    COULD_NOT_START = "could_not_start"  # the job's fault: no such program or directory
    LAUNCH_FAILED = "launch_failed"  # the node's fault, so worth another try
    NODE_FAULT = "node_fault"  # it ran and failed, since its GPU or CUDA did not work
    LOST = "lost"  # a reboot, or the supervisor was killed


class SaveOutcome(str, Enum):
    """How a checkpointable job responded to its warning. In a gang, the first listed wins."""

    CUT_SHORT = "cut_short"  # it began to save, and was killed or failed before it ended
    SAVED = "saved"  # it wrote a checkpoint and ended
    PERIODIC = "periodic"  # its time limit ended it unwarned, and it had saved earlier in this run
    TOO_LATE = "too_late"  # it was killed after its grace, and had written nothing
    NO_HANDLER = "no_handler"  # the signal itself ended it
    NOT_SEEN = "not_seen"  # it ended, and wrote nothing where GOGH looks
    FINISHED = "finished"  # it did the rest of its work, so its outcome is EXITED


class SpeedSource(str, Enum):
    """How a job's speed is read."""

    HOOK = "hook"
    PATTERN = "pattern"  # the job's own regular expression
    OUTPUT = "output"  # a counter that the node found in the job's output
    COUNTERS = "counters"  # the GPUs' memory traffic


class Throttle(str, Enum):
    """What holds a GPU's clocks down."""

    POWER_LIMIT = "power_limit"
    TEMPERATURE = "temperature"
    POWER_BRAKE = "power_brake"  # a signal from the power supply
    HARDWARE = "hardware"  # a slowdown whose cause the GPU does not give
    CLOCK_SETTING = "clock_setting"  # clocks that an admin has set
    SYNC_BOOST = "sync_boost"  # a slower GPU of its group


class EnforcementMethod(str, Enum):
    """How a node enforces its jobs' shares of one resource."""

    CGROUP = "cgroup"  # a cgroup v2 controller
    AFFINITY = "affinity"  # cores only: each thread's CPU affinity
    WATCHED = "watched"  # memory only: a stated limit is checked, and cache is not divided
    NONE = "none"


@dataclass(frozen=True)
class Enforcement:
    """`problem` says why any of the first three is not enforced by a cgroup.

    With `devices` a job can open only its own GPUs. Otherwise `devices_problem` says why not.
    """

    cpus: EnforcementMethod = EnforcementMethod.AFFINITY
    memory: EnforcementMethod = EnforcementMethod.NONE
    storage: EnforcementMethod = EnforcementMethod.NONE
    problem: str = ""
    devices: EnforcementMethod = EnforcementMethod.NONE
    devices_problem: str = ""


@dataclass(frozen=True)
class Identity:
    """`account` is the agent's own. With `switches` it is root, and runs jobs as their users."""

    account: str = ""
    switches: bool = False


@dataclass(frozen=True)
class AccountEnergy:
    """A Unix account's energy on one GPU. An empty `name` stands for all unknown accounts.

    `modelled_mj` is the part of `energy_mj` from times when it shared the GPU with another account.
    """

    name: str
    energy_mj: int = 0
    modelled_mj: int = 0


@dataclass(frozen=True)
class GpuReport:
    """One GPU. None is "no reading". `problem` says why jobs cannot use it, if they cannot.

    The counters run from the first report of this `Report.state_id`. `energy_mj` is exactly
    `idle_mj + foreign_mj` plus all that attempts have ever been charged on this GPU.
    `unmetered_s` is the time for which the energy is unknown. `gpu_type` is set on simulated
    GPUs only; the server derives a real GPU's type from its name.

    `min_power_limit_w` is given only while the agent may set the GPU's limit, from there up to
    `default_power_limit_w`. Otherwise `power_limit_problem` says why it may not.

    A `problem` is reported for as long as it lasts. `fault` is the latest hardware error, which is
    over in a moment: each has a new `fault_id`. An observing agent divides `foreign_mj` among
    `accounts`.

    `traffic_gb_s` is `memory_activity_percent` of the memory's bandwidth at its present clock.

    The processes that none of its jobs started hold about `foreign_memory_gb`. `foreign_processes`
    counts those that really use it, as a desktop does not. `foreign_names` names the chief ones.

    One that `is_exclusive` admits one process at a time. `nvlink_peers` are the indices of the GPUs
    that NVLink joins it to, and the GPUs of one `socket` are near the same cores.
    """

    uuid: str
    index: int
    name: str
    gpu_type: str = ""
    problem: str = ""
    memory_total_gb: float | None = None
    memory_used_gb: float | None = None
    utilization_percent: float | None = None
    temperature_c: float | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    default_power_limit_w: float | None = None
    foreign_processes: int = 0
    energy_method: EnergyMethod = EnergyMethod.UNKNOWN
    energy_mj: int = 0
    idle_mj: int = 0
    foreign_mj: int = 0
    unmetered_s: float = 0.0
    min_power_limit_w: float | None = None
    power_limit_problem: str = ""
    fault: str = ""
    fault_id: str = ""
    accounts: list[AccountEnergy] = field(default_factory=list)
    sm_clock_mhz: float | None = None
    max_sm_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    memory_activity_percent: float | None = None
    traffic_gb_s: float | None = None
    throttle_reasons: list[Throttle] = field(default_factory=list)
    foreign_names: str = ""
    foreign_memory_gb: float = 0.0
    is_exclusive: bool = False
    nvlink_peers: list[int] = field(default_factory=list)
    socket: int | None = None


@dataclass(frozen=True)
class HostEnergy:
    """The energy of the node's processors and memory, from RAPL. The counters are cumulative.

    `problem` says why there is no reading just now.
    """

    energy_mj: int = 0
    unmetered_s: float = 0.0
    problem: str = ""


@dataclass(frozen=True)
class SpeedSample:
    """Steady training speed over a time in which the setting did not change. Final once sent.

    `index` counts from 0 within the attempt. `partner` is the key of the attempt that shared the
    GPU. `power_w` is the mean whole draw of one of its GPUs. `power_limit_w` is None at the
    GPU's default, and otherwise the limit that was in force throughout: the assignment's, unless
    its partner's is higher or the GPU's range is narrower. `utilization_percent` is the mean over
    its GPUs and its time.

    `cpus`, `memory_gb` and `storage_mb_s` are the share that it was really held to, and None where
    it was not held. A `probe` is a window of profiling, with cores of the node's choosing. It read
    files at `read_mb_s`, and `disk_mb_s` came from storage.

    `series` numbers the counter that was timed, and `program` is the index of the `Program` that
    ran throughout. `traffic_gb_s` is the mean memory traffic of one of its GPUs.
    """

    index: int
    duration_s: float
    throughput: float
    unit: str
    partner: str | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    utilization_percent: float | None = None
    cpus: int | None = None
    memory_gb: float | None = None
    storage_mb_s: float | None = None
    probe: bool = False
    read_mb_s: float | None = None
    disk_mb_s: float | None = None
    source: SpeedSource = SpeedSource.OUTPUT
    series: int = 0
    program: int | None = None
    traffic_gb_s: float | None = None
    sm_clock_mhz: float | None = None


@dataclass(frozen=True)
class Program:
    """The process that does a job's work, below any shell or launcher. `index` counts from 0.

    `files` has the text of the config files that `command` names, by the name that it gives.
    """

    index: int
    command: list[str]
    directory: str
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Ending:
    """All of the attempt's processes are gone. Death by signal N has `exit_code` 128 + N."""

    outcome: Outcome
    ago_s: float
    exit_code: int | None = None
    detail: str = ""
    save: SaveOutcome | None = None


@dataclass(frozen=True)
class AttemptReport:
    """An attempt that the node has accepted. It is in every report until the server lets it go.

    `started_ago_s` is None until the command runs. `energy_mj` is cumulative, by GPU UUID, and
    final once there is an `ending`, as are `log_size` and the speed samples. It also has every GPU
    on which the attempt has trespassed. `speed_samples` are those from
    `Acknowledgement.speed_samples` on. `log_base64` starts at byte `log_offset` of all the output,
    which is past `Acknowledgement.log_offset` only where the node has dropped the middle of a long
    log. `work_total` is the whole job's, where its output tells.

    `ready` says that a part of a gang has passed its checks and waits only for `Gang.go`. `port` is
    the one that the node chose: a service's `GOGH_PORT`, or the master port of a gang's rank 0.

    `held_memory_gb` is the host memory that it holds, cache aside, and `peak_memory_gb` the most
    that this has been. `dataset_gb` is its data set's size as the I/O counters show it: 0 if it
    trains without reading, and None until they tell. It is `profiling` from when it is accepted
    with `Assignment.profile` until the search has ended or been given up.

    `programs` are those from `Acknowledgement.programs` on. The speed samples of the
    `withdrawn_series` have turned out not to be the job's speed. `series` is the one that advances
    just now, if any does.

    `moved_gb` is all the traffic in its GPUs' memory, where that is its speed. It is never in
    `work_done`. `gpu_memory_gb` is what it has now on its fullest GPU. `used_gpu` is false if it
    was watched throughout and has not used any of its GPUs, and None if the node cannot tell.

    `worked_s` is all the time in which its GPUs were busy or its progress rose, and `idle_s` the
    time since the last of that. With no GPU, it works while it uses a core or waits for one. Of
    that time, profiling has cost it `probe_loss_s`. `start_note` is what its owner should know of
    how it was started.

    A checkpointable job's count began at `work_from`, and it `has_handler` for its warning or not.
    Both are None until they are known. A replica is `serving` once it is ready for requests.
    Nobody and nothing has worked in an interactive job for `quiet_s`.
    """

    key: str
    started_ago_s: float | None = None
    ending: Ending | None = None
    energy_mj: dict[str, int] = field(default_factory=dict)
    peak_gpu_memory_gb: float | None = None
    work_done: float | None = None
    work_total: float | None = None
    throughput: float | None = None
    unit: str = "steps"
    speed_samples: list[SpeedSample] = field(default_factory=list)
    log_size: int = 0
    log_offset: int = 0
    log_base64: str = ""
    ready: bool = False
    port: int | None = None
    held_memory_gb: float | None = None
    peak_memory_gb: float | None = None
    dataset_gb: float | None = None
    profiling: bool = False
    programs: list[Program] = field(default_factory=list)
    speed_source: SpeedSource | None = None
    withdrawn_series: list[int] = field(default_factory=list)
    series: int | None = None
    moved_gb: float | None = None
    gpu_memory_gb: float | None = None
    used_gpu: bool | None = None
    worked_s: float = 0.0
    idle_s: float = 0.0
    probe_loss_s: float = 0.0
    start_note: str = ""
    work_from: float | None = None
    has_handler: bool | None = None
    serving: bool = False
    quiet_s: float = 0.0


@dataclass(frozen=True)
class Report:
    """All that the node sees.

    `state_id` names the agent's state directory. `sequence` rises with every report, across
    restarts; while the node keeps reporting, the server takes nothing from a report that is not
    newer than the last. `address` is how other machines reach the node. `storage_mb_s` is how fast
    its jobs together can read their data, if the agent was told. An `observing` agent meters, and
    runs nothing. `problem` says why the node can start no job, not even one without a GPU.
    `container_runtime` is the name and version of what runs its containers, if it has that.
    While it has no attempts, `other_use` says what else should keep the machine from sleeping.
    """

    state_id: str
    sequence: int
    agent_version: str
    hostname: str
    simulated: bool
    cpus: int
    memory_gb: float
    gpus: list[GpuReport] = field(default_factory=list)
    attempts: list[AttemptReport] = field(default_factory=list)
    address: str = ""
    storage_mb_s: float | None = None
    enforcement: Enforcement = field(default_factory=Enforcement)
    identity: Identity = field(default_factory=Identity)
    observing: bool = False
    host_energy: HostEnergy | None = None
    problem: str = ""
    container_runtime: str = ""
    other_use: str = ""
    protocol_version: int = PROTOCOL_VERSION
