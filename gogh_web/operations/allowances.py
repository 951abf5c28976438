"""What admins grant a user or a project. A change holds from the next round, which it wakes."""

from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import transaction
from rest_framework import serializers
from rest_framework.exceptions import NotFound, ValidationError

from gogh_web.accounts.audit.trail import differences, record
from gogh_web.accounts.models import User
from gogh_web.allocation.policy import Figure
from gogh_web.fairness.models import Account
from gogh_web.jobs.batch_options import MAX_PRIORITY
from gogh_web.jobs.request_fields import Strict
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.snapshot import AccountKey


class AllowanceChange(Strict):
    """The fields to set. Null gives one back its default, and so lifts the quota."""

    shares = Figure("Its weight in fair share. By default, 1.", least=0.001, most=1e6)
    max_gpus = Figure("The most GPUs that its jobs may have at once. A shared one counts half.")
    max_priority = serializers.IntegerField(
        allow_null=True,
        min_value=0,
        max_value=MAX_PRIORITY,
        help_text="The highest priority that its jobs may be given. By default, 0.",
    )


@transaction.atomic
def change(actor: User | None, key: AccountKey, data: Any) -> None:
    """Raises NotFound, or ValidationError by field, and then changes nothing."""
    wanted = AllowanceChange.read(data, partial=True)
    if not wanted:
        raise ValidationError({"detail": ["Give shares, max_gpus or max_priority."]})
    try:
        account = Account.of(key)
    except (ObjectDoesNotExist, ValueError):
        raise NotFound(f"There is no {key.kind} named {key.name!r}.") from None
    defaults = Account()
    fields = {
        name: getattr(defaults, name) if value is None else value for name, value in wanted.items()
    }
    if detail := differences({name: getattr(account, name) for name in fields}, fields):
        Account.objects.filter(pk=account.pk).update(**fields)
        record(actor, "quota.change", f"{key.kind} {key.name}", detail)
        dispatch.request(registry.ALLOCATE)
