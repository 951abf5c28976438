"""What a round decides, and the policy that it decides by. Importing it loads no solver."""

from dataclasses import dataclass
from enum import StrEnum

from scheduler.catalog import Setting
from scheduler.estimates import Estimate


@dataclass(frozen=True, slots=True)
class Policy:
    """`speed_price_w` is λ: how many watts a second of a job's running time is worth."""

    speed_price_w: float = 150.0
    solver_time_limit_s: float = 5.0


@dataclass(frozen=True, slots=True)
class Placement:
    """An attempt's GPUs, cores and memory on one node."""

    node: str
    gpu_ids: tuple[str, ...]
    cpus: int
    memory_gb: float


@dataclass(frozen=True, slots=True)
class Start:
    """Start a job. Its partner is a running job, or another start of the same plan.

    `floor` is the speed that the job asked for, in units of work per second, and 0 if it asked
    for none. `best_effort` says that no setting is sure to hold that floor, or to run at all, so
    the job runs alone where its chances are best.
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


@dataclass(frozen=True, slots=True)
class Wait:
    job_id: int
    reason: str


class SolverStatus(StrEnum):
    NOT_NEEDED = "not_needed"  # no waiting job had anywhere to go
    OPTIMAL = "optimal"
    FEASIBLE = "feasible"  # the best found before the time limit
    GREEDY = "greedy"  # the solver failed, or its plan did not pass validation


@dataclass(frozen=True, slots=True)
class Plan:
    """Every waiting job of the snapshot is in exactly one of `starts` and `waits`."""

    starts: tuple[Start, ...]
    waits: tuple[Wait, ...]
    status: SolverStatus
