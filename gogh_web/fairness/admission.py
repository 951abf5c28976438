"""Refuses a job that asks for more than its user or its project may ever have."""

from django.db.models import Q, QuerySet
from rest_framework.exceptions import ValidationError

from gogh_web.accounts.models import User
from gogh_web.fairness.models import Account
from gogh_web.infra import rows
from gogh_web.jobs.models import Job
from scheduler.allocation.emit.wait_reasons import beyond_quota


def check_quotas(job: Job, fewest_gpus: int) -> None:
    """Raises ValidationError, by field."""
    limited = [one for one in _accounts(job.user_id, job.project_id) if one.max_gpus is not None]
    tightest = min(limited, key=lambda account: account.max_gpus, default=None)
    if tightest and tightest.max_gpus < fewest_gpus:
        cause = beyond_quota(fewest_gpus, tightest.key, tightest.max_gpus)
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
    grants = (account.max_priority for account in _accounts(job.user_id, job.project_id))
    return min(wanted, max(grants, default=0))


@rows.prepared
def _accounts(user_id: int, project_id: int) -> QuerySet[Account]:
    return Account.objects.filter(Q(user=user_id) | Q(project=project_id))
