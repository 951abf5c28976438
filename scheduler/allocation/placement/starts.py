"""Prices the ways to start the waiting jobs, and chooses among them."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from scheduler.allocation.common.solver import Solver, SolverError
from scheduler.allocation.model.plan import SolverStatus
from scheduler.allocation.placement import ilp
from scheduler.allocation.placement.devices import assign_devices
from scheduler.allocation.placement.draft import Draft
from scheduler.allocation.placement.host_options import larger_share_options
from scheduler.allocation.placement.options import Options, options_alone
from scheduler.allocation.placement.partners import sharing_options
from scheduler.allocation.placement.problem import Problem
from scheduler.allocation.placement.waking import with_wake_ups
from scheduler.allocation.round.context import RoundContext

logger = logging.getLogger(__name__)


def price_options(context: RoundContext) -> Options:
    """Each job alone, with a partner, with a larger share of the host, and on a sleeping node."""
    priced = options_alone(context, context.queue, context.capacity)
    if (trial := context.trial) and len(priced.class_of[trial.job].jobs) == 1:
        for option in priced.options:
            if option.curve is trial.curve and option.classes[0].jobs[0] is trial.job:
                option.price = 0.0
    if not context.pricing.is_baseline:
        priced.options.extend(sharing_options(priced))
        priced.options.extend(larger_share_options(priced))
    return with_wake_ups(priced)


def choose_starts(problem: Problem) -> Iterator[Draft]:
    """The best choice, and then the walk's, in case the first one leads to an invalid plan."""
    yield _solved(problem)
    yield _walked(problem, SolverStatus.GREEDY)


def warn_of_fallback(cause: str) -> None:
    logger.warning("Placing jobs greedily, since the solver gave no valid plan: %s", cause)


def _solved(problem: Problem) -> Draft:
    """The solver's choice, unless the walk's cannot be bettered or the solver fails."""
    walk = problem.walk
    if problem.context.pricing.is_baseline or not walk.assignments:
        return _walked(problem, SolverStatus.NOT_NEEDED)
    if problem.is_settled:
        return _walked(problem, SolverStatus.OPTIMAL)
    try:
        solution = ilp.solve(problem, Solver(problem.context.policy.solver_time_limit_s))
        starts = assign_devices(problem, solution)
    except Exception as error:  # Whatever goes wrong in the solver, the queue has to move.
        warn_of_fallback(str(error) if isinstance(error, SolverError) else repr(error))
        return _walked(problem, SolverStatus.GREEDY)
    started = {job for assignment in starts for job in assignment.jobs}
    is_broken = walk.reservation and solution.is_lifted and walk.reservation.job not in started
    if is_broken or (solution.is_exact and not started.issuperset(walk.due)):
        # Its counts did not pack onto the nodes, which the capacity rule cannot always tell.
        return _walked(problem, SolverStatus.FEASIBLE)
    draft = _walked(problem, SolverStatus.OPTIMAL if solution.is_optimal else SolverStatus.FEASIBLE)
    reservations = [each for each in walk.reservations if each.job not in started]
    return replace(draft, starts=starts, reservations=reservations, is_from_solver=True)


def _walked(problem: Problem, status: SolverStatus) -> Draft:
    context, walk = problem.context, problem.walk
    chosen = walk.assignments, walk.reservations, walk.over_quota
    present = context.running, context.incoming.assignments, context.node_jobs
    return Draft(context, status, *chosen, *present)
