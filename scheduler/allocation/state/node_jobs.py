"""Who is on each node, what each needs of it, and so what the node has left."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scheduler.allocation.common.hardware import NodeClass, Shape
from scheduler.allocation.costs.candidates import Candidates, Pricer
from scheduler.allocation.costs.input_rates import host_request
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import GpuAssignment
from scheduler.hosts.demand import DemandCurve, demand_curve, held_gb
from scheduler.hosts.shares import Share, total


class NodeJob(NamedTuple):
    """A job's part on one node."""

    job: Job
    node: str
    gpu_ids: tuple[str, ...]
    demand: DemandCurve
    has_partner: bool


class NodeJobs:
    """The jobs `on` each node, and the `incoming` ones that are moving to it.

    Jobs with no GPU are in neither. They run on the nodes `with_cpu_jobs`.
    """

    def __init__(
        self,
        pricer: Pricer,
        candidates_of: Mapping[Job, Candidates],
        with_cpu_jobs: frozenset[str] = frozenset(),
    ) -> None:
        self.with_cpu_jobs = with_cpu_jobs
        self.on: dict[str, list[NodeJob]] = defaultdict(list)
        self.incoming: dict[str, list[NodeJob]] = defaultdict(list)
        self.hardware = pricer.hardware
        self.pricing = pricer.pricing
        self.policy = pricer.pricing.hosts
        self.candidates_of = candidates_of
        self._pricer = pricer

    def add_running(self, running: Sequence[Job]) -> None:
        jobs_on = Counter([job.gpu_ids[0] for job in running])
        known = self._pricer.recent("node jobs")
        for job in running:
            has_partner, parts = jobs_on[job.gpu_ids[0]] > 1, known.get(job)
            if not parts or parts[0].has_partner != has_partner or job.floor_varies:
                parts = known[job] = self._parts(job, job.gpu_ids, has_partner)
            for part in parts:
                self.on[part.node].append(part)

    def add_incoming(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for part in self._parts(job, job.destination, False):
                self.incoming[part.node].append(part)

    def with_new(self, assignments: Iterable[GpuAssignment]) -> "NodeJobs":
        """The same once these have started. A running job that is joined is in its assignment."""
        after, started = NodeJobs(self._pricer, self.candidates_of, self.with_cpu_jobs), set()
        after.on.update((node, list(node_jobs)) for node, node_jobs in self.on.items())
        for assignment in assignments:
            for job in assignment.jobs:
                started.add(job)
                for part in self._parts(job, assignment.gpu_ids, len(assignment.jobs) > 1):
                    node_jobs = after.on[part.node]
                    if job.gpu_ids:
                        node_jobs[:] = [part if each.job is job else each for each in node_jobs]
                    else:
                        node_jobs.append(part)
        for node, node_jobs in self.incoming.items():
            after.incoming[node] = [each for each in node_jobs if each.job not in started]
        return after

    def demand(
        self, candidates: Candidates, shape: Shape, node_class: NodeClass, has_partner: bool = False
    ) -> DemandCurve:
        key = shape, node_class, has_partner
        if (demand := candidates.demands.get(key)) is None:
            fair, curve = node_class.fair(shape.gpus_per_node), candidates.curves.get(shape)
            top = curve.sweeps[0][-1] if curve else None
            fair = fair.halved() if has_partner else fair
            request = host_request(candidates.needs, shape, node_class.share, fair, top)
            if self.policy is HostPolicy.PROPORTIONAL:
                request = request._replace(profile=None, gpu_speed=None, held_gb=held_gb(request))
            elif request.gpu_speed and candidates.priced.floor:
                request = request._replace(floor=candidates.priced.floor / shape.nodes)
            demand = candidates.demands[key] = demand_curve(request)
        return demand

    def everyone_on(self, node: str) -> tuple[NodeJob, ...]:
        return *self.on.get(node, ()), *self.incoming.get(node, ())

    def spare(self, node: str) -> Share:
        """What is left once every job has its full demand. It can be negative."""
        needed = total([each.demand.full for each in self.everyone_on(node)])
        return self.hardware.node_classes[node].share.minus(needed)

    def overdrawn_nodes(self) -> set[str]:
        """Those on which a job must have more than its GPUs' share."""
        everyone = (each for own in (*self.on.values(), *self.incoming.values()) for each in own)
        return {node_job.node for node_job in everyone if node_job.demand.is_oversize}

    def _parts(self, job: Job, gpu_ids: tuple[str, ...], has_partner: bool) -> list[NodeJob]:
        hardware, candidates = self.hardware, self.candidates_of[job]
        if (shape := hardware.shape_of(gpu_ids, job)) is None:
            return []
        parts = []
        for node, own in hardware.by_node(gpu_ids):
            demand = self.demand(candidates, shape, hardware.node_classes[node], has_partner)
            parts.append(NodeJob(job, node, own, demand, has_partner))
        return parts


def most_spare(spare: Mapping[str, Share]) -> list[str]:
    """Of these nodes, the one with the most to spare of each resource."""
    if not spare:
        return []
    by_cores = max(spare, key=lambda node: spare[node])
    by_memory = max(spare, key=lambda node: (spare[node].memory_gb, spare[node]))
    by_storage = max(spare, key=lambda node: (spare[node].storage_mb_s, spare[node]))
    return list(dict.fromkeys((by_cores, by_memory, by_storage)))
