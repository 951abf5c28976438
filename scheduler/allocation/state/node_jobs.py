"""Who is on each node, what each needs of it, and so what the node has left."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scheduler.allocation.common.hardware import Host, Slot
from scheduler.allocation.costs.candidates import Menu, Menus
from scheduler.allocation.costs.input_throughput import ask_of
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.hosts.demand import Appetite, appetite_of, held_gb
from scheduler.hosts.shares import Share, total


class Tenant(NamedTuple):
    """A job's part on one node."""

    job: Job
    node: str
    gpu_ids: tuple[str, ...]
    appetite: Appetite
    has_partner: bool


class Tenants:
    """The jobs `on` each node, and the `incoming` ones that are moving to it."""

    def __init__(self, menus: Menus, menu_of: Mapping[Job, Menu]) -> None:
        self.on: dict[str, list[Tenant]] = defaultdict(list)
        self.incoming: dict[str, list[Tenant]] = defaultdict(list)
        self.hardware = menus.hardware
        self.policy = menus.pricing.hosts
        self.menu_of = menu_of
        self._menus = menus

    def add_running(self, running: Sequence[Job]) -> None:
        jobs_on = Counter([job.gpu_ids[0] for job in running])
        known = self._menus.recent("tenants")
        for job in running:
            has_partner, parts = jobs_on[job.gpu_ids[0]] > 1, known.get(job)
            if not parts or parts[0].has_partner != has_partner or job.is_racing:
                parts = known[job] = self._parts(job, job.gpu_ids, has_partner)
            for part in parts:
                self.on[part.node].append(part)

    def add_incoming(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            for part in self._parts(job, job.destination, False):
                self.incoming[part.node].append(part)

    def with_new(self, tenancies: Iterable[Tenancy]) -> "Tenants":
        """The same once these have started. A running job that is joined is in its tenancy."""
        after, started = Tenants(self._menus, self.menu_of), set()
        after.on.update((node, list(tenants)) for node, tenants in self.on.items())
        for tenancy in tenancies:
            for job in tenancy.jobs:
                started.add(job)
                for part in self._parts(job, tenancy.gpu_ids, len(tenancy.jobs) > 1):
                    tenants = after.on[part.node]
                    if job.gpu_ids:
                        tenants[:] = [part if each.job is job else each for each in tenants]
                    else:
                        tenants.append(part)
        for node, tenants in self.incoming.items():
            after.incoming[node] = [each for each in tenants if each.job not in started]
        return after

    def appetite(self, menu: Menu, slot: Slot, host: Host, has_partner: bool = False) -> Appetite:
        key = slot, host, has_partner
        if (appetite := menu.appetites.get(key)) is None:
            fair, ladder = host.fair(slot.gpus_per_node), menu.ladders.get(slot)
            top = ladder.sweeps[0][-1] if ladder else None
            ask = ask_of(menu.needs, slot, host.share, fair.halved() if has_partner else fair, top)
            if self.policy is HostPolicy.PROPORTIONAL:
                ask = ask._replace(profile=None, gpu_speed=None, held_gb=held_gb(ask))
            elif ask.gpu_speed and menu.customer.floor:
                ask = ask._replace(floor=menu.customer.floor / slot.nodes)
            appetite = menu.appetites[key] = appetite_of(ask)
        return appetite

    def spare(self, node: str) -> Share:
        """What is left once every job has its demand. It can be negative."""
        tenants = (*self.on.get(node, ()), *self.incoming.get(node, ()))
        demands = total([tenant.appetite.demand for tenant in tenants])
        return self.hardware.hosts[node].share.minus(demands)

    def overdrawn_nodes(self) -> set[str]:
        """Those on which a job must have more than its GPUs' share."""
        everyone = (each for own in (*self.on.values(), *self.incoming.values()) for each in own)
        return {tenant.node for tenant in everyone if tenant.appetite.is_oversize}

    def _parts(self, job: Job, gpu_ids: tuple[str, ...], has_partner: bool) -> list[Tenant]:
        hardware, menu = self.hardware, self.menu_of[job]
        if (slot := hardware.slot_of(gpu_ids)) is None:
            return []
        return [
            Tenant(
                job,
                node,
                own,
                self.appetite(menu, slot, hardware.hosts[node], has_partner),
                has_partner,
            )
            for node, own in hardware.by_node(gpu_ids)
        ]


def roomiest(spare: Mapping[str, Share]) -> list[str]:
    """Of these nodes, the one with the most to spare of each resource."""
    if not spare:
        return []
    by_cores = max(spare, key=lambda node: spare[node])
    by_memory = max(spare, key=lambda node: (spare[node].memory_gb, spare[node]))
    by_storage = max(spare, key=lambda node: (spare[node].storage_mb_s, spare[node]))
    return list(dict.fromkeys((by_cores, by_memory, by_storage)))
