"""Works out what a round starts from: each job's prices, the queue, and the free capacity."""

import math
import random
from dataclasses import replace

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.costs.candidates import Pricer
from scheduler.allocation.costs.pricing import Pricing
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.costs.wake_costs import WakeCosts
from scheduler.allocation.model.plan import Policy, PolicyName, QueueOrder
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.allocation.queue.fair_share import in_fair_order, oldest_jobs
from scheduler.allocation.queue.ranks import Ranks
from scheduler.allocation.queue.reservations import may_preempt
from scheduler.allocation.round.incoming_moves import find_incoming_moves
from scheduler.allocation.round.services import Sizing, size_services
from scheduler.allocation.round.trials import choose_trial
from scheduler.allocation.state.free_capacity import FreeCapacity
from scheduler.allocation.state.gpu_assignments import GpuAssignment, running_assignments
from scheduler.allocation.state.host_claims import claims_that_bind
from scheduler.allocation.state.node_jobs import NodeJobs
from scheduler.allocation.state.power_cap import PowerBudget

# A job that has given no speed for this long is not waited on to give one.
UNREADABLE_AFTER_S = 600.0


class RoundPrices:
    """The hardware, what is free of it, and the prices that the backlog sets. No job is priced."""

    def __init__(self, snapshot: Snapshot, estimate_cache: EstimateCache, policy: Policy) -> None:
        self.snapshot = snapshot
        self.now_s = now_s = snapshot.now_s
        self.policy = policy
        self.hardware = estimate_cache.begin_round(snapshot)
        self.wake_costs = WakeCosts(snapshot, self.hardware, policy)
        self.capacity = FreeCapacity(self.hardware, snapshot.running, self.wake_costs.unready)
        self.pricing = Pricing.of(policy, self._backlog(), snapshot.power_cap_w is not None)
        self.pricer = Pricer(estimate_cache, self.hardware, self.pricing, now_s)

    def _backlog(self) -> float:
        """The GPUs that waiting jobs ask for beyond the free ones, per GPU of the cluster."""
        types, now_s = self.hardware.available_types, self.now_s
        asked = sum(
            job.gpus
            for job in self.snapshot.waiting
            if job.not_before_s <= now_s
            and not job.service
            and not (job.gpu_types and types.isdisjoint(job.gpu_types))
        )
        return max(0, asked - self.capacity.free_count) / max(1, len(self.snapshot.gpus))


class RoundContext(RoundPrices):
    """The snapshot, with its services sized and every job priced alone.

    `wanted` are the jobs and new replicas that could start now, in queue order. `queue` is the
    same without the moved jobs that have a destination. A job that is too large for its quota is
    in `outgrown` instead. `oldest` has each user's oldest job that could run at all.
    """

    def __init__(self, snapshot: Snapshot, estimate_cache: EstimateCache, policy: Policy) -> None:
        super().__init__(snapshot, estimate_cache, policy)
        now_s = snapshot.now_s
        waiting, running = self._size_services()
        wanted = [job for job in waiting if job.not_before_s <= now_s]
        quotas = Quotas.of(snapshot, wanted)
        limited = wanted if quotas.left else ()
        self.outgrown = {job: account for job in limited if (account := quotas.outgrown_by(job))}
        self.wanted = [job for job in wanted if job not in self.outgrown] if limited else wanted
        running = _with_unreadable_marked(running, self.pricer)
        self.candidates_of = self.pricer.of([*self.wanted, *running])
        self._waive_time_limits()
        self._order_the_queue()
        self._count_capacity(running, quotas)
        self.trial = None
        if self.pricing.exploration and self.queue:
            self.trial = choose_trial(self.queue, running, self.candidates_of, self.capacity)
        self.lowest_running_priority = min([job.priority for job in running], default=math.inf)

    def could_run(self, job: Job) -> bool:
        """Whether the cluster has GPUs for it once the running jobs have ended."""
        return any(map(self.hardware.is_available, self.candidates_of[job].shapes))

    def would_preempt(self, job: Job, assignment: GpuAssignment) -> bool:
        """Whether every job of the assignment is stopping, or would be stopped for this one."""
        if not self.policy.preemption or assignment.is_new:
            return False
        return all(other.stopping or may_preempt(job, other) for other in assignment.jobs)

    def rng(self) -> random.Random | None:
        """For the one policy that leaves things to chance."""
        if self.policy.name != PolicyName.TYPE_BLIND or not self.queue:
            return None
        return random.Random(f"{self.snapshot.seed} {self.snapshot.now_s} {self.queue[0].id}")

    def _size_services(self) -> tuple[list[Job], list[Job]]:
        """The waiting and the running jobs, with each service replaced by its replicas."""
        waiting, running = list(self.snapshot.waiting), list(self.snapshot.running)
        self.sizings: dict[Job, Sizing] = {}
        if not any(job.service for job in waiting):
            return waiting, running
        self.sizings = sizings = dict(size_services(waiting, running, self.capacity, self.pricer))
        sized = {job.id for job in sizings}
        running = [job for job in running if job.id not in sized]
        running += [job for sizing in sizings.values() for job in sizing.running]
        return [j for job in waiting for j in (sizings[job].new if job.service else [job])], running

    def _waive_time_limits(self) -> None:
        """If its fast enough GPUs may never come free, a job may use others and gets time back."""
        candidates_of, hardware = self.candidates_of, self.hardware
        timed = {candidates_of[job] for job in self.wanted if job.time_limit_s is not None}
        if not (timed := {each for each in timed if each.priced.is_timed}):
            return
        closed = hardware.unavailable_ids.union(self.capacity.serving)
        classes = {each for gpu_id, each in hardware.class_of.items() if gpu_id not in closed}
        stuck = {
            each
            for each in timed
            if not any(
                s.gpu_class.plain & classes and hardware.is_available(s) for s in each.shapes
            )
        }
        jobs = [job for job in self.wanted if candidates_of[job] in stuck]
        found = self.pricer.of(replace(job, time_limit_s=None) for job in jobs)
        candidates_of.update(zip(jobs, found.values(), strict=True))

    def _order_the_queue(self) -> None:
        self.oldest = oldest_jobs(self.wanted, self.could_run)
        self.ranks = Ranks(self.policy.order, self.candidates_of, self.now_s)
        self.wanted = self.ranks.sorted(self.wanted)
        if self.policy.order == QueueOrder.FAIR:
            self.wanted = in_fair_order(self.wanted, self.oldest, self.snapshot, self.policy)

    def _count_capacity(self, running: list[Job], quotas: Quotas) -> None:
        """Takes off what the running jobs have, and what the jobs on the move are to get."""
        hardware, candidates_of = self.hardware, self.candidates_of
        with_cpu_jobs = frozenset(node for job in self.snapshot.cpu_jobs for node in job.nodes)
        self.node_jobs = NodeJobs(self.pricer, candidates_of, with_cpu_jobs)
        self.node_jobs.add_running(running)
        claims = claims_that_bind(self.node_jobs, {candidates_of[job] for job in self.wanted})
        self.running, others = running_assignments(running, candidates_of, self.pricer)
        self.budget = PowerBudget(self.snapshot.power_cap_w, hardware, others)
        headroom_w = self.budget.headroom_w(self.running)
        unready = self.wake_costs.unready
        self.incoming = incoming = find_incoming_moves(
            running, self.wanted, self.node_jobs, headroom_w, claims, quotas, unready
        )
        self.node_jobs.add_incoming(incoming.moving)
        self.queue = self.wanted
        if incoming.gpu_ids:
            moved = {*incoming.delayed, *(each.jobs[0] for each in incoming.assignments)}
            self.queue = [job for job in self.wanted if job not in moved]
            self.capacity = FreeCapacity(hardware, running, unready, incoming.gpu_ids)
            headroom_w -= sum(each.curve.least_watts for each in incoming.assignments)
        self.capacity.claims = claims and claims.afresh()
        self.capacity.quotas = quotas
        self.capacity.headroom_w = headroom_w
        services = [each for each in self.running if each.jobs[0].service]
        self.capacity.most_w = self.budget.headroom_w(services)


def _with_unreadable_marked(running: list[Job], pricer: Pricer) -> list[Job]:
    """Only a job that has no speed to keep up, and no time to run out of, is slowed unseen."""
    silent = [
        job
        for job in running
        if job.throughput is None
        and job.started_s is not None
        and pricer.now_s >= job.started_s + UNREADABLE_AFTER_S
        and not (job.min_throughput or job.min_speed_share or job.service)
        and job.deadline_s is None
        and job.time_limit_s is None
    ]
    unreadable = {job for job, candidates in pricer.of(silent).items() if not candidates.has_speed}
    return [replace(job, is_unreadable=True) if job in unreadable else job for job in running]
