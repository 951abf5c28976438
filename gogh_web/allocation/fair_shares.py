"""Each user's and project's allowances beside its use."""

from collections.abc import Mapping
from dataclasses import dataclass

from django.utils import timezone

from gogh_web.accounts.models import Project, User
from gogh_web.allocation import policy
from gogh_web.fairness import metering
from gogh_web.fairness.models import Account
from scheduler.allocation.model.snapshot import AccountKey


@dataclass(frozen=True)
class PartyShare:
    """`usage_gpu_h` is its past use, after decay. `used_fraction` is that over everybody's, and
    `fair_fraction` its shares over everybody's. Only users and projects in use count for the two.
    One that is disabled or retired is not `active`, and is listed only while it is in use.
    """

    name: str
    active: bool
    shares: float
    max_gpus: float | None
    max_priority: int
    gpus_in_use: float
    usage_gpu_h: float
    fair_fraction: float | None
    used_fraction: float | None


@dataclass(frozen=True)
class Shares:
    """Admins see all. Others see their projects, and the users who are in them."""

    half_life_s: float
    users: list[PartyShare]
    projects: list[PartyShare]


# An account with less than this part of everybody's use has stopped using the cluster.
_LEAST_FRACTION = 1e-4


def shares_seen_by(viewer: User | None) -> Shares:
    users, projects = User.objects.all(), Project.objects.all()
    if viewer and not viewer.is_superuser:
        projects = viewer.projects.all()
        users = users.filter(projects__in=projects) | users.filter(pk=viewer.pk)
    half_life_s, accounts = policy.current().half_life_s, Account.by_key()
    use = accounts, metering.held_gpus(), half_life_s
    return Shares(
        half_life_s,
        _rows("user", dict(users.values_list("username", "is_active")), *use),
        _rows("project", {each.name: not each.retired_at for each in projects}, *use),
    )


def _rows(
    kind: str,
    is_active: Mapping[str, bool],
    accounts: Mapping[AccountKey, Account],
    held: Mapping[AccountKey, float],
    half_life_s: float,
) -> list[PartyShare]:
    now_s = timezone.now().timestamp()
    own = {key.name: account for key, account in accounts.items() if key.kind == kind}
    used_s = {name: account.usage.at(now_s, half_life_s) for name, account in own.items()}
    all_s = sum(used_s.values())
    in_use = {name for name in own if used_s[name] > _LEAST_FRACTION * all_s}
    all_shares = sum(own[name].shares for name in in_use)
    rows = []
    for name in sorted(is_active, key=lambda name: (-used_s.get(name, 0.0), name)):
        if not (is_active[name] or name in in_use or AccountKey(kind, name) in held):
            continue
        account = own.get(name, Account())
        rows.append(
            PartyShare(
                name=name,
                active=is_active[name],
                shares=account.shares,
                max_gpus=account.max_gpus,
                max_priority=account.max_priority,
                gpus_in_use=held.get(AccountKey(kind, name), 0.0),
                usage_gpu_h=used_s.get(name, 0.0) / 3600,
                fair_fraction=account.shares / all_shares if name in in_use else None,
                used_fraction=used_s[name] / all_s if name in in_use else None,
            )
        )
    return rows
