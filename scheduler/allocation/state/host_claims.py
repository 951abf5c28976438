"""The host resources that jobs cannot do without, where those decide whether a job can start.

Jobs that need no more than their GPUs' share always fit. So claims are counted only while some job
needs more: its user fixed that much, it holds that much memory, or the policy is `greedy`. Or it
needs whole nodes, and some have jobs with no GPU.
"""

from collections.abc import Callable, Iterable, Sequence

from scheduler.allocation.common.hardware import NodeClass, Shape
from scheduler.allocation.costs.candidates import Candidates
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.state.node_jobs import NodeJob, NodeJobs
from scheduler.hosts.demand import DemandCurve
from scheduler.hosts.shares import NOTHING, Share, total

Admits = Callable[[str], bool]


class Claims:
    """What each node has left. `members` are those of one job, or of two that share a GPU."""

    def __init__(self, node_jobs: NodeJobs) -> None:
        self.node_jobs = node_jobs
        self.is_greedy = node_jobs.policy is HostPolicy.GREEDY
        self._hardware = node_jobs.hardware
        self._left: dict[str, Share] = {}

    def afresh(self) -> "Claims":
        return Claims(self.node_jobs)

    def admits(self, members: Sequence[Candidates], shape: Shape) -> Admits:
        """Whether the node of a GPU has enough left for them."""

        def fits(gpu_id: str) -> bool:
            node = self._hardware.gpus[gpu_id].node
            if members[0].needs.whole_nodes and node in self.node_jobs.with_cpu_jobs:
                return False
            return self._fits(members, shape, node, self.left(node))

        return fits

    def book(self, members: Sequence[Candidates], shape: Shape, gpu_ids: tuple[str, ...]) -> None:
        for node, _ in self._hardware.by_node(gpu_ids):
            self._left[node] = self.left(node).minus(self._claim(members, shape, node))

    def book_partner(self, first: Candidates, shape: Shape, gpu_id: str) -> bool:
        """Raise a lone job's claim to that of a pair, if its node has enough left."""
        node = self._hardware.gpus[gpu_id].node
        added = self._claim((first, first), shape, node).minus(self._claim((first,), shape, node))
        left = self.left(node)
        if not added.at_least(NOTHING).fits(left._replace(cpus=max(0, left.cpus))):
            return False
        self._left[node] = self.left(node).minus(added)
        return True

    def may_fit(self, candidates: Candidates, shape: Shape, node: str) -> bool:
        """Whether it would fit once everything but the node's services has ended."""
        staying = [each for each in self.node_jobs.on.get(node, ()) if each.job.service]
        return self._fits((candidates,), shape, node, self._left_beside(staying, node))

    def needs_more_than_gpus(self, candidates: Candidates, shape: Shape, node: str) -> bool:
        """Whether free GPUs on the node might not be enough for it."""
        own = self.node_jobs.demand(candidates, shape, self._hardware.node_classes[node])
        others = (node_job.demand for node_job in self.node_jobs.on.get(node, ()))
        return any(each.is_oversize for each in (own, *others))

    def left(self, node: str) -> Share:
        if node not in self._left:
            self._left[node] = self._left_beside(self.node_jobs.everyone_on(node), node)
        return self._left[node]

    def _fits(self, members: Sequence[Candidates], shape: Shape, node: str, left: Share) -> bool:
        claim, whole = self._claim(members, shape, node), self._hardware.node_classes[node].share
        if claim.cpus > max(1, whole.cpus) or members[0].least_node_gb > whole.memory_gb:
            return False
        return claim.fits(left)

    def _left_beside(self, node_jobs: Sequence[NodeJob], node: str) -> Share:
        node_class = self._hardware.node_classes[node]
        claims = [self._least(each.demand) for each in node_jobs if not each.has_partner]
        for gpu_ids in {each.gpu_ids for each in node_jobs if each.has_partner}:
            pair = total(each.demand.least for each in node_jobs if each.gpu_ids == gpu_ids)
            claims.append(pair._replace(cpus=0).at_least(node_class.fair(1)))
        return _capacity(node_class).minus(total(claims))

    def _claim(self, members: Sequence[Candidates], shape: Shape, node: str) -> Share:
        """A pair keeps its GPU's whole share, which the one that stays longer will need."""
        node_class = self._hardware.node_classes[node]
        if len(members) > 1:
            return node_class.fair(1)
        return self._least(self.node_jobs.demand(members[0], shape, node_class))

    def _least(self, demand: DemandCurve) -> Share:
        return demand.full.at_least(demand.least) if self.is_greedy else demand.least


def claims_that_bind(node_jobs: NodeJobs, waiting: Iterable[Candidates]) -> Claims | None:
    if node_jobs.policy is HostPolicy.GREEDY or node_jobs.overdrawn_nodes():
        return Claims(node_jobs)
    is_crowded = bool(node_jobs.with_cpu_jobs)
    may_lack = (each.may_be_oversize or (is_crowded and each.needs.whole_nodes) for each in waiting)
    return Claims(node_jobs) if any(may_lack) else None


def _capacity(node_class: NodeClass) -> Share:
    """Where cores are fewer than GPUs, jobs overlap on them and do not wait."""
    return node_class.share._replace(cpus=max(node_class.share.cpus, node_class.gpus))
