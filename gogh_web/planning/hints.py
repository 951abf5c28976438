"""Adopts and drops a plan's hints."""

from django.db import transaction
from django.utils import timezone
from rest_framework import status
from rest_framework.exceptions import APIException

from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import User
from gogh_web.allocation.hints import in_force
from gogh_web.allocation.models import Adoption
from gogh_web.planning.models import Plan
from gogh_web.tasks import dispatch, registry


class NoHintsError(APIException):
    status_code = status.HTTP_409_CONFLICT


@transaction.atomic
def adopt(admin: User, plan: Plan) -> None:
    """Its hints replace all that were adopted before."""
    if plan.result is None:
        raise NoHintsError(f"Plan {plan.pk} has no hints to adopt: it is {plan.state}.")
    hints = plan.result["hints"]
    adopted = {"adopted_by": admin.username, "adopted_at": timezone.now()}
    Adoption.objects.update_or_create(
        pk=Adoption.THE_ROW, defaults={"plan": plan, "hints": hints, **adopted}
    )
    record(admin, "hints.adopt", str(plan), f"classes of job: {len(hints)}")
    dispatch.request(registry.ALLOCATE)


@transaction.atomic
def drop(admin: User) -> None:
    if adoption := in_force():
        subject = f"plan {adoption.plan_id}" if adoption.plan_id else "a deleted plan"
        adoption.delete()
        record(admin, "hints.drop", subject)
        dispatch.request(registry.ALLOCATE)
