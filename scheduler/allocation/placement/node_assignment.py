"""Chooses each new job's node among those of its card, as Synergy's TUNE does.

The largest demands go first, each to the tightest node that has room for all of it. So frugal jobs
end up beside hungry ones, and whole nodes stay free where they can.
"""

import heapq
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from scheduler.allocation.common.hardware import Card
from scheduler.allocation.model.plan import HostPolicy
from scheduler.allocation.state.free_capacity import Room
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.host_claims import Claims
from scheduler.allocation.state.node_jobs import Tenants
from scheduler.hosts.shares import Share, total

# Demands for memory and bandwidth are told apart in steps of this much of a GPU's share.
_STEP = 0.5


class _Guest(NamedTuple):
    tenancy: Tenancy
    demand: Share


def reseat(
    tenancies: Sequence[Tenancy], room: Room, tenants: Tenants, held: Collection[str]
) -> list[Tenancy]:
    """Joins and jobs on several nodes stay where they are, as do all of a card that do not pack."""
    running = (tenant.job for own in tenants.on.values() for tenant in own)
    jobs = chain((job for tenancy in tenancies for job in tenancy.jobs), running)
    if tenants.policy is HostPolicy.PROPORTIONAL or not any(job.profile for job in jobs):
        return list(tenancies)
    by_card: dict[Card, list[Tenancy]] = defaultdict(list)
    for tenancy in tenancies:
        slot = tenancy.ladder.slot
        if slot.nodes == 1 and not tenancy.jobs[0].gpu_ids:
            by_card[slot.card].append(tenancy)
    seats = {tenancy: tenancy.gpu_ids for tenancy in tenancies}
    for card, own in by_card.items():
        moving = set(own)
        others = [_seated(each, seats[each]) for each in tenancies if each not in moving]
        taken = {*held, *(gpu_id for each in others for gpu_id in each.gpu_ids)}
        free = room.free_by_node(card, without=taken)
        if len(free) > 1:
            nearby = (t for t in others if _touches(t, free, tenants))
            seats |= _Usher(card, free, tenants.with_new(nearby), room.claims).seat(own) or {}
    return [_seated(tenancy, gpu_ids) for tenancy, gpu_ids in seats.items()]


def _seated(tenancy: Tenancy, gpu_ids: tuple[str, ...]) -> Tenancy:
    return tenancy if gpu_ids is tenancy.gpu_ids else Tenancy(tenancy.jobs, gpu_ids, tenancy.ladder)


def _touches(tenancy: Tenancy, nodes: Collection[str], tenants: Tenants) -> bool:
    gpus = tenants.hardware.gpus
    return any(gpus[gpu_id].node in nodes for gpu_id in tenancy.gpu_ids)


class _Usher:
    """Seats one card's tenancies on its `free` GPUs, which it uses up."""

    def __init__(
        self, card: Card, free: Mapping[str, list[str]], tenants: Tenants, claims: Claims | None
    ) -> None:
        self._free = dict(free)
        self._tenants = tenants
        self._claims = claims and Claims(tenants)
        self._spare = {node: tenants.spare(node) for node in free}
        self._order = {node: number for number, node in enumerate(free)}
        self._host = max(tenants.hardware.hosts[node] for node in free)
        self._reserve = self._fair = tenants.hardware.leanest_share(card, 1)

    def seat(self, tenancies: Sequence[Tenancy]) -> dict[Tenancy, tuple[str, ...]] | None:
        alike: dict[tuple[float, ...], list[_Guest]] = defaultdict(list)
        for number, tenancy in enumerate(tenancies):
            guest = _Guest(tenancy, self._demand(tenancy))
            alike[*self._size(guest), -number if self._claims else 0].append(guest)
        # Room is kept for the jobs to come on the other GPUs, which are like the smallest of these.
        self._reserve = alike[min(alike)][0].demand.at_most(self._fair)
        seats = {}
        for size in sorted(alike, reverse=True):
            ranks = [rank for node in self._free if (rank := self._rank(alike[size][0], node))]
            heapq.heapify(ranks)
            for guest in alike[size]:
                if not ranks:
                    return None
                node = heapq.heappop(ranks)[-1]
                seats[guest.tenancy] = self._take(guest, node)
                if node in self._free and (rank := self._rank(guest, node)):
                    heapq.heappush(ranks, rank)
        return seats

    def _demand(self, tenancy: Tenancy) -> Share:
        tenants, slot, is_pair = self._tenants, tenancy.ladder.slot, len(tenancy.jobs) > 1
        menus = [tenants.menu_of[job] for job in tenancy.jobs]
        return total([tenants.appetite(menu, slot, self._host, is_pair).demand for menu in menus])

    def _size(self, guest: _Guest) -> tuple[float, ...]:
        (cpus, memory_gb, storage_mb_s), fair = guest.demand, self._fair
        memory = memory_gb // (_STEP * fair.memory_gb or 1.0)
        storage = storage_mb_s // (_STEP * fair.storage_mb_s or 1.0)
        return len(guest.tenancy.gpu_ids), cpus, memory, storage

    def _rank(self, guest: _Guest, node: str) -> tuple[int, float, float, int, str] | None:
        """Lower is better. None if it cannot start there."""
        (tenancy, demand), spare, order = guest, self._spare[node], self._order[node]
        others = len(self._free[node]) - len(tenancy.gpu_ids)
        if others < 0:
            return None
        if self._claims:
            menus = [self._tenants.menu_of[job] for job in tenancy.jobs]
            if not self._claims.admits(menus, tenancy.ladder.slot)(self._free[node][0]):
                return None
            if self._claims.is_greedy:
                return 0, 0, 0, order, node
        cpus, memory_gb = spare[0] - demand[0], spare[1] - demand[1]
        storage_mb_s = spare[2] - demand[2] if spare[2] else 0.0
        reserve = self._reserve
        if cpus >= others * reserve[0] and memory_gb >= others * reserve[1] and storage_mb_s >= 0:
            return 0, others, cpus, order, node
        # It would borrow from the free GPUs, or be cut: where the scarcest resource lasts best.
        fair = self._fair
        room = min(
            cpus / fair[0], memory_gb / (fair[1] or 1.0), storage_mb_s / (fair[2] or 1.0) or others
        )
        return (
            (1, -room / (others or 1), others, order, node)
            if room >= 0
            else (2, -room, others, order, node)
        )

    def _take(self, guest: _Guest, node: str) -> tuple[str, ...]:
        tenancy, count = guest.tenancy, len(guest.tenancy.gpu_ids)
        gpu_ids, self._free[node] = tuple(self._free[node][:count]), self._free[node][count:]
        if not self._free[node]:
            del self._free[node]
        self._spare[node] = self._spare[node].minus(guest.demand)
        if self._claims:
            menus = [self._tenants.menu_of[job] for job in tenancy.jobs]
            self._claims.book(menus, tenancy.ladder.slot, gpu_ids)
        return gpu_ids
