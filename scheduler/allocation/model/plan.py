"""What a round decides, and the policy that it decides by. Importing it loads no solver."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from scheduler.allocation.model.snapshot import AccountKey
from scheduler.catalog import Setting
from scheduler.estimates import Estimate
from scheduler.hosts.shares import Share
from scheduler.hosts.tune import Divider, tune
from scheduler.time_limits import Slowdown


class PolicyName(StrEnum):
    GOGH = "gogh"  # least energy and time
    MIN_POWER = "min-power"  # least watts at this moment
    TYPE_BLIND = "type-blind"  # any free GPU, at random
    FASTEST_FIRST = "fastest-first"  # the fastest free GPU


class HostPolicy(StrEnum):
    """How a node's cores, memory and storage bandwidth are shared out."""

    TUNE = "tune"  # by need, and never slower than in proportion
    PROPORTIONAL = "proportional"  # in proportion to GPUs
    # The simulator's two yardsticks: see `scheduler.simulation.yardsticks`.
    OPT = "opt"
    GREEDY = "greedy"


class QueueOrder(StrEnum):
    FAIR = "fair"  # the project, then the user, that has had the least for its shares
    FIFO = "fifo"  # first come, first served
    SRTF = "srtf"  # shortest remaining time first
    LAS = "las"  # least attained service
    FTF = "ftf"  # finish-time fairness: the most delayed, for its length, first

    @property
    def takes_turns(self) -> bool:
        """Whether a running job can fall behind a waiting one of its own priority, and yield."""
        return self not in (QueueOrder.FAIR, QueueOrder.FIFO)


@dataclass(frozen=True, slots=True)
class Policy:
    """`speed_price_w` is λ: how many watts a second of a job's running time is worth.

    `move_cost_s` is how long a moved job holds GPUs without working. The three switches turn off
    parts of the policy `gogh`, which is the only one that has them. With no `solver_time_limit_s`
    the solver stops on its gap or node count alone, so the plan does not depend on the machine.

    Past use counts half after `half_life_s`. Under the order `fair`, a user's oldest job goes first
    once it has been that for `patience_s`. The first `foresight` waiting jobs get expected starts.
    A job that cannot move may wait for a better GPU until `longest_wait_s` after its submission.
    `divide_node` divides one node among its jobs, unless `hosts` is proportional.

    A node that may sleep does so once it has been idle for `sleep_after_s`. `spare_gpus` says how
    many free GPUs of each type are kept awake, where the type "" is any.
    """

    name: PolicyName = PolicyName.GOGH
    speed_price_w: float = 200.0
    move_cost_s: float = 60.0
    power_limits: bool = True
    moves: bool = True
    exploration: bool = True
    solver_time_limit_s: float | None = 5.0
    hosts: HostPolicy = HostPolicy.TUNE
    order: QueueOrder = QueueOrder.FAIR
    half_life_s: float = 7 * 86_400.0
    patience_s: float = 86_400.0
    preemption: bool = True
    foresight: int = 0
    longest_wait_s: float = 900.0
    divide_node: Divider = tune
    sleep_after_s: float = 600.0
    spare_gpus: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Placement:
    """An attempt's GPUs on one node, and its share of that node."""

    node: str
    gpu_ids: tuple[str, ...]
    cpus: int
    memory_gb: float
    storage_mb_s: float = 0.0

    @property
    def share(self) -> Share:
        return Share(self.cpus, self.memory_gb, self.storage_mb_s)


@dataclass(frozen=True, slots=True)
class Start:
    """Start a job or a replica. Its partner is a running job, or another start of the same plan.

    `floor` is the speed that it must hold, in units of work per second, and 0 if there is none.
    `best_effort` says that no setting guarantees that floor or is known to run, or that the
    policy does not look at floors. `pair_was_seen` says that the Catalog has a speed for the two
    workloads together on this type, at some power limit. One that `is_backfill` borrows GPUs that
    are reserved for another job.
    """

    job_id: int
    placements: tuple[Placement, ...]
    setting: Setting
    estimate: Estimate
    reason: str
    partner_job_id: int | None = None
    floor: float = 0.0
    best_effort: bool = False
    partner_estimate: Estimate | None = None
    partner_floor: float = 0.0
    replica: int = 0
    pair_was_seen: bool = False
    share_reason: str = ""
    is_backfill: bool = False


class CpuStart(NamedTuple):
    """Start a job with no GPU."""

    job_id: int
    placements: tuple[Placement, ...]
    reason: str
    share_reason: str


@dataclass(frozen=True, slots=True)
class Stop:
    """End an attempt of a checkpointable job, which returns to the queue, or a service's replica.

    The GPUs in `destination` are kept for the job, as long as its snapshots carry them. A job
    that `shares_no_more` is to have no sharing group from now on.
    """

    job_id: int
    reason: str
    replica: int = 0
    destination: tuple[str, ...] = ()
    shares_no_more: bool = False


@dataclass(frozen=True, slots=True)
class LimitChange:
    """Give a running attempt's GPUs the power limit of `setting`. Partners each get one.

    Up to `too_low_limit_w`, the attempt was measured under its floor. Its snapshots carry that.
    """

    job_id: int
    setting: Setting
    estimate: Estimate
    reason: str
    replica: int = 0
    too_low_limit_w: float = 0.0


@dataclass(frozen=True, slots=True)
class ShareChange:
    """Give a running attempt other shares of its nodes. `placements` has every one of its parts."""

    job_id: int
    placements: tuple[Placement, ...]
    reason: str
    replica: int = 0


class Wait(NamedTuple):
    job_id: int
    reason: str


class SolverStatus(StrEnum):
    NOT_NEEDED = "not_needed"  # there was nothing to choose, or the policy has no solver
    OPTIMAL = "optimal"
    FEASIBLE = "feasible"  # the best found before the solver's limit
    GREEDY = "greedy"  # the solver failed, or its plan did not pass validation


@dataclass(frozen=True, slots=True)
class Plan:
    """Every waiting job of the snapshot is in exactly one of `starts`, `cpu_starts` and `waits`.

    A service is in `starts` once for each new replica, and in `waits` while its replicas, old and
    new, are not sure to meet its rate. Under a power cap, `budgets_w` has the most that each GPU
    with a job is expected to draw. `reserved_for` has the jobs that GPUs are gathered or woken for.
    `expected_starts_s` has the waiting jobs whose start can be foreseen. `turns` are the users
    whose oldest waiting job starts. `slowdowns` has each job with a time limit that then runs.
    The nodes in `wakes` are to be woken, and those in `sleeps` to be put to sleep.
    """

    starts: tuple[Start, ...]
    waits: tuple[Wait, ...]
    status: SolverStatus
    stops: tuple[Stop, ...] = ()
    limits: tuple[LimitChange, ...] = ()
    budgets_w: Mapping[str, float] = field(default_factory=dict)
    shares: tuple[ShareChange, ...] = ()
    reserved_for: frozenset[int] = frozenset()
    expected_starts_s: Mapping[int, float] = field(default_factory=dict)
    turns: tuple[AccountKey, ...] = ()
    slowdowns: Mapping[int, Slowdown] = field(default_factory=dict)
    cpu_starts: tuple[CpuStart, ...] = ()
    wakes: frozenset[str] = frozenset()
    sleeps: frozenset[str] = frozenset()
