"""A job's energy and running time in SQL, to sort by.

Summing every job's attempts is too slow for a page, so the sums are stored once they can no longer
change. They only order lists: what is shown is always summed afresh.
"""

from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import BigIntegerField, Case, F, OuterRef, QuerySet, Subquery, Sum, When
from django.db.models.expressions import Combinable
from django.db.models.functions import Cast, Coalesce, Now
from django.utils import timezone

from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, GpuClaim, Job, Part
from gogh_web.tasks import registry
from gogh_web.tasks.leases import Lease
from gogh_web.tasks.models import TaskState

BATCH_JOBS = 1000
BATCHES_PER_RUN = 20
# A node's last counters may come a few reports after the end.
SETTLING = timedelta(minutes=5)


def energy_mj() -> Combinable:
    claims = GpuClaim.objects.filter(part__attempt__job=OuterRef("pk"))
    total = Cast(Sum("energy_mj"), BigIntegerField())  # Postgres sums to a slower type
    return Subquery(claims.values("part__attempt__job").annotate(sum=total).values("sum"))


def ran() -> Combinable:
    """As `Job.ran_s` has it."""
    span = Coalesce("ended_at", Now()) - F("started_at")
    attempts = Attempt.objects.filter(job=OuterRef("pk")).values("job").annotate(sum=Sum(span))
    return Case(When(service=True, then=span), default=Subquery(attempts.values("sum")))


@rows.Fixed
def _lease_expiry() -> QuerySet[Any, Any]:
    return TaskState.objects.filter(name=registry.SETTLE_JOBS.name).values_list("lease_expires_at")


def last_settling() -> datetime | None:
    """A time that changes in every transaction which settles a job, since that renews the lease."""
    return next((moment for (moment,) in _lease_expiry()), None)


def settle_ended_jobs(lease: Lease) -> None:
    for _ in range(BATCHES_PER_RUN):
        with transaction.atomic():
            lease.renew()
            if settle_batch() < BATCH_JOBS:
                return


def settle_batch() -> int:
    """Returns how many. A lost node may yet report what it used, so its jobs are left for now."""
    unconfirmed = Part.objects.filter(ended_at=None).values("attempt__job")
    ended = Job.objects.filter(settled=False, ended_at__lt=timezone.now() - SETTLING)
    job_ids = list(ended.exclude(pk__in=unconfirmed).values_list("pk", flat=True)[:BATCH_JOBS])
    sums = {"settled_energy_mj": energy_mj(), "settled_ran": ran()}
    return Job.objects.filter(pk__in=job_ids).update(settled=True, **sums)
