"""Refuses a job that asks for more than its user or its project may ever have."""

from django.db.models import Q, QuerySet
from rest_framework.exceptions import ValidationError

from gogh_web.accounts.models import User
from gogh_web.fairness.models import Account
from gogh_web.jobs.models import Job
from scheduler.allocation.emit.wait_reasons import beyond_quota


def check_quotas(job: Job, fewest_gpus: int) -> None:
    """Raises ValidationError, by field."""
    too_small = _accounts_of(job).filter(max_gpus__lt=fewest_gpus).order_by("max_gpus").first()
    if too_small:
        cause = beyond_quota(fewest_gpus, too_small.key, too_small.max_gpus or 0)
        raise ValidationError({"gpus": [cause]})


def check_priority(job: Job, priority: int, asker: User) -> None:
    """Raises ValidationError, by field."""
    if priority > (most := permitted_priority(job, priority, asker)):
        cause = f"In project {job.project} you may use up to {most}. An admin can grant more."
        raise ValidationError({"priority": [cause]})


def permitted_priority(job: Job, wanted: int, asker: User) -> int:
    """The nearest that they may give it. The higher of the user's and project's grants holds."""
    if wanted <= 0 or asker.is_superuser:
        return wanted
    return min(wanted, max(_accounts_of(job).values_list("max_priority", flat=True), default=0))


def _accounts_of(job: Job) -> QuerySet[Account]:
    return Account.objects.filter(Q(user=job.user_id) | Q(project=job.project_id))
