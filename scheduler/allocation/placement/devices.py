"""Turns the solver's counts into jobs on devices: largest first, each on the tightest nodes."""

from collections import defaultdict, deque

from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.ilp import Solution
from scheduler.allocation.placement.options import JobClass, Option
from scheduler.allocation.placement.problem import Problem
from scheduler.allocation.state.gpu_assignments import Tenancy


def assign_devices(problem: Problem, solution: Solution) -> list[Tenancy]:
    """Counts that do not pack onto the nodes are dropped, and what is left over is filled."""
    devices = _Devices(problem, solution.lifts_hold)
    for option in sorted(solution.uses, key=_largest_then_fastest):
        for _ in range(solution.uses[option]):
            if not devices.use(option):
                break
    if not (problem.walk.hold and problem.walk.hold.for_watts):
        devices.fill_gaps()
    return devices.tenancies


class _Devices:
    def __init__(self, problem: Problem, lifts_hold: bool) -> None:
        self.tenancies: list[Tenancy] = []
        self._problem = problem
        self._free = problem.free_gpus(lifts_hold)
        self._claims = problem.room.claims and problem.room.claims.afresh()
        self._headroom_w = problem.room.headroom_w
        self._quotas = problem.quotas(lifts_hold)
        self._unplaced = {each: deque(each.jobs) for each in set(problem.class_of.values())}
        self._hosts: dict[JobClass, list[Job]] = {}

    def use(self, option: Option) -> bool:
        """Give the option to the first jobs of its classes."""
        if not self._quotas.allows(charges := option.charges):
            return False
        host: tuple[Job, ...] = ()
        if option.host:
            if option.host not in self._hosts:
                held = self._problem.held_gpu_ids
                self._hosts[option.host] = [j for j in option.host.jobs if j.gpu_ids[0] not in held]
            host = (self._hosts[option.host].pop(),)
        gpu_ids = self._book(option, host[0].gpu_ids if host else ())
        if gpu_ids is None:
            return False
        jobs = [self._unplaced[job_class].popleft() for job_class in option.classes]
        self.tenancies.append(Tenancy((*host, *jobs), gpu_ids, option.ladder.sure))
        self._headroom_w -= option.watts
        self._quotas.take(charges)
        return True

    def _book(self, option: Option, joined: tuple[str, ...]) -> tuple[str, ...] | None:
        claims, slot = self._claims, option.ladder.slot
        if claims is None:
            return joined or self._free.take(slot)
        if option.host:
            return joined if claims.book_partner(option.host.menu, slot, joined[0]) else None
        if gpu_ids := self._free.take(slot, claims.admits(option.menus, slot)):
            claims.book(option.menus, slot, gpu_ids)
        return gpu_ids

    def fill_gaps(self) -> None:
        if not self._free:
            return
        options: dict[JobClass, list[Option]] = defaultdict(list)
        for option in self._problem.options:
            if not (option.is_shared or option.is_fed) and self._unplaced.get(option.classes[0]):
                options[option.classes[0]].append(option)
        for job, job_class in self._problem.class_of.items():
            unplaced = self._unplaced[job_class]
            if unplaced and unplaced[0] is job:
                for option in sorted(options[job_class], key=lambda option: option.price):
                    if option.watts <= self._headroom_w and self.use(option):
                        break


def _largest_then_fastest(option: Option) -> tuple[int, int, float]:
    """Within a class, the jobs that have waited longest get the fastest places."""
    slot = option.ladder.slot
    return -slot.gpus_per_node, -slot.nodes, -option.ladder.best.estimates[-1].throughput
