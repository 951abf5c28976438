"""The Catalog's vocabulary: what was run, in which setting, and what was seen."""

from dataclasses import dataclass
from enum import StrEnum

DEFAULT_UNIT = "steps"
# The work of a job that prints no progress is the traffic in its GPUs' memory.
TRAFFIC_UNIT = "GB moved"


@dataclass(frozen=True, slots=True, order=True)
class Workload:
    """What a job computes, as far as speed goes.

    `batch_size` is 0 where there is none or it is unknown. `scope` is the owning project; the
    empty scope is the whole site. A scoped workload starts from the site's rows of the same model,
    variant and batch size, and never sees another project's.

    `variant` tells apart the different work of one program, such as "model=big". The variants of a
    model inform each other's estimates, but what was seen of one is no fact about another.
    """

    model: str
    batch_size: int = 0
    scope: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return f"{self.name} (batch size {self.batch_size})" if self.batch_size else self.name

    @property
    def name(self) -> str:
        return f"{self.model} {self.variant}" if self.variant else self.model

    @property
    def site_wide(self) -> "Workload":
        return Workload(self.model, self.batch_size, "", self.variant) if self.scope else self


@dataclass(frozen=True, slots=True)
class Setting:
    """A workload and everything about where it runs that decides its speed.

    `spread` means that the GPUs are on several servers. No power limit is the card's default; no
    cores, memory or storage bandwidth means that nobody wrote it down. Those three are one node's.
    """

    workload: Workload
    gpu_type: str
    gpus: int = 1
    spread: bool = False
    partner: Workload | None = None
    power_limit_w: float | None = None
    cpus: float | None = None
    memory_gb: float | None = None
    storage_mb_s: float | None = None


class Source(StrEnum):
    """Where a figure comes from."""

    MEASURED = "measured"
    IMPORTED = "imported"
    COUNTERS = "counters"  # read from the GPU's memory traffic, in TRAFFIC_UNIT
    P2 = "p2"  # estimated, from rows of this workload in other settings
    P1 = "p1"  # estimated, from other workloads only
    PRIOR = "prior"  # estimated, from GPU specifications only

    @property
    def is_observed(self) -> bool:
        return self in (Source.MEASURED, Source.IMPORTED, Source.COUNTERS)


@dataclass(frozen=True, slots=True)
class Observation:
    """One row of the Catalog. In a sequence of them, later rows are newer.

    `throughput` is the whole job's units of work per second, and 0 means "does not run".
    `power_w` is the whole draw of one of its GPUs, the partner's part included.
    `gpu_memory_gb` is the job's own peak on one GPU. Of a job that had its GPUs to itself,
    `traffic_gb_s` is the memory traffic of them all, and `sm_clock_mhz` their mean clock.

    The rest is of its host. `held_memory_gb` is the memory that was not cache. It read its data
    set, of `dataset_gb`, at `read_mb_s`, and `disk_mb_s` of that came from storage.
    """

    setting: Setting
    throughput: float
    unit: str = DEFAULT_UNIT
    power_w: float | None = None
    gpu_memory_gb: float | None = None
    source: Source = Source.IMPORTED
    held_memory_gb: float | None = None
    dataset_gb: float | None = None
    read_mb_s: float | None = None
    disk_mb_s: float | None = None
    traffic_gb_s: float | None = None
    sm_clock_mhz: float | None = None
