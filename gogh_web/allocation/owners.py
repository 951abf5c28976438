"""Reads the users and projects of the live jobs."""

import functools
from collections.abc import Collection
from typing import Any

from django.db.models import QuerySet

from gogh_web.accounts.models import Project, User
from gogh_web.allocation.live_jobs import Kind
from gogh_web.infra.id_lists import among
from gogh_web.infra.rows import Fixed
from scheduler.allocation.model.snapshot import AccountKey


@Fixed
def _users() -> QuerySet[Any, Any]:
    return User.objects.order_by().values_list("id", "username", "unix_name", "is_active")


@Fixed
def _projects() -> QuerySet[Any, Any]:
    return Project.objects.order_by().values_list("id", "name")


class Owners:
    def __init__(self, kinds: Collection[Kind]) -> None:
        self.users = {row.id: row for row in _users(among("id", {k.user_id for k in kinds}))}
        self.project_names = dict(_projects(among("id", {kind.project_id for kind in kinds})))
        self.disabled = {pk for pk, user in self.users.items() if not user.is_active}
        self._accounts = functools.cache(AccountKey.of)

    def accounts(self, kind: Kind) -> tuple[AccountKey, AccountKey]:
        user = self.users[kind.user_id].username
        return self._accounts(user, self.project_names[kind.project_id])
