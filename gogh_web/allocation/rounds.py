"""One round: read a snapshot, decide outside any transaction, commit if all still holds."""

import logging
import time
from collections import defaultdict

from django.conf import settings
from django.db import IntegrityError, transaction
from django.utils import timezone

from gogh_web.allocation import forecasts, snapshots
from gogh_web.allocation.models import Round
from gogh_web.catalog import serving
from gogh_web.duties import dispatch, roster
from gogh_web.duties.leases import Lease
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from scheduler.allocation.decide import decide
from scheduler.allocation.plan import Plan, Policy
from scheduler.allocation.validate import validate
from scheduler.lifecycle import JobState

ROUNDS_KEPT = 1000
_UPDATE_BATCH = 500

logger = logging.getLogger(__name__)


class StalePlanError(Exception):
    """The cluster changed while the plan was made, in a way that the plan cannot stand."""


def run_round(lease: Lease) -> None:
    if not Job.objects.filter(state=JobState.QUEUED).exists():
        return
    began = time.monotonic()
    snapshot = snapshots.take(timezone.now())
    warm = serving.current()
    plan = decide(snapshot, warm.estimator, Policy(speed_price_w=settings.SPEED_PRICE_W))
    expected = forecasts.expectations(plan.starts, warm)
    try:
        with transaction.atomic():
            lease.renew()
            if plan.starts:
                _start_jobs(plan)
                forecasts.record(expected, warm.model_id)
                _record_round(plan, time.monotonic() - began)
            _explain_waits(plan)
    except (StalePlanError, transitions.StateChangedError, IntegrityError) as error:
        logger.info("planning again: %s", error)
        dispatch.request(roster.ALLOCATE)


def _start_jobs(plan: Plan) -> None:
    fresh = snapshots.take(timezone.now())
    if violations := validate(plan, fresh):
        raise StalePlanError("; ".join(violations))
    gpus = snapshots.gpus_by_id()
    sharers = {job.id for job in fresh.waiting if job.sharing_group is not None}
    for start in plan.starts:
        transitions.start(start, gpus, shares=start.job_id in sharers)


def _explain_waits(plan: Plan) -> None:
    stored = dict(Job.objects.filter(state=JobState.QUEUED).values_list("pk", "reason"))
    changed: dict[str, list[int]] = defaultdict(list)
    for wait in plan.waits:
        if stored.get(wait.job_id, wait.reason) != wait.reason:
            changed[wait.reason].append(wait.job_id)
    for reason, job_ids in changed.items():
        for start in range(0, len(job_ids), _UPDATE_BATCH):
            transitions.explain_wait(job_ids[start : start + _UPDATE_BATCH], reason)


def _record_round(plan: Plan, duration_s: float) -> None:
    latest = Round.objects.create(
        duration_s=duration_s,
        solver_status=plan.status,
        started=len(plan.starts),
        waiting=len(plan.waits),
    )
    Round.objects.filter(pk__lte=latest.pk - ROUNDS_KEPT).delete()
