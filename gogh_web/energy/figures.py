"""What a report is made of. Every class can be given to `api.records.serializer_for`."""

from dataclasses import dataclass, field
from datetime import datetime

# The kinds of row.
NAMED, OTHERS, JOBS, IDLE, FOREIGN = "named", "others", "jobs", "idle", "foreign"


# An export makes 100,000 each of `Money`, `Amount` and `Row`, and frozen ones are slow to make.
@dataclass(slots=True)
class Money:
    currency: str
    amount: float


@dataclass(slots=True)
class Amount:
    """Energy at the GPU boards, and what it cost.

    `costs` has one entry for each currency, and none if nothing was priced. `unpriced_j` of the
    energy is from before any tariff: its cost is unknown, not zero. `co2_kg` leaves out
    `no_co2_j`, which had no carbon intensity, and is null if that is all of it. Cost and CO2
    include `overhead_j`, the building's share by the tariff's PUE; `energy_j` does not.
    """

    energy_mj: int = 0
    energy_j: float = 0.0
    costs: list[Money] = field(default_factory=list)
    co2_kg: float | None = None
    unpriced_j: float = 0.0
    no_co2_j: float = 0.0
    overhead_j: float = 0.0


@dataclass(frozen=True)
class Saving:
    """An estimate: what default placement would have used, less what was. It may be negative.

    It covers `compared_j`, which is `compared_share` of the jobs' energy; for the rest there was
    no estimate. Default placement would have used `default_j` for that part. The true saving is
    likely to lie from `low_j` to `high_j`. All are revised as workloads are measured.
    """

    amount: Amount
    compared_j: float
    compared_share: float
    default_j: float
    low_j: float
    high_j: float


@dataclass
class Row:
    """A line of a breakdown. The amounts of a breakdown's rows add up to the period's total.

    A row of `kind` "named" is one user, project, job, node, GPU type, Unix account or day (named
    like 2026-03-29); `id` is that of a user, project, job or node. "others" is all that the viewer
    may not see or that a limit cut off. "jobs", "idle" and "foreign" are the uses that the
    breakdown does not divide. These four come last, and only if they have energy.

    `modelled_j` comes from splitting a shared GPU's draw, and `saved_j` is an estimate, from
    `saved_low_j` to `saved_high_j`; rows of nodes have neither. Rows of nodes, GPU types and days
    have the GPU time, and rows of nodes and days `host_j` where it was read. A job's row has its
    `user` and `project`.
    """

    kind: str
    name: str
    amount: Amount
    jobs_j: float
    idle_j: float
    foreign_j: float
    modelled_j: float
    saved_j: float | None
    metered_gpu_s: float
    unmetered_gpu_s: float
    host_j: float | None
    id: int | None = None
    user: str = ""
    project: str = ""
    saved_low_j: float | None = None
    saved_high_j: float | None = None


@dataclass(frozen=True)
class HostEnergy:
    """Processors and memory by RAPL, on `nodes` of the `of_nodes` with GPUs, for `metered_node_s`.

    It is in no total and no bill, since it covers only some nodes and belongs to no one job.
    """

    energy_j: float
    nodes: int
    of_nodes: int
    metered_node_s: float


@dataclass(frozen=True)
class SleepEnergy:
    """Modelled, for whole nodes, and in no other sum. `modelled_j` is their draw asleep and waking.

    On a site whose nodes do not sleep, the last two say what sleeping would have saved.
    """

    asleep_node_s: float
    waking_node_s: float
    modelled_j: float
    saved_j: float
    could_sleep_node_s: float
    could_save_j: float


@dataclass(frozen=True)
class Totals:
    """The whole cluster's, from `counted_since` to `counted_until`.

    Those are the period's ends, moved to a quarter-hour or a midnight where finer records have
    expired. The energy of two kinds of GPU time is unknown, and in no sum: `unmetered_gpu_s`,
    for which a node had no reading, and `unreported_gpu_s`, for which it has yet to report.
    """

    counted_since: datetime
    counted_until: datetime
    simulated: bool
    total: Amount
    jobs: Amount
    idle: Amount
    foreign: Amount
    modelled_j: float
    saving: Saving | None
    metered_gpu_s: float
    unmetered_gpu_s: float
    unreported_gpu_s: float


@dataclass(frozen=True)
class JobBill:
    """All that one job has used."""

    amount: Amount
    modelled_j: float
    saving: Saving | None


@dataclass(frozen=True)
class GpuTypeEnergy:
    """The energy of `unmetered_gpu_s` is unknown, and is in none of the sums."""

    gpu_type: str
    jobs_energy_j: float
    idle_energy_j: float
    foreign_energy_j: float
    unmetered_gpu_s: float


@dataclass(frozen=True)
class ProjectEnergy:
    project: str
    jobs_energy_j: float


@dataclass(frozen=True)
class UnixUserEnergy:
    """Foreign use on nodes that observe. The name "(unknown)" stands for no known account.

    `modelled_energy_j` is the part of `energy_j` that comes from splitting a shared GPU's draw.
    """

    name: str
    energy_j: float
    modelled_energy_j: float


@dataclass(frozen=True)
class EnergyReport:
    """The GPU boards' energy. The totals are the whole cluster's; the others are those in view.

    `since` and `until` are the ends that were counted, which may not be those that were asked for.
    Each of the breakdowns from `users` to `days` adds up to `totals.total`. Days are in order, and
    one without any record has no row; the other rows have the most energy first. `host` is null
    if no node's was read.
    """

    since: datetime
    until: datetime
    simulated: bool
    total_energy_j: float
    jobs_energy_j: float
    idle_energy_j: float
    foreign_energy_j: float
    unmetered_gpu_s: float
    by_gpu_type: list[GpuTypeEnergy]
    by_project: list[ProjectEnergy]
    by_unix_user: list[UnixUserEnergy]
    totals: Totals
    host: HostEnergy | None
    sleep: SleepEnergy
    users: list[Row]
    projects: list[Row]
    jobs: list[Row]
    nodes: list[Row]
    gpu_types: list[Row]
    unix_accounts: list[Row]
    days: list[Row]


@dataclass(frozen=True)
class PowerStep:
    """The mean draw from `start` to `end`, of `gpus` that were metered on average.

    Where a step starts after the last one's end, nothing was metered: that is a gap. Where `gpus`
    is below the cluster's count, the draw of the others is unknown.
    """

    start: datetime
    end: datetime
    gpus: float
    jobs_w: float
    idle_w: float
    foreign_w: float


@dataclass(frozen=True)
class JobPowerStep:
    """A job's mean draw over all its GPUs. Time between steps is a gap."""

    start: datetime
    end: datetime
    power_w: float
    split_modelled: bool
