"""Everything that a round knows: the jobs, the GPUs and who holds them."""

from dataclasses import dataclass

from scheduler.catalog import Workload

MAX_JOBS_PER_GPU = 2
# Two peak memories are known to fit a card if their sum, times this, does.
SHARING_MEMORY_MARGIN = 1.1


@dataclass(frozen=True, slots=True)
class Gpu:
    """One card. `unavailable` says why nothing new may start on it, and is empty if it may."""

    id: str
    node: str
    gpu_type: str
    memory_gb: float | None
    idle_power_w: float
    unavailable: str = ""


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    cpus: int
    memory_gb: float


@dataclass(frozen=True, slots=True)
class Job:
    """A job that waits, or that holds the GPUs in `gpu_ids`.

    `gpu_types` pins it, unless empty. A floor is `min_throughput` in units of work per second, or
    `min_speed_share` of its speed alone on the best type it may use, or the higher of the two.
    `gpu_memory_gb` is its peak on one GPU, declared or seen with the same arguments.
    `outgrew_gpu_memory_gb` is the largest card on which it ran out of memory alone. Two jobs may
    share a GPU only if both have the same `sharing_group`, and None shares with nobody.
    `workload_named` says that the user named the workload, so the Catalog's pair cells apply.
    """

    id: int
    workload: Workload
    submitted_s: float
    gpus: int = 1
    gpu_types: frozenset[str] = frozenset()
    remaining_work: float | None = None
    min_throughput: float | None = None
    min_speed_share: float | None = None
    gpu_memory_gb: float | None = None
    outgrew_gpu_memory_gb: float | None = None
    sharing_group: str | None = None
    workload_named: bool = False
    not_before_s: float = 0.0
    gpu_ids: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The cluster at `now_s`. Waiting jobs stand in queue order, most deserving first."""

    now_s: float
    nodes: tuple[Node, ...]
    gpus: tuple[Gpu, ...]
    waiting: tuple[Job, ...]
    running: tuple[Job, ...] = ()
    seed: int = 0
