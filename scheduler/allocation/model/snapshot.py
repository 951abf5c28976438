"""Everything that a round knows: the jobs, the GPUs and who holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from scheduler.catalog import Workload
from scheduler.gpu_memory import Peak
from scheduler.hosts.profile import Profile
from scheduler.hosts.shares import Share

MAX_JOBS_PER_GPU = 2
# Two peak memories are known to fit a GPU if their sum, times this, does.
SHARING_MEMORY_MARGIN = 1.1
# In fair share, so many cores of a job with no GPU count as one GPU.
CORES_PER_GPU = 8


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU. `unavailable` says why nothing new may start on it, and is empty if it may.

    Its power limit may be set from `min_limit_w` to `default_limit_w`, and not at all if either is
    None. `foreign_power_w` is what it draws above idle for work that is not GOGH's. The GPUs of
    one `pool` are open to the same jobs. One that `is_exclusive` cannot be shared. `memory_gb` is
    what a job can have, which leaves out the `desktop_gb` that a desktop holds.

    `nvlink_peers` are the ids of the GPUs that NVLink joins it to. A node's GPUs with the same
    `socket` are near the same cores. `host_w` is its share of what its node would save by
    sleeping, and 0 on a node that never sleeps.
    """

    id: str
    node: str
    gpu_type: str
    memory_gb: float | None
    idle_power_w: float
    unavailable: str = ""
    default_limit_w: float | None = None
    min_limit_w: float | None = None
    foreign_power_w: float = 0.0
    pool: str = ""
    is_exclusive: bool = False
    nvlink_peers: frozenset[str] = frozenset()
    socket: int | None = None
    desktop_gb: float = 0.0
    host_w: float = 0.0


@dataclass(frozen=True, slots=True)
class Node:
    """`storage_mb_s` is how fast its jobs together can read their data, and 0 if unknown.

    `unavailable` says why no job without a GPU may start on it.
    """

    name: str
    cpus: int
    memory_gb: float
    storage_mb_s: float = 0.0
    unavailable: str = ""


class PowerState(IntEnum):
    """A node's, the readiest first."""

    AWAKE = 0
    WAKING = 1
    ASLEEP = 2


class Sleeper(NamedTuple):
    """A node that sleeps when it is idle, which `saves_w`. If woken now, it is ready in `wake_s`.

    `idle_since_s` is None while anything keeps it awake.
    """

    state: PowerState
    saves_w: float
    wake_s: float
    idle_since_s: float | None = None


@dataclass(frozen=True, slots=True)
class Service:
    """What makes a job a service: the rate that its replicas must hold together, if any."""

    required_rate: float | None = None
    max_replicas: int = 1


class Hint(NamedTuple):
    """Where a plan expects a class of job to run best. It counts only where nothing is measured."""

    gpu_types: frozenset[str] = frozenset()
    cpus_per_gpu: float | None = None
    memory_gb_per_gpu: float | None = None


class PastRun(NamedTuple):
    """What the very same command did when it last finished: its `work`, which is `in_traffic` or in
    its own unit, and the time that it spent beside that, such as on starting up."""

    work: float
    in_traffic: bool = False
    overhead_s: float = 0.0


class AccountKey(NamedTuple):
    """A user or a project."""

    kind: str
    name: str

    @classmethod
    def of(cls, user: str, project: str) -> tuple["AccountKey", "AccountKey"]:
        return cls("user", user), cls("project", project)


@dataclass(frozen=True, slots=True)
class FairShareState:
    """An account's `shares` of the cluster, its quota, and its past use, decayed to the present.

    At `turn_s`, a user's oldest waiting job last started.
    """

    shares: float = 1.0
    max_gpus: float | None = None
    used_gpu_s: float = 0.0
    turn_s: float = 0.0


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """A job that waits, or an attempt that runs on `gpu_ids`."""

    id: int
    workload: Workload
    submitted_s: float

    # It needs `gpus` to `max_gpus` GPUs, in equal parts on `min_nodes` to `max_nodes` nodes. Empty
    # `gpu_types` allow any type, and `pools` of None any pool. If it has `spans`, all its GPUs are
    # in the pools of one of those. With `whole_nodes` it gets every GPU of its nodes, and no other
    # job runs there. The nodes of each of its spans are then equally large.
    gpus: int = 1
    max_gpus: int | None = None
    min_nodes: int = 1
    max_nodes: int = 1
    gpu_types: frozenset[str] = frozenset()
    pools: frozenset[str] | None = None
    spans: tuple[frozenset[str], ...] = ()
    whole_nodes: bool = False
    hint: Hint | None = None
    service: Service | None = None

    # Its floor is the highest of four speeds: `min_throughput`, in units of work per second;
    # `min_speed_share` of its speed alone on its best type; the speed that does `remaining_work`
    # by `deadline_s`; and the speed that does that work, or its `past_run`'s, in its time limit.
    min_throughput: float | None = None
    min_speed_share: float | None = None
    remaining_work: float | None = None
    deadline_s: float | None = None
    past_run: PastRun | None = None

    ran_s: float = 0.0  # how long its earlier attempts ran
    time_limit_s: float | None = None  # what they have left of its limit
    given_back_s: float = 0.0  # how much longer than that this attempt may run
    stop_s: float = 0.0  # how long it then takes to leave its GPUs

    gpu_memory_gb: float | None = None  # its need per GPU, declared or seen with these arguments
    outgrew_gpu_memory_gb: float | None = None  # a GPU of this size is known to be too small
    seen_peak: Peak | None = None  # what it took, which counts in place of its need when it shares
    sharing_group: str | None = None  # only jobs of one group share a GPU, and None never does
    workload_named: bool = False  # its user named the workload, so the Catalog's pair cells apply

    # What its user fixed for each node. The rest follows `profile`, or else its share of the GPUs.
    cpus: int | None = None
    memory_gb: float | None = None
    profile: Profile | None = None
    held_memory_gb: float = 0.0  # the most that it is known to hold on a node, cache aside

    accounts: tuple[AccountKey, AccountKey] = AccountKey.of("", "")
    priority: int = 0
    not_before_s: float = 0.0
    has_reservation: bool = False  # by the last plan
    is_interactive: bool = False  # someone waits for it, so it takes a GPU as soon as one is free

    checkpointable: bool = False
    moves_lose_work: bool = False  # then only a higher priority stops it
    destination: tuple[str, ...] = ()  # that of the `Stop` which moves it, until it starts again

    # The rest describe an attempt.
    gpu_ids: tuple[str, ...] = ()
    replica: int = 0
    shares: tuple[Share, ...] = ()  # of each node, in the order of `gpu_ids`
    power_limit_w: float | None = None
    too_low_limit_w: float = 0.0  # from the last `LimitChange` that gave one
    started_s: float | None = None  # None until its command has started
    throughput: float | None = None  # its last steady speed with its present partner and limit
    from_counters: bool = False  # that speed is in TRAFFIC_UNIT
    clock_share: float | None = None  # its SM clock then, as a share of that at the default limit
    is_unreadable: bool = False  # set by a round, once it has run for long with no speed
    profiling: bool = False  # its node is varying its cores
    stopping: bool = False  # it has been asked to stop
    is_serving: bool = True  # a replica is ready for requests
    is_unreachable: bool = False  # its node is silent, and would not hear of a change

    @property
    def floor_varies(self) -> bool:
        """Whether the speed that it needs changes as time passes."""
        if self.deadline_s is not None:
            return True
        return not (self.time_limit_s is None or None in (self.remaining_work, self.started_s))

    def note_progress(self, remaining_work: float) -> None:
        """The one change that a running job takes in place, between rounds.

        Rounds remember their results for each `Job` object. None of those rests on its remaining
        work, so a copy would only have them all worked out again.
        """
        object.__setattr__(self, "remaining_work", remaining_work)


@dataclass(frozen=True, slots=True, eq=False)
class CpuJob:
    """A job with no GPU, which waits, or runs on `nodes`. Its other fields are as a `Job`'s.

    It needs `cpus` and `memory_gb` on each of `node_count` nodes. Those are all in one of its
    `spans`, which here hold the names of nodes. None allows any node.
    """

    id: int
    cpus: int = 1
    memory_gb: float | None = None
    held_memory_gb: float = 0.0
    node_count: int = 1
    whole_nodes: bool = False
    spans: tuple[frozenset[str], ...] | None = None
    accounts: tuple[AccountKey, AccountKey] = AccountKey.of("", "")
    priority: int = 0
    not_before_s: float = 0.0
    has_time_limit: bool = False
    nodes: tuple[str, ...] = ()

    @property
    def gpus(self) -> float:
        """What it counts as in fair share."""
        return self.cpus * self.node_count / CORES_PER_GPU


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The cluster at `now_s`. Waiting jobs stand as they came, until `Policy.order` sorts them.

    A service stands in `waiting` for as long as it lives, since it may need more replicas, and
    each of its replicas is in `running`. `power_cap_w` bounds the draw of all the GPUs together.
    An account with no entry in `fair_shares` has the defaults. Jobs with no GPU are only in
    `cpu_jobs`, whether they wait or run. A node that is not in `sleepers` is always awake.
    """

    now_s: float
    nodes: tuple[Node, ...]
    gpus: tuple[Gpu, ...]
    waiting: tuple[Job, ...]
    running: tuple[Job, ...] = ()
    seed: int = 0
    power_cap_w: float | None = None
    fair_shares: Mapping[AccountKey, FairShareState] = field(default_factory=dict)
    cpu_jobs: tuple[CpuJob, ...] = ()
    sleepers: Mapping[str, Sleeper] = field(default_factory=dict)
