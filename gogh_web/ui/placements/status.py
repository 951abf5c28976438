"""The present status of nodes and GPUs, with only what one viewer may see."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum

from django.db.models import OuterRef, Subquery

from gogh_common.protocol import ONLY_OBSERVING
from gogh_web.accounts.models import User
from gogh_web.cluster import gpu_health
from gogh_web.cluster.models import Gpu, Node
from gogh_web.infra.id_lists import written_out
from gogh_web.jobs.models import HELD_SEAT, GpuClaim, Part
from gogh_web.ui.parts.occupants import Occupant, occupants
from scheduler.hosts.shares import Share, total


@dataclass(slots=True)
class GpuFields:
    """The fields of a `Gpu` that the page shows. Making thousands of model objects is too slow."""

    node: Node
    pk: int
    index: int
    name: str
    gpu_type: str
    memory_total_gb: float | None
    power_limit_w: float | None
    default_power_limit_w: float | None
    power_limit_problem: str
    foreign_processes: int

    @property
    def is_limited(self) -> bool:
        return 0 < (self.power_limit_w or 0) < (self.default_power_limit_w or 0)


class Use(StrEnum):
    FREE = "free"
    BUSY = "busy"
    SHARED = "shared"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True, slots=True)
class GpuStatus:
    """The readings are None while the node is silent, because its last ones are out of date.

    `unavailable` says why no job can start on it, and is empty if its node only observes.
    """

    gpu: GpuFields
    jobs: list[Occupant]
    power_w: float | None
    memory_used_gb: float | None
    unavailable: str
    is_observed: bool

    @property
    def is_busy(self) -> bool:
        return bool(self.jobs or (self.is_observed and self.gpu.foreign_processes))

    @property
    def use(self) -> Use:
        if self.unavailable:
            return Use.UNAVAILABLE
        if len(self.jobs) > 1:
            return Use.SHARED
        return Use.BUSY if self.is_busy else Use.FREE


@dataclass(frozen=True)
class NodeStatus:
    """`shares` has each job's share of the node, and `allocated` is their sum.

    Beside GPUs, a job with none has no share: it only borrows what is idle.
    """

    node: Node
    gpus: list[GpuStatus]
    shares: list[tuple[Occupant, Share]] = field(default_factory=list)
    jobs_without_gpus: list[Occupant] = field(default_factory=list)

    @property
    def has_no_gpu(self) -> bool:
        return bool(self.node.cpus) and not self.gpus

    @property
    def allocated(self) -> Share:
        return total(share for _, share in self.shares)


def node_statuses(viewer: User, nodes: Sequence[Node]) -> list[NodeStatus]:
    """These nodes with all their GPUs, but no shares yet: `add_shares` fills those in."""
    statuses = {node.pk: NodeStatus(node, []) for node in nodes}
    online = {node.pk for node in nodes if node.status == "online"}
    jobs = _jobs_by_gpu(viewer, list(statuses))
    causes = gpu_health.Causes(nodes)
    shown = [each.name for each in fields(GpuFields)][1:]
    rows = Gpu.objects.filter(node__in=written_out(statuses)).order_by("index", "pk")
    columns = ("node", "present", "power_w", "memory_used_gb", *shown, *gpu_health.COLUMNS)
    for node_id, present, power_w, used_gb, *rest in rows.values_list(*columns):
        entry = statuses[node_id]
        gpu = GpuFields(entry.node, *rest[: len(shown)])
        why_not = causes.of(node_id, tuple(rest[len(shown) :]))
        is_read, is_observed = present and node_id in online, why_not == ONLY_OBSERVING
        status = GpuStatus(
            gpu,
            jobs.get(gpu.pk, []),
            power_w=power_w if is_read else None,
            memory_used_gb=used_gb if is_read else None,
            unavailable="" if is_observed else why_not,
            is_observed=is_observed,
        )
        entry.gpus.append(status)
    return list(statuses.values())


def add_shares(viewer: User, statuses: Sequence[NodeStatus]) -> None:
    by_node = {status.node.pk: status for status in statuses}
    parts = list(Part.objects.filter(node__in=by_node, ended_at=None).select_related("attempt"))
    known = occupants(viewer, (part.attempt.job_id for part in parts))
    for part in parts:
        status, occupant = by_node[part.node_id], known[part.attempt.job_id]
        if not part.attempt.gpu_type:
            status.jobs_without_gpus.append(occupant)
        if part.attempt.gpu_type or not status.gpus:
            status.shares.append((occupant, part.share))


def _jobs_by_gpu(viewer: User, node_ids: Sequence[int]) -> dict[int, list[Occupant]]:
    claims = GpuClaim.objects.filter(HELD_SEAT, gpu__node__in=written_out(node_ids))
    # For a join, Postgres reads through every part that there ever was.
    its_job = Part.objects.filter(pk=OuterRef("part")).order_by().values("attempt__job_id")
    seats = list(claims.values_list("gpu_id", Subquery(its_job)))
    known = occupants(viewer, (job_id for _, job_id in seats))
    jobs = defaultdict(list)
    for gpu_id, job_id in seats:
        jobs[gpu_id].append(known[job_id])
    return jobs
