"""Turns the solver's counts into jobs on devices: largest first, each on the tightest nodes."""

from collections import defaultdict, deque

from scheduler.allocation.model.snapshot import Job
from scheduler.allocation.placement.ilp import Solution
from scheduler.allocation.placement.options import JobClass, Option
from scheduler.allocation.placement.problem import Problem
from scheduler.allocation.state.gpu_assignments import GpuAssignment


def assign_devices(problem: Problem, solution: Solution) -> list[GpuAssignment]:
    """Counts that do not pack onto the nodes are dropped, and what is left over is filled."""
    devices = _Devices(problem, solution.is_lifted)
    for option in sorted(solution.uses, key=_hardest_to_place):
        for _ in range(solution.uses[option]):
            if not devices.use(option):
                break
    if not (problem.walk.reservation and problem.walk.reservation.for_watts):
        devices.fill_gaps()
    return devices.assignments


class _Devices:
    def __init__(self, problem: Problem, is_lifted: bool) -> None:
        self.assignments: list[GpuAssignment] = []
        self._problem = problem
        self._free = problem.free_gpus(is_lifted)
        self._claims = problem.capacity.claims and problem.capacity.claims.afresh()
        self._headroom_w = problem.capacity.headroom_w
        self._quotas = problem.quotas(is_lifted)
        self._unplaced = {each: deque(each.jobs) for each in set(problem.class_of.values())}
        self._joinable: dict[JobClass, list[Job]] = {}

    def use(self, option: Option) -> bool:
        """Give the option to the first jobs of its classes."""
        if not self._quotas.allows(charges := option.charges):
            return False
        partner: tuple[Job, ...] = ()
        if option.joins:
            if option.joins not in self._joinable:
                reserved = self._problem.reserved_gpu_ids
                running = [job for job in option.joins.jobs if job.gpu_ids[0] not in reserved]
                self._joinable[option.joins] = running
            partner = (self._joinable[option.joins].pop(),)
        gpu_ids = self._book(option, partner[0].gpu_ids if partner else ())
        if gpu_ids is None:
            return False
        jobs = [self._unplaced[job_class].popleft() for job_class in option.classes]
        self.assignments.append(GpuAssignment((*partner, *jobs), gpu_ids, option.curve.base))
        self._headroom_w -= option.watts
        self._quotas.take(charges)
        return True

    def _book(self, option: Option, joined: tuple[str, ...]) -> tuple[str, ...] | None:
        claims, shape = self._claims, option.curve.shape
        if claims is None:
            return joined or self._free.take(shape, None, option.deepest)
        if option.joins:
            fits = claims.book_partner(option.joins.candidates, shape, joined[0])
            return joined if fits else None
        if gpu_ids := self._free.take(shape, claims.admits(option.members, shape), option.deepest):
            claims.book(option.members, shape, gpu_ids)
        return gpu_ids

    def fill_gaps(self) -> None:
        if not self._free:
            return
        options: dict[JobClass, list[Option]] = defaultdict(list)
        for option in self._problem.options:
            is_plain = not (option.is_shared or option.has_larger_share)
            if is_plain and self._unplaced.get(option.classes[0]):
                options[option.classes[0]].append(option)
        for job, job_class in self._problem.class_of.items():
            unplaced = self._unplaced[job_class]
            if unplaced and unplaced[0] is job:
                for option in sorted(options[job_class], key=lambda option: option.price):
                    if option.watts <= self._headroom_w and self.use(option):
                        break


def _hardest_to_place(option: Option) -> tuple[int, int, int, float]:
    """Within a class, the jobs that have waited longest get the readiest and fastest places."""
    shape, throughput = option.curve.shape, option.curve.best.estimates[-1].throughput
    return option.deepest, -shape.gpus_per_node, -shape.nodes, -throughput
