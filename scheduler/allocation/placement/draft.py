"""The plan so far, as the later steps of a round hand it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.plan import SolverStatus, Stop
from scheduler.allocation.model.snapshot import AccountKey, Job
from scheduler.allocation.queue.reservations import Reservation
from scheduler.allocation.round.context import RoundContext
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.allocation.state.node_jobs import NodeJob, NodeJobs
from scheduler.allocation.state.power_limits import Choice
from scheduler.hosts.shares import Share


@dataclass(slots=True)
class Draft:
    """`starts` are the waiting jobs chosen to start, and `incoming` the moved jobs that restart.

    Both are on the `taken` GPUs, and `node_jobs` includes them. Three kinds of chosen job wait
    after all: the `patient` ones for a better GPU, the `displaced` ones for the GPUs of a job that
    is to move, and the `waking` ones for their nodes. `backfilled` jobs borrow the GPUs of a
    reservation. Running jobs will move to the `awaited` GPUs, once those are awake.
    """

    context: RoundContext
    status: SolverStatus
    starts: Sequence[GpuAssignment]
    reservations: Sequence[Reservation]
    over_quota: Mapping[Job, AccountKey]
    running: Sequence[GpuAssignment]
    incoming: Sequence[GpuAssignment]
    node_jobs: NodeJobs
    is_from_solver: bool = False
    taken: frozenset[str] = frozenset()
    patient: Mapping[GpuAssignment, frozenset[GpuClass]] = field(default_factory=dict)
    backfilled: Mapping[Job, Reservation] = field(default_factory=dict)
    shares: Mapping[Job, Sequence[tuple[NodeJob, Share]]] = field(default_factory=dict)
    stops: Sequence[Stop] = ()
    displaced: Mapping[Job, Job] = field(default_factory=dict)
    waking: Sequence[GpuAssignment] = ()
    awaited: frozenset[str] = frozenset()
    limits: Mapping[GpuAssignment, Choice] = field(default_factory=dict)

    @property
    def new(self) -> list[GpuAssignment]:
        return [*self.incoming, *self.starts]

    def left_waiting(self) -> list[Job]:
        """The jobs that wait for GPUs, and not for a quota, a move or a wake-up."""
        others = {job for each in (*self.starts, *self.waking) for job in each.jobs}
        others.update(self.over_quota, self.displaced)
        return [job for job in self.context.queue if job not in others]

    def quotas_left(self) -> Quotas:
        quotas = self.context.capacity.quotas.copy()
        for assignment in (*self.starts, *self.waking) if quotas.left else ():
            for job in assignment.jobs:
                if not job.gpu_ids:
                    quotas.charge(job, len(assignment.gpu_ids) / len(assignment.jobs))
        return quotas

    def headroom_w(self) -> float:
        incoming = self.context.incoming.assignments
        return self.context.budget.headroom_w(
            [*self.running, *incoming, *self.starts, *self.waking]
        )
