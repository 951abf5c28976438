"""Saves, cancels and deletes plans."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from rest_framework.exceptions import ValidationError

from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import User
from gogh_web.planning import site
from gogh_web.planning.inputs import Inputs, TextFile
from gogh_web.planning.models import LIVE_STATES, InputFile, Plan, PlanState, Role
from gogh_web.planning.requests import PlanRequest
from gogh_web.tasks import dispatch, registry

LOOSE_FILES_KEPT = timedelta(days=1)


def submit(admin: User, data: Any) -> Plan:
    """Raises ValidationError, by field, and then saves nothing."""
    request = PlanRequest(data=data)
    request.is_valid(raise_exception=True)
    inputs = request.as_inputs()
    if missing := site.lacks(inputs, timezone.now()):
        raise ValidationError(
            {field: [f"{why[0].upper()}{why[1:]}."] for field, why in missing.items()}
        )
    with transaction.atomic():
        name = request.validated_data.get("name", "")
        plan = Plan.of(inputs, name=name, created_by=admin.username)
        dispatch.request(registry.PLAN)
    return plan


@transaction.atomic
def save_answered(name: str, inputs: Inputs, document: dict[str, Any]) -> Plan:
    done = {"state": PlanState.DONE, "progress": 1, "ended_at": timezone.now()}
    return Plan.of(inputs, name=name, result=document, **done)


def cancel(plan: Plan) -> None:
    """An ended plan stays as it is. The worker notices when it next tells its progress."""
    live = Plan.objects.filter(pk=plan.pk, state__in=LIVE_STATES)
    live.update(state=PlanState.CANCELLED, step="", ended_at=timezone.now())


@transaction.atomic
def delete(admin: User, plan: Plan) -> None:
    record(admin, "plan.delete", str(plan), plan.name)
    plan.delete()


def keep_loose(role: Role, file: TextFile) -> InputFile:
    """Keep a refused form's upload, which no browser would send again by itself."""
    return InputFile.objects.create(role=role, name=file.name, text=file.text)


def clear_loose() -> None:
    InputFile.objects.filter(plan=None, created_at__lt=timezone.now() - LOOSE_FILES_KEPT).delete()
