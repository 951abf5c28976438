"""One round: read a snapshot, decide outside any transaction, commit if all still holds."""

import functools
import logging
import random
import time
from collections import Counter
from collections.abc import Mapping

from django.db import IntegrityError, transaction
from django.utils import timezone

from gogh_web.allocation import (
    baseline,
    expected_starts,
    forecasts,
    policy,
    round_log,
    sleepers,
    slowdowns,
    snapshots,
)
from gogh_web.allocation.locations import locations_after
from gogh_web.catalog import serving
from gogh_web.cluster.models import Node
from gogh_web.fairness import metering
from gogh_web.jobs import readiness, transitions
from gogh_web.jobs.models import Job
from gogh_web.jobs.wording import AWAITS_A_ROUND, serving_sentence
from gogh_web.tasks import dispatch, registry
from gogh_web.tasks.leases import Lease
from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.allocation.decide import decide, no_garbage_collection
from scheduler.allocation.model.isolation import with_nodes_closed, without_nodes
from scheduler.allocation.model.plan import (
    CpuStart,
    HostPolicy,
    LimitChange,
    Plan,
    Policy,
    ShareChange,
    Start,
    Stop,
)
from scheduler.allocation.model.share_rules import invalid_nodes
from scheduler.allocation.model.snapshot import AccountKey, Snapshot
from scheduler.allocation.model.validate import validate
from scheduler.hosts.profiles import Profiles

# One freed GPU can change the reason of a whole queue, and the next round change it back.
MOST_REASONS_REVISED = 500

logger = logging.getLogger(__name__)


class StalePlanError(Exception):
    """The cluster changed while the plan was made, in a way that the plan cannot stand."""


def run_round(lease: Lease) -> None:
    chosen = policy.current()
    had_turns = []
    if chosen.may_sleep or Job.objects.live().exists():
        with no_garbage_collection():
            had_turns = _plan_and_act(lease, chosen)
    else:
        round_log.record()
    now_s = timezone.now().timestamp()
    metering.note_holdings(now_s, chosen.half_life_s)
    metering.note_turns(had_turns, now_s)


def _plan_and_act(lease: Lease, site_policy: policy.SitePolicy) -> list[AccountKey]:
    """Returns the users whose oldest waiting job it started."""
    began, chosen = time.monotonic(), site_policy.as_core()
    # The snapshot asks first, once it has read the attempts: the estimates then know of every
    # speed that it shows, and agree with its profiles.
    current = functools.cache(serving.current)
    now, kept_back = timezone.now(), readiness.kept_back()
    snapshot = snapshots.take(now, lambda: current().row_filter.profiles, kept_back)
    warm = current()
    plan = _decide(snapshot, warm.estimate_cache, chosen)
    locations = locations_after(plan, snapshot)
    expected = forecasts.expectations(plan, locations, warm)
    baselines = baseline.changed(locations, snapshot, warm)
    actions: list[Start | CpuStart | LimitChange | Stop | ShareChange]
    actions = [*plan.starts, *plan.cpu_starts, *plan.limits, *plan.stops, *plan.shares]
    acted_on = {action.job_id for action in actions}
    reasons, new_starts = (
        _new_reasons(plan, snapshot, kept_back),
        expected_starts.changed(plan, now),
    )
    # Only the jobs acted on are locked while the plan is validated, since a lock on a running job
    # holds up its node's reports.
    own_baselines = {
        runner: baselines.pop(runner) for runner in [*baselines] if runner.job_id in acted_on
    }
    slowed = slowdowns.changed(plan)
    own_slowed = {job_id: slowed.pop(job_id) for job_id in acted_on & slowed.keys()}
    try:
        if acted_on or plan.sleeps:
            with transaction.atomic():
                transitions.lock_jobs(acted_on)
                plan = _apply(plan, chosen, warm.row_filter.profiles)
                forecasts.record(expected, warm.model_id)
                baseline.store(own_baselines)
                slowdowns.store(own_slowed)
                round_log.record(plan, time.monotonic() - began)
                lease.renew()
        else:
            round_log.record(plan, time.monotonic() - began)
    except (StalePlanError, transitions.StateChangedError, IntegrityError) as error:
        logger.info("planning again: %s", error)
        dispatch.request(registry.ALLOCATE)
        return []
    if plan.sleeps or plan.wakes:
        with transaction.atomic():  # with no job locked, since a report locks its node first
            sleepers.carry_out(plan, site_policy)
            lease.renew()
    if reasons or new_starts or baselines or slowed:
        with transaction.atomic():
            transitions.lock_jobs(
                [*reasons, *new_starts, *slowed, *(each.job_id for each in baselines)]
            )
            transitions.explain(reasons)
            expected_starts.store(new_starts)
            baseline.store(baselines)
            slowdowns.store(slowed)
            lease.renew()
    return list(plan.turns)


def _decide(snapshot: Snapshot, estimate_cache: EstimateCache, chosen: Policy) -> Plan:
    plan = decide(snapshot, estimate_cache, chosen)
    if faults := invalid_nodes(plan, snapshot):
        logger.warning("planning without the nodes whose shares are not valid: %s", faults)
        return without_nodes(
            decide(with_nodes_closed(snapshot, faults), estimate_cache, chosen), faults
        )
    return plan


def _apply(plan: Plan, chosen: Policy, profiles: Profiles) -> Plan:
    """Returns what it carried out, which leaves out the nodes whose shares are out of date."""
    starting = {start.job_id for start in plan.starts} | {each.job_id for each in plan.cpu_starts}
    fresh = snapshots.take(timezone.now(), lambda: profiles, readiness.kept_back(), starting)
    violations = validate(plan, fresh)
    if violations and (faults := invalid_nodes(plan, fresh)):
        logger.info("planning again for some nodes: %s", faults)
        dispatch.request(registry.ALLOCATE)
        plan = without_nodes(plan, faults)
        violations = validate(plan, fresh)
    if violations:
        raise StalePlanError("; ".join(violations))
    for limit in plan.limits:
        transitions.set_limit(limit)
    for stop in plan.stops:
        transitions.stop(stop)
    transitions.reshare(plan.shares)
    sharers = {job.id for job in fresh.waiting if job.sharing_group}
    transitions.start([*plan.starts, *plan.cpu_starts], sharers, _unprofiled(fresh, chosen))
    return plan


def _unprofiled(snapshot: Snapshot, chosen: Policy) -> set[int]:
    """The waiting jobs whose workload's cores were never varied, if the policy would use that."""
    if chosen.hosts == HostPolicy.PROPORTIONAL:
        return set()
    return {job.id for job in snapshot.waiting if not (job.profile and job.profile.by_cores)}


def _new_reasons(plan: Plan, snapshot: Snapshot, kept_back: Mapping[int, str]) -> dict[int, str]:
    """Why each job waits and how each service stands, where that is not what it already says."""
    replicas = Counter(job.id for job in snapshot.running if job.service and not job.stopping)
    replicas.update(start.job_id for start in plan.starts)
    replicas.subtract(stop.job_id for stop in plan.stops)
    reasons = {
        job.id: serving_sentence(replicas[job.id])
        for job in snapshot.waiting
        if job.service and replicas[job.id] > 0
    }
    reasons.update(plan.waits)
    stored = list(Job.objects.open_to_starts().values_list("pk", "reason", "image"))
    with_image = [job_id for job_id, _, image in stored if image and job_id in reasons]
    if with_image and not Node.objects.in_service().exclude(container_runtime="").exists():
        reasons.update(dict.fromkeys(with_image, "No node has Apptainer, which its image needs."))
    reasons.update(kept_back)
    outdated = {job_id: old for job_id, old, _ in stored if reasons.get(job_id, old) != old}
    explained = [job_id for job_id, old in outdated.items() if old != AWAITS_A_ROUND]
    put_off = set(random.sample(explained, max(0, len(explained) - MOST_REASONS_REVISED)))
    return {job_id: reasons[job_id] for job_id in outdated if job_id not in put_off}
