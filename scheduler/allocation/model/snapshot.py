"""Everything that a round knows: the jobs, the GPUs and who holds them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from scheduler.catalog import Workload
from scheduler.hosts.profile import Profile
from scheduler.hosts.shares import Share

MAX_JOBS_PER_GPU = 2
# Two peak memories are known to fit a GPU if their sum, times this, does.
SHARING_MEMORY_MARGIN = 1.1


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU. `unavailable` says why nothing new may start on it, and is empty if it may.

    Its power limit may be set from `min_limit_w` to `default_limit_w`, and not at all if either is
    None. `foreign_power_w` is what it draws above idle for work that is not GOGH's. The GPUs of
    one `pool` are open to the same jobs.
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


@dataclass(frozen=True, slots=True)
class Node:
    """`storage_mb_s` is how fast its jobs together can read their data, and 0 if unknown."""

    name: str
    cpus: int
    memory_gb: float
    storage_mb_s: float = 0.0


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
    """A job that waits, or an attempt that holds the GPUs in `gpu_ids`.

    It needs from `gpus` to `max_gpus` GPUs, in equal parts on `min_nodes` to `max_nodes` nodes.
    `gpu_types` pins it, unless empty, and `pools` are those open to it, or None for all. It
    `has_reservation` if the last plan said so.

    `time_limit_s` is what its earlier attempts have left of its own limit. An attempt may run for
    `given_back_s` longer, and is gone from its GPUs `stop_s` after that.

    Its floor is the highest of `min_throughput`, in units of work per second, `min_speed_share` of
    its speed alone on the best type it may use, the speed that does `remaining_work` by
    `deadline_s`, and the speed that does that work, or its `past_run`'s, within its time limit.

    `gpu_memory_gb` is its peak on one GPU, declared or seen with the same arguments.
    `outgrew_gpu_memory_gb` is the largest GPU on which it ran out of memory alone. Two jobs may
    share a GPU only if both have the same `sharing_group`, and None shares with nobody.
    `workload_named` says that the user named the workload, so the Catalog's pair cells apply.

    `cpus` and `memory_gb` are what the user fixed for each of its nodes. What is not fixed follows
    `profile`, and with none it is the GPU-proportional share. `held_memory_gb` is the most that it
    is known to hold on a node, cache aside. `ran_s` is how long its earlier attempts ran. If its
    `moves_lose_work`, only a higher priority stops it.

    Of an attempt, `started_s` is when its command started, and None before that. `throughput` is
    its last steady speed with its present partner and power limit, and None until there is one.
    If it was read `from_counters`, it is in TRAFFIC_UNIT, and `clock_share` is its SM clock then,
    as a share of its clock at the default limit, where both are known.
    `too_low_limit_w` is that of the last `LimitChange` to give one.
    It is `stopping` once it has been asked to. `destination` is that of the `Stop` which moves it,
    from then until it starts again. `shares` are what it has of each node, in the order in which
    `gpu_ids` come to them. While it is `profiling`, its node varies its cores. A round
    marks it `is_unreadable` once it has run for long with no speed, by its output or its counters.
    A replica `is_serving` once it is ready for requests. An attempt that `is_unreachable` is on a
    silent node, which would hear no order.
    """

    id: int
    workload: Workload
    submitted_s: float
    gpus: int = 1
    max_gpus: int | None = None
    max_nodes: int = 1
    gpu_types: frozenset[str] = frozenset()
    remaining_work: float | None = None
    min_throughput: float | None = None
    min_speed_share: float | None = None
    deadline_s: float | None = None
    gpu_memory_gb: float | None = None
    outgrew_gpu_memory_gb: float | None = None
    sharing_group: str | None = None
    workload_named: bool = False
    checkpointable: bool = False
    service: Service | None = None
    not_before_s: float = 0.0
    destination: tuple[str, ...] = ()
    cpus: int | None = None
    memory_gb: float | None = None
    profile: Profile | None = None
    held_memory_gb: float = 0.0
    ran_s: float = 0.0
    min_nodes: int = 1
    pools: frozenset[str] | None = None
    accounts: tuple[AccountKey, AccountKey] = AccountKey.of("", "")
    priority: int = 0
    time_limit_s: float | None = None
    stop_s: float = 0.0
    past_run: PastRun | None = None
    has_reservation: bool = False
    hint: Hint | None = None
    is_unreadable: bool = False
    moves_lose_work: bool = False

    gpu_ids: tuple[str, ...] = ()
    replica: int = 0
    power_limit_w: float | None = None
    started_s: float | None = None
    throughput: float | None = None
    from_counters: bool = False
    clock_share: float | None = None
    stopping: bool = False
    too_low_limit_w: float = 0.0
    shares: tuple[Share, ...] = ()
    profiling: bool = False
    is_serving: bool = True
    given_back_s: float = 0.0
    is_unreachable: bool = False

    @property
    def floor_varies(self) -> bool:
        """Whether the speed that it needs changes as time passes."""
        if self.deadline_s is not None:
            return True
        return not (self.time_limit_s is None or None in (self.remaining_work, self.started_s))


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The cluster at `now_s`. Waiting jobs stand as they came, until `Policy.order` sorts them.

    A service stands in `waiting` for as long as it lives, since it may need more replicas, and
    each of its replicas is in `running`. `power_cap_w` bounds the draw of all the GPUs together.
    An account with no entry in `fair_shares` has the defaults.
    """

    now_s: float
    nodes: tuple[Node, ...]
    gpus: tuple[Gpu, ...]
    waiting: tuple[Job, ...]
    running: tuple[Job, ...] = ()
    seed: int = 0
    power_cap_w: float | None = None
    fair_shares: Mapping[AccountKey, FairShareState] = field(default_factory=dict)
