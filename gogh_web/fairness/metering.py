"""Keeps each account's use. A round follows every start and end, so rounds do it."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import astuple

from django.db import transaction
from django.utils import timezone

from gogh_web.fairness.models import Account
from gogh_web.infra import rows
from gogh_web.jobs.models import HELD_SEAT, GpuClaim
from scheduler.allocation.model.snapshot import AccountKey
from scheduler.allocation.model.usage import gpus_by_account


def note_holdings(
    held: Mapping[AccountKey, float], had_turns: Collection[AccountKey], half_life_s: float
) -> None:
    """`held` has the GPUs that each account now has. It is written only if that has changed.

    The oldest waiting jobs of the users who `had_turns` have just started.
    """
    now_s, accounts = timezone.now().timestamp(), Account.by_key()
    had = {key: account.gpus for key, account in accounts.items() if account.gpus}
    if not (changed := {key for key, _ in held.items() ^ had.items()}.union(had_turns)):
        return
    with transaction.atomic():
        own = {key: accounts.get(key) or Account.of(key) for key in sorted(changed)}
        for key, account in own.items():
            usage = account.usage.holding(held.get(key, 0.0), now_s, half_life_s)
            account.used_gpu_s, account.gpus, account.since_s = astuple(usage)
            account.turn_s = now_s if key in had_turns else account.turn_s
        rows.update(Account, list(own.values()), ["used_gpu_s", "gpus", "since_s", "turn_s"])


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
