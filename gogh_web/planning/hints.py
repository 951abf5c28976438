"""Adopts and drops a plan's hints, and finds each job's."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.db import transaction
from django.utils import timezone
from rest_framework import status
from rest_framework.exceptions import APIException

from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import User
from gogh_web.planning.models import Adoption, Plan
from gogh_web.tasks import dispatch, registry
from scheduler.allocation.model.snapshot import Hint
from scheduler.catalog import Workload
from scheduler.hardware import type_named
from scheduler.planning.wording import hinted_workload

_THE_ROW = 1


class NoHintsError(APIException):
    status_code = status.HTTP_409_CONFLICT


def in_force() -> Adoption | None:
    return Adoption.objects.filter(pk=_THE_ROW).first()


@transaction.atomic
def adopt(admin: User, plan: Plan) -> None:
    """Its hints replace all that were adopted before."""
    if plan.result is None:
        raise NoHintsError(f"Plan {plan.pk} has no hints to adopt: it is {plan.state}.")
    hints = plan.result["hints"]
    adopted = {"adopted_by": admin.username, "adopted_at": timezone.now()}
    Adoption.objects.update_or_create(
        pk=_THE_ROW, defaults={"plan": plan, "hints": hints, **adopted}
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


class Hints:
    """Adopted hints, with GPU types under the names that the site's nodes give them."""

    def __init__(self, adoption: Adoption | None, gpu_types: Iterable[str]) -> None:
        self._gpu_types = frozenset(gpu_types)
        self._by_workload: dict[Workload, list[dict[str, Any]]] = defaultdict(list)
        for stored in adoption.hints if adoption else ():
            self._by_workload[hinted_workload(stored)].append(stored)
        self.of = functools.cache(self._nearest)

    def _nearest(self, workload: Workload, gpus: int) -> Hint | None:
        """Its project's hint before that for any project, and then by the number of GPUs."""
        anyones = workload.site_wide
        if not (own := self._by_workload.get(workload) or self._by_workload.get(anyones)):
            return None
        stored = min(own, key=lambda hint: (abs(hint["gpus"] - gpus), hint["gpus"]))
        return Hint(
            frozenset(_site_name(name, self._gpu_types) for name in stored["gpu_types"]),
            stored["cpus_per_gpu"],
            stored["memory_gb_per_gpu"],
        )


_site_name = functools.lru_cache(maxsize=1024)(type_named)
