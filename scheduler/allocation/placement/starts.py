"""Chooses the waiting jobs that start, and their places."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from scheduler.allocation.common.hardware import Slot
from scheduler.allocation.common.solver import Solver, SolverError
from scheduler.allocation.costs.candidates import Menu
from scheduler.allocation.costs.quotas import Quotas
from scheduler.allocation.model.plan import SolverStatus
from scheduler.allocation.model.snapshot import AccountKey, Job
from scheduler.allocation.placement import ilp
from scheduler.allocation.placement.devices import assign_devices
from scheduler.allocation.placement.greedy import walk_queue
from scheduler.allocation.placement.host_options import fed_options
from scheduler.allocation.placement.options import alone_options, classify
from scheduler.allocation.placement.partners import sharing_options
from scheduler.allocation.placement.problem import Problem, pose
from scheduler.allocation.queue.reservations import Hold, Holder
from scheduler.allocation.round.context import Situation
from scheduler.allocation.state.gpu_assignments import Tenancy
from scheduler.allocation.state.power_limits import least_watts, measured, pace

# A job with a floor that runs slower than this share of its estimate is given no partner.
_MIN_PACE_OF_HOST = 0.9

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Placing:
    tenancies: Sequence[Tenancy]
    holds: Sequence[Hold]
    status: SolverStatus
    over_quota: Mapping[Job, AccountKey]

    @property
    def waits_for_watts(self) -> bool:
        return any(hold.for_watts for hold in self.holds)

    def left_waiting(self, queue: Sequence[Job]) -> list[Job]:
        """The jobs that wait for GPUs, and not for a quota."""
        started = {job for tenancy in self.tenancies for job in tenancy.jobs}
        return [job for job in queue if job not in started and job not in self.over_quota]

    def quotas_left(self, before: Quotas) -> Quotas:
        quotas = before.copy()
        for tenancy in self.tenancies if quotas.left else ():
            for job in tenancy.jobs:
                if not job.gpu_ids:
                    quotas.take(quotas.charges(job, len(tenancy.gpu_ids) / len(tenancy.jobs)))
        return quotas


def pose_problem(situation: Situation) -> Problem:
    """List and price the options, and walk the queue to see which jobs are due."""
    room, menus = situation.room, situation.menus
    class_of = classify(situation.queue, situation.menu_of, room.quotas)
    options = alone_options(list(dict.fromkeys(class_of.values())), room)
    if (trial := situation.trial) and len(class_of[trial.job].jobs) == 1:
        for option in options:
            if option.ladder is trial.ladder:
                option.price = 0.0
    if not menus.pricing.is_baseline:
        options += sharing_options(class_of, _hosts(situation), room, menus)
        options += fed_options(options, room, situation.tenants, menus.pricing)
    holder = Holder(room, situation.snapshot.running, situation.snapshot.now_s, situation.policy)
    walk = walk_queue(class_of, options, room, holder, situation.dice())
    return pose(class_of, options, room, walk)


def walked(problem: Problem, status: SolverStatus) -> Placing:
    return Placing(problem.walk.tenancies, problem.walk.holds, status, problem.walk.over_quota)


def solved(problem: Problem, solver: Solver) -> Placing:
    """The solver's placing, unless the walk's cannot be bettered or the solver lets us down."""
    if problem.is_settled:
        status = SolverStatus.OPTIMAL if problem.walk.tenancies else SolverStatus.NOT_NEEDED
        return walked(problem, status)
    try:
        solution = ilp.solve(problem, solver)
        tenancies = assign_devices(problem, solution)
    except Exception as error:  # Whatever goes wrong in the solver, the queue has to move.
        return given_up(problem, error)
    started = {job for tenancy in tenancies for job in tenancy.jobs}
    hold = problem.walk.hold
    breaks_hold = hold and solution.lifts_hold and hold.job not in started
    if breaks_hold or (solution.is_exact and not started.issuperset(problem.walk.due)):
        # Its counts did not pack onto the nodes, which the capacity rule cannot always tell.
        return walked(problem, SolverStatus.FEASIBLE)
    status = SolverStatus.OPTIMAL if solution.is_optimal else SolverStatus.FEASIBLE
    holds = [hold for hold in problem.walk.holds if hold.job not in started]
    return Placing(tenancies, holds, status, problem.walk.over_quota)


def given_up(problem: Problem, error: Exception | str) -> Placing:
    cause = str(error) if isinstance(error, SolverError | str) else repr(error)
    logger.warning("Placing jobs greedily, since the solver gave no valid plan: %s", cause)
    return walked(problem, SolverStatus.GREEDY)


def _hosts(situation: Situation) -> Iterator[tuple[Job, Menu, Slot]]:
    """The running jobs that have one GPU to themselves, where more may start."""
    menu_of, room = situation.menu_of, situation.room
    for tenancy in situation.running:
        job, gpu_id = tenancy.jobs[0], tenancy.gpu_ids[0]
        if job.sharing_group is None or job.stopping or job.profiling or len(tenancy.gpu_ids) > 1:
            continue
        if room.jobs_on[gpu_id] > 1 or room.hardware.gpus[gpu_id].unavailable:
            continue
        # A join is charged for the watts that it adds to those of the host's ladder.
        if tenancy.ladder.least_watts and least_watts(tenancy) < tenancy.ladder.least_watts:
            continue
        if not menu_of[job].customer.floor or _keeps_pace(tenancy):
            yield job, menu_of[job], tenancy.ladder.slot


def _keeps_pace(tenancy: Tenancy) -> bool:
    if tenancy.jobs[0].started_s is None:
        return True
    return measured(tenancy.jobs[0]) is not None and pace(tenancy, 0) >= _MIN_PACE_OF_HOST
