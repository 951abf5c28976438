"""One round of the allocator: a snapshot goes in, and a plan comes out."""

import logging
from collections.abc import Iterator, Sequence

from scheduler.allocation import ilp
from scheduler.allocation.cluster import Cluster, FreeGpus
from scheduler.allocation.devices import assign_devices
from scheduler.allocation.greedy import walk_queue
from scheduler.allocation.job_classes import classify
from scheduler.allocation.options import Assignment, Pricing, alone_options
from scheduler.allocation.plan import Plan, Policy, SolverStatus, Start, Wait
from scheduler.allocation.sharing import sharing_options
from scheduler.allocation.snapshot import Snapshot
from scheduler.allocation.start_reasons import start_reason
from scheduler.allocation.validate import validate
from scheduler.allocation.wait_reasons import BACKING_OFF, WaitReasons
from scheduler.catalog import Setting
from scheduler.estimates import Estimates

logger = logging.getLogger(__name__)


def decide(snapshot: Snapshot, estimates: Estimates, policy: Policy) -> Plan:
    """Say which waiting jobs start where, and why the others wait."""
    pricing = Pricing(Cluster(snapshot), policy)
    problem = pose_problem(snapshot, estimates, pricing)
    if not problem.walk.assignments:
        return _plan((), SolverStatus.NOT_NEEDED, snapshot, problem, pricing)
    try:
        solution = ilp.solve(problem, policy.solver_time_limit_s or 5.0)
        status = SolverStatus.OPTIMAL if solution.is_optimal else SolverStatus.FEASIBLE
        plan = _plan(assign_devices(problem, solution), status, snapshot, problem, pricing)
        if violations := validate(plan, snapshot):
            raise ilp.SolverError(violations[0])
    except Exception as error:  # Whatever goes wrong in the solver, the queue has to move.
        logger.warning("Placing jobs greedily, since the solver gave no valid plan: %r", error)
        return _plan(problem.walk.assignments, SolverStatus.GREEDY, snapshot, problem, pricing)
    return plan


def pose_problem(snapshot: Snapshot, estimates: Estimates, pricing: Pricing) -> ilp.Problem:
    """List and price the options, and walk the queue to see which jobs are due."""
    cluster = pricing.cluster
    queue = [job for job in snapshot.waiting if job.not_before_s <= snapshot.now_s]
    groups = {job.sharing_group for job in queue if job.gpus == 1} - {None}
    hosts = [
        job
        for job in snapshot.running
        if job.sharing_group in groups and cluster.joinable_card(job)
    ]
    waiting, running = classify(queue, hosts, cluster, estimates)
    class_of = {job.id: job_class for job_class in waiting for job in job_class.jobs}
    free = FreeGpus(cluster)
    options = alone_options(waiting, free, pricing)
    options += sharing_options(waiting, running, free, pricing, estimates)
    walk = walk_queue(queue, class_of, options, cluster)
    return ilp.Problem(queue, class_of, options, cluster, walk)


def _plan(
    assignments: Sequence[Assignment],
    status: SolverStatus,
    snapshot: Snapshot,
    problem: ilp.Problem,
    pricing: Pricing,
) -> Plan:
    starts = {start.job_id: start for each in assignments for start in _starts(each, pricing)}
    assigned_gpu_ids = {gpu_id for assignment in assignments for gpu_id in assignment.gpu_ids}
    hold = problem.walk.hold
    if hold and hold.job.id in starts:
        hold = None
    reasons = WaitReasons(problem.cluster, assigned_gpu_ids, hold)
    waits = []
    for job in snapshot.waiting:
        if job.id not in starts:
            job_class = problem.class_of.get(job.id)
            waits.append(Wait(job.id, reasons.of(job, job_class) if job_class else BACKING_OFF))
    in_queue_order = tuple(starts[job.id] for job in snapshot.waiting if job.id in starts)
    return Plan(in_queue_order, tuple(waits), status)


def _starts(assignment: Assignment, pricing: Pricing) -> Iterator[Start]:
    option = assignment.option
    newcomers = list(zip(assignment.jobs, option.seats, strict=True))
    hosts = [(assignment.host, option.host)] if assignment.host and option.host else []
    for job, seat in newcomers:
        others = (occupant for occupant in newcomers + hosts if occupant[0] is not job)
        partner_job, partner = next(others, (None, None))
        partner_job_id = partner_job.id if partner_job else None
        yield Start(
            job_id=job.id,
            placements=(pricing.cluster.placement(assignment.gpu_ids),),
            setting=Setting(
                job.workload,
                option.card.gpu_type,
                job.gpus,
                partner=partner_job.workload if partner_job else None,
            ),
            estimate=seat.estimate,
            reason=start_reason(seat, option.card, partner, partner_job_id, pricing),
            partner_job_id=partner_job_id,
            floor=seat.job_class.floor,
            best_effort=seat.job_class.waived is not None,
            partner_estimate=partner.estimate if partner else None,
            partner_floor=partner.job_class.floor if partner else 0.0,
        )
