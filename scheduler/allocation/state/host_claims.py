"""The host resources that jobs cannot do without, where those decide whether a job can start.

Jobs that need no more than their GPUs' share always fit. So claims are counted only while some job
needs more: its user fixed that much, it holds that much memory, or the policy is `greedy`.
"""

from collections.abc import Callable, Iterable, Sequence

from scheduler.allocation.common.hardware import Host, Slot
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.state.node_jobs import Tenant, Tenants
from scheduler.hosts.demand import Appetite
from scheduler.hosts.shares import NOTHING, Share, total

Admits = Callable[[str], bool]


class Claims:
    """What each node has left. `menus` are those of one job, or of two that share a GPU."""

    def __init__(self, tenants: Tenants) -> None:
        self.tenants = tenants
        self.is_greedy = tenants.policy is HostPolicy.GREEDY
        self._hardware = tenants.hardware
        self._left: dict[str, Share] = {}

    def afresh(self) -> "Claims":
        return Claims(self.tenants)

    def admits(self, menus: Sequence[Menu], slot: Slot) -> Admits:
        """Whether the node of a GPU has room for them."""

        def has_room(gpu_id: str) -> bool:
            node = self._hardware.gpus[gpu_id].node
            return self._fits(menus, slot, node, self.left(node))

        return has_room

    def book(self, menus: Sequence[Menu], slot: Slot, gpu_ids: tuple[str, ...]) -> None:
        for node, _ in self._hardware.by_node(gpu_ids):
            self._left[node] = self.left(node).minus(self._claim(menus, slot, node))

    def book_partner(self, first: Menu, slot: Slot, gpu_id: str) -> bool:
        """Raise a lone job's claim to that of a pair, if its node has the room."""
        node = self._hardware.gpus[gpu_id].node
        added = self._claim((first, first), slot, node).minus(self._claim((first,), slot, node))
        left = self.left(node)
        if not added.at_least(NOTHING).fits(left._replace(cpus=max(0, left.cpus))):
            return False
        self._left[node] = self.left(node).minus(added)
        return True

    def could_have(self, menu: Menu, slot: Slot, node: str) -> bool:
        """Whether it would fit once everything but the node's services has ended."""
        staying = [each for each in self.tenants.on.get(node, ()) if each.job.service]
        return self._fits((menu,), slot, node, self._left_beside(staying, node))

    def needs_more_than_gpus(self, menu: Menu, slot: Slot, node: str) -> bool:
        """Whether free GPUs on the node might not be enough for it."""
        own = self.tenants.appetite(menu, slot, self._hardware.hosts[node])
        others = (tenant.appetite for tenant in self.tenants.on.get(node, ()))
        return any(each.is_oversize for each in (own, *others))

    def left(self, node: str) -> Share:
        if node not in self._left:
            tenants = (*self.tenants.on.get(node, ()), *self.tenants.incoming.get(node, ()))
            self._left[node] = self._left_beside(tenants, node)
        return self._left[node]

    def _fits(self, menus: Sequence[Menu], slot: Slot, node: str, left: Share) -> bool:
        claim, whole = self._claim(menus, slot, node), self._hardware.hosts[node].share
        if claim.cpus > max(1, whole.cpus) or menus[0].least_node_gb > whole.memory_gb:
            return False
        return claim.fits(left)

    def _left_beside(self, tenants: Sequence[Tenant], node: str) -> Share:
        host = self._hardware.hosts[node]
        claims = [self._least(each.appetite) for each in tenants if not each.has_partner]
        for gpu_ids in {each.gpu_ids for each in tenants if each.has_partner}:
            pair = total(each.appetite.least for each in tenants if each.gpu_ids == gpu_ids)
            claims.append(pair._replace(cpus=0).at_least(host.fair(1)))
        return _capacity(host).minus(total(claims))

    def _claim(self, menus: Sequence[Menu], slot: Slot, node: str) -> Share:
        """A pair keeps its GPU's whole share, which the one that stays longer will need."""
        host = self._hardware.hosts[node]
        if len(menus) > 1:
            return host.fair(1)
        return self._least(self.tenants.appetite(menus[0], slot, host))

    def _least(self, appetite: Appetite) -> Share:
        return appetite.demand.at_least(appetite.least) if self.is_greedy else appetite.least


def claims_that_bind(tenants: Tenants, waiting: Iterable[Menu]) -> Claims | None:
    if tenants.policy is HostPolicy.GREEDY or tenants.overdrawn_nodes():
        return Claims(tenants)
    return Claims(tenants) if any(menu.may_be_oversize for menu in waiting) else None


def _capacity(host: Host) -> Share:
    """Where cores are fewer than GPUs, jobs overlap on them and do not wait."""
    return host.share._replace(cpus=max(host.share.cpus, host.gpus))
