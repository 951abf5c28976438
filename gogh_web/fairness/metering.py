"""Keeps each account's use. A round follows every start and end, so rounds do it."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from django.db import transaction
from django.db.models import QuerySet, Sum

from gogh_web.fairness.models import Account
from gogh_web.jobs.models import HELD_SEAT, GpuClaim, Part
from scheduler.allocation.model.snapshot import CORES_PER_GPU, AccountKey
from scheduler.allocation.model.usage import gpus_by_account


def note_holdings(now_s: float, half_life_s: float) -> None:
    """An account is written only when what it holds has changed."""
    held, accounts = defaultdict(float, held_gpus()), Account.by_key()
    for user, project, cpus in _held_cores():
        for key in AccountKey.of(user, project):
            held[key] += cpus / CORES_PER_GPU
    had = {key: account.gpus for key, account in accounts.items() if account.gpus}
    if changed := sorted({key for key, _ in held.items() ^ had.items()}):
        with transaction.atomic():
            for key in changed:
                account = accounts.get(key) or Account.of(key)
                usage = account.usage.holding(held.get(key, 0.0), now_s, half_life_s)
                Account.objects.filter(pk=account.pk).update(
                    used_gpu_s=usage.gpu_s, gpus=usage.gpus, since_s=usage.since_s
                )


def note_turns(users: Collection[AccountKey], now_s: float) -> None:
    """These users' oldest waiting jobs have started. Their rows are there, as they hold GPUs."""
    if users:
        names = [user.name for user in users]
        Account.objects.filter(user__username__in=names).update(turn_s=now_s)


def _held_cores() -> QuerySet[Any, Any]:
    """By user and project, those of the jobs with no GPU."""
    parts = Part.objects.filter(ended_at=None, attempt__ended_at=None, attempt__gpu_type="")
    owners = ("attempt__job__user__username", "attempt__job__project__name")
    return parts.order_by().values_list(*owners).annotate(Sum("cpus"))


def held_gpus() -> dict[AccountKey, float]:
    """Nobody is charged for an attempt that was given up with its node."""
    claims = GpuClaim.objects.filter(HELD_SEAT, part__attempt__ended_at=None)
    owners = ("part__attempt__job__user__username", "part__attempt__job__project__name")
    gpu_ids: dict[tuple[int, str, str], list[str]] = defaultdict(list)
    for gpu_id, *holder in claims.values_list("gpu", "part__attempt", *owners):
        gpu_ids[tuple(holder)].append(str(gpu_id))
    return gpus_by_account(
        (AccountKey.of(user, project), own) for (_, user, project), own in gpu_ids.items()
    )
