"""One round: read a snapshot, decide outside any transaction, commit if all still holds."""

import functools
import logging
import time
from collections.abc import Collection

from django.db import IntegrityError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from gogh_web.allocation import forecasts, live_jobs, policy, round_log, sleepers, snapshots
from gogh_web.allocation.locations import locations_after
from gogh_web.allocation.notes import Notes
from gogh_web.allocation.snapshots import Reading
from gogh_web.catalog import serving
from gogh_web.fairness import metering
from gogh_web.infra import rows
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease
from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.decide import decide, no_garbage_collection
from scheduler.allocation.model.isolation import with_nodes_closed, without_nodes
from scheduler.allocation.model.plan import HostPolicy, Plan, Policy
from scheduler.allocation.model.share_rules import invalid_nodes
from scheduler.allocation.model.snapshot import CORES_PER_GPU, AccountKey, Snapshot
from scheduler.allocation.model.usage import gpus_by_account
from scheduler.allocation.model.validate import validate

logger = logging.getLogger(__name__)


class StalePlanError(Exception):
    """The cluster changed while the plan was made, in a way that the plan cannot stand."""


@rows.Fixed
def _a_live_job() -> QuerySet[Job, tuple[int]]:
    return Job.objects.live().values_list("id")[:1]


def run_round(lease: Lease) -> None:
    chosen = policy.current()
    if chosen.may_sleep or _a_live_job():
        _run(lease, chosen)
    else:
        round_log.record()
        metering.note_holdings({}, (), chosen.half_life_s)


@no_garbage_collection()
def _run(lease: Lease, chosen: policy.SitePolicy) -> None:
    plan, reading = _plan_and_act(lease, chosen)
    metering.note_holdings(_gpus_held(plan, reading), plan.turns, chosen.half_life_s)


def _plan_and_act(lease: Lease, site_policy: policy.SitePolicy) -> tuple[Plan, Reading]:
    """Returns what it carried out, and its last reading before that."""
    began, chosen = time.monotonic(), site_policy.as_core()
    # The snapshot asks first, once it has read the attempts: the estimates then know of every
    # speed that it shows, and agree with its profiles.
    current = functools.cache(serving.current)
    now = timezone.now()
    reading = snapshots.take(now, lambda: current().row_filter.profiles)
    warm = current()
    plan = _decide(reading.snapshot, warm.estimate_cache, chosen)
    locations = locations_after(plan, reading.snapshot)
    expected = forecasts.expectations(plan, locations, warm)
    notes = Notes(plan, reading, locations, warm, now)
    try:
        if _acted_on(plan) or plan.sleeps:
            with transaction.atomic():
                plan, reading = _validated(plan, reading)
                # Only now, since a lock on a running job holds up its node's reports.
                transitions.lock_jobs(acted_on := _acted_on(plan))
                _apply(plan, reading, chosen)
                forecasts.record(expected, warm.model_id)
                notes.store_of_attempts(acted_on)
                round_log.record(plan, time.monotonic() - began)
                lease.renew()
        else:
            round_log.record(plan, time.monotonic() - began)
    except (StalePlanError, transitions.StateChangedError, IntegrityError) as error:
        logger.info("planning again: %s", error)
        dispatch.request(registry.ALLOCATE)
        return round_log.EMPTY_PLAN, reading
    if plan.sleeps or plan.wakes:
        with transaction.atomic():  # with no job locked, since a report locks its node first
            sleepers.carry_out(plan, site_policy)
            lease.renew()
    notes.store_the_rest(lease)
    return plan, reading


def _decide(snapshot: Snapshot, estimate_cache: EstimateCache, chosen: Policy) -> Plan:
    plan = decide(snapshot, estimate_cache, chosen)
    if faults := invalid_nodes(plan, snapshot):
        logger.warning("planning without the nodes whose shares are not valid: %s", faults)
        return without_nodes(
            decide(with_nodes_closed(snapshot, faults), estimate_cache, chosen), faults
        )
    return plan


def _starting(plan: Plan) -> set[int]:
    return {start.job_id for start in plan.starts} | {start.job_id for start in plan.cpu_starts}


def _acted_on(plan: Plan) -> set[int]:
    changed = {change.job_id for change in plan.limits} | {change.job_id for change in plan.shares}
    return _starting(plan) | changed | {stop.job_id for stop in plan.stops}


def _validated(plan: Plan, earlier: Reading) -> tuple[Plan, Reading]:
    """On a fresh snapshot. The plan loses its part on the nodes whose shares are out of date."""
    fresh = snapshots.take_again(earlier, _starting(plan))
    violations = validate(plan, fresh.snapshot)
    if violations and (faults := invalid_nodes(plan, fresh.snapshot)):
        logger.info("planning again for some nodes: %s", faults)
        dispatch.request(registry.ALLOCATE)
        plan = without_nodes(plan, faults)
        violations = validate(plan, fresh.snapshot)
    if violations:
        raise StalePlanError("; ".join(violations))
    return plan, fresh


def _apply(plan: Plan, fresh: Reading, chosen: Policy) -> None:
    """Its jobs must be locked."""
    if not live_jobs.are_unchanged(_starting(plan)):
        raise StalePlanError("a job has changed since its start was validated")
    transitions.set_limits(plan.limits)
    transitions.stop(plan.stops)
    transitions.reshare(plan.shares)
    transitions.start(
        [*plan.starts, *plan.cpu_starts],
        {node.name: pk for pk, node in fresh.machines.nodes.items()},
        sharers={job.id for job in fresh.snapshot.waiting if job.sharing_group},
        unprofiled=_unprofiled(fresh.snapshot, chosen),
    )


def _unprofiled(snapshot: Snapshot, chosen: Policy) -> Collection[int]:
    """The waiting jobs whose workload's cores were never varied, if the policy would use that."""
    if chosen.hosts == HostPolicy.PROPORTIONAL:
        return ()
    return {job.id for job in snapshot.waiting if not (job.profile and job.profile.by_cores)}


def _gpus_held(plan: Plan, reading: Reading) -> dict[AccountKey, float]:
    """By each account, once the plan is carried out. Cores with no GPU count as part of one."""
    snapshot = reading.snapshot
    accounts = {job.id: job.accounts for job in snapshot.cpu_jobs}
    accounts |= {job.id: job.accounts for job in snapshot.waiting} if plan.starts else {}
    holders = [(job.accounts, job.gpu_ids) for job in snapshot.running]
    for start in plan.starts:
        gpu_ids = tuple(gpu_id for place in start.placements for gpu_id in place.gpu_ids)
        holders.append((accounts[start.job_id], gpu_ids))
    held = gpus_by_account(holders)
    shares = [(each.attempt.job_id, each.shares) for each in reading.held if not each.gpu_ids]
    shares += [(one.job_id, tuple(p.share for p in one.placements)) for one in plan.cpu_starts]
    for job_id, own in shares:
        for key in accounts[job_id]:
            held[key] = held.get(key, 0.0) + sum(share.cpus for share in own) / CORES_PER_GPU
    return held
