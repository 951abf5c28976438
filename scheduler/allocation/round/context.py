"""A snapshot as a round works with it: menus for its jobs, its services sized, the room left."""

import math
import random
from collections.abc import Mapping
from dataclasses import replace

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.costs.candidates import Menu, Menus
from scheduler.allocation.costs.power_curves import has_speed
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.plan import Policy, PolicyName, QueueOrder
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.allocation.queue.fair_share import in_fair_order, oldest_jobs
from scheduler.allocation.queue.ranks import Ranks
from scheduler.allocation.queue.reservations import may_preempt
from scheduler.allocation.round.incoming_moves import find_arrivals
from scheduler.allocation.round.services import size_services
from scheduler.allocation.round.trials import choose_trial
from scheduler.allocation.state.free_capacity import Room
from scheduler.allocation.state.gpu_assignments import Tenancy, running_tenancies
from scheduler.allocation.state.host_claims import claims_that_bind
from scheduler.allocation.state.node_jobs import Tenants
from scheduler.allocation.state.power_cap import Budget

# A job that has given no speed for this long is not waited on to give one.
UNREADABLE_AFTER_S = 600.0


class Situation:
    """`wanted` are the jobs and new replicas that could start now, in queue order. Those that are
    not on their way to a destination are the `queue`. Those that have `outgrown` a quota are in
    neither. `oldest` has each user's oldest of them that could run at all.
    """

    def __init__(self, snapshot: Snapshot, estimate_cache: EstimateCache, policy: Policy) -> None:
        self.snapshot = snapshot
        self.policy = policy
        hardware = estimate_cache.begin_round(snapshot)
        room = Room(hardware, snapshot.running)
        pricing = Pricing.of(policy, _backlog(snapshot, room), snapshot.power_cap_w is not None)
        self.menus = Menus(estimate_cache, hardware, pricing, snapshot.now_s, policy.move_cost_s)

        self.sizings = dict(
            size_services(snapshot.waiting, snapshot.running, room, self.menus, snapshot.now_s)
        )
        self.successors = {
            new: old for sizing in self.sizings.values() for new, old in sizing.successors.items()
        }
        self.replica_stops = [stop for sizing in self.sizings.values() for stop in sizing.stops]
        waiting, running = list(snapshot.waiting), list(snapshot.running)
        if self.sizings:
            sized = {job.id for job in self.sizings}
            running = [job for job in running if job.id not in sized]
            running += [job for sizing in self.sizings.values() for job in sizing.running]
            waiting = [
                each
                for job in waiting
                for each in (self.sizings[job].new if job.service else [job])
            ]
        self.wanted = [job for job in waiting if job.not_before_s <= snapshot.now_s]
        quotas = Quotas.of(snapshot, self.wanted)
        self.outgrown = {
            job: account for job in self.wanted if (account := quotas.outgrown_by(job))
        }
        if self.outgrown:
            self.wanted = [job for job in self.wanted if job not in self.outgrown]

        running = _with_unreadable_marked(running, self.menus, snapshot.now_s)
        self.menu_of = self.menus.of([*self.wanted, *running])
        self.menu_of.update(_menus_without_time_limits(self.wanted, self.menu_of, self.menus, room))
        self.oldest = oldest_jobs(self.wanted, lambda j: self.menu_of[j].can_be_served(hardware))
        self.ranks = Ranks(policy.order, self.menu_of, snapshot.now_s)
        self.wanted = self.ranks.sorted(self.wanted)
        if policy.order == QueueOrder.FAIR:
            self.wanted = in_fair_order(self.wanted, self.oldest, snapshot, policy)
        self.tenants = Tenants(self.menus, self.menu_of)
        self.tenants.add_running(running)
        claims = claims_that_bind(self.tenants, {self.menu_of[job] for job in self.wanted})
        self.running, others = running_tenancies(running, self.menu_of, self.menus)
        self.budget = Budget(snapshot.power_cap_w, hardware, others)
        headroom_w = self.budget.headroom_w(self.running)
        self.arrivals = find_arrivals(
            self.wanted, running, self.menu_of, hardware, headroom_w, claims, quotas
        )
        self.tenants.add_incoming(self.arrivals.moving)
        self.queue = self.wanted
        if self.arrivals.reserved:
            moved = {*self.arrivals.delayed, *(each.jobs[0] for each in self.arrivals.tenancies)}
            self.queue = [job for job in self.wanted if job not in moved]
            room = Room(hardware, running, self.arrivals.reserved)
            headroom_w -= sum(each.ladder.least_watts for each in self.arrivals.tenancies)
        room.claims = claims and claims.afresh()
        room.quotas = quotas
        room.headroom_w = headroom_w
        room.most_w = self.budget.headroom_w(
            [each for each in self.running if each.jobs[0].service]
        )
        self.room = room
        explores = pricing.exploration and self.queue
        self.trial = choose_trial(self.queue, running, self.menu_of, room) if explores else None
        self.lowest_running_priority = min([job.priority for job in running], default=math.inf)

    def would_preempt(self, job: Job, tenancy: Tenancy) -> bool:
        """Whether every job of a running tenancy is stopping, or would be stopped for this one."""
        if not self.policy.preemption or tenancy.is_new:
            return False
        return all(other.stopping or may_preempt(job, other) for other in tenancy.jobs)

    def dice(self) -> random.Random | None:
        """For the one policy that leaves things to chance."""
        if self.policy.name != PolicyName.TYPE_BLIND or not self.queue:
            return None
        return random.Random(f"{self.snapshot.seed} {self.snapshot.now_s} {self.queue[0].id}")


def _with_unreadable_marked(running: list[Job], menus: Menus, now_s: float) -> list[Job]:
    """Only a job that has no speed to keep up, and no time to run out of, is slowed unseen."""
    silent = [
        job
        for job in running
        if job.throughput is None
        and job.started_s is not None
        and now_s >= job.started_s + UNREADABLE_AFTER_S
        and not (job.min_throughput or job.min_speed_share or job.service)
        and job.deadline_s is None
        and job.time_limit_s is None
    ]
    unreadable = {
        job: replace(job, is_unreadable=True)
        for job, menu in menus.of(silent).items()
        if not any(has_speed(ladder.top.estimates[0]) for ladder in menu.choices)
    }
    return [unreadable.get(job, job) for job in running] if unreadable else running


def _menus_without_time_limits(
    wanted: list[Job], menu_of: Mapping[Job, Menu], menus: Menus, room: Room
) -> dict[Job, Menu]:
    """Of the jobs whose fast enough cards may never come free. They get their time back instead."""
    timed = {menu_of[job] for job in wanted if job.time_limit_s is not None}
    if not (timed := {menu for menu in timed if menu.customer.is_timed}):
        return {}
    closed = room.hardware.unavailable_ids.union(room.serving)
    cards = {card for gpu_id, card in room.hardware.card_of.items() if gpu_id not in closed}
    stuck = {
        menu
        for menu in timed
        if not any(
            each.slot.card in cards and room.hardware.is_available(each.slot)
            for each in menu.choices
        )
    }
    untimed = {job: replace(job, time_limit_s=None) for job in wanted if menu_of[job] in stuck}
    found = menus.of(untimed.values())
    return {job: found[twin] for job, twin in untimed.items()}


def _backlog(snapshot: Snapshot, room: Room) -> float:
    """The GPUs that waiting jobs ask for beyond the free ones, per GPU of the cluster."""
    types, now_s = room.hardware.available_types, snapshot.now_s
    asked = sum(
        job.gpus
        for job in snapshot.waiting
        if job.not_before_s <= now_s
        and not job.service
        and not (job.gpu_types and types.isdisjoint(job.gpu_types))
    )
    return max(0, asked - len(room.free_gpus())) / max(1, len(snapshot.gpus))
