"""A user's or a project's allowances, and its use of the cluster."""

from typing import Any

from django.db import models
from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce

from gogh_web.accounts.models import Project, User
from gogh_web.infra import rows
from scheduler.allocation.model.snapshot import AccountKey, FairShareState
from scheduler.allocation.model.usage import Usage


class Account(models.Model):
    """One without a row has the defaults. Admins set the first three figures, and rounds the rest.

    `gpus` includes what its jobs with no GPU count as. The times are in seconds since 1970.
    """

    user = models.OneToOneField(User, models.CASCADE, null=True, related_name="+")
    project = models.OneToOneField(Project, models.CASCADE, null=True, related_name="+")
    shares = models.FloatField(default=FairShareState().shares)
    max_gpus = models.FloatField(null=True)
    max_priority = models.IntegerField(default=0)

    used_gpu_s = models.FloatField(default=0)
    gpus = models.FloatField(default=0)
    since_s = models.FloatField(default=0)
    turn_s = models.FloatField(default=0)

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(user=None) ^ Q(project=None), name="account_of_user_or_project"
            )
        ]

    @classmethod
    def by_key(cls) -> dict[AccountKey, "Account"]:
        return {each._key_named(each.name): each for each in _named()}

    @classmethod
    def of(cls, key: AccountKey) -> "Account":
        """Its row, which is made if need be. Raises DoesNotExist for an unknown name."""
        return cls.objects.get_or_create(**_owner(key))[0]

    @classmethod
    def read(cls, key: AccountKey) -> "Account":
        """Like `of`, but it stores nothing."""
        return cls.objects.filter(**_owner(key)).first() or cls()

    @property
    def key(self) -> AccountKey:
        return self._key_named(str(self.user or self.project))

    def _key_named(self, name: str) -> AccountKey:
        return AccountKey("user" if self.user_id else "project", name)

    @property
    def usage(self) -> Usage:
        return Usage(self.used_gpu_s, self.gpus, self.since_s)

    def fair_share(self, now_s: float, half_life_s: float) -> FairShareState:
        return FairShareState(
            self.shares, self.max_gpus, self.usage.at(now_s, half_life_s), self.turn_s
        )


@rows.prepared
def _named() -> QuerySet[Account]:
    return Account.objects.annotate(name=Coalesce("user__username", "project__name"))


def _owner(key: AccountKey) -> dict[str, Any]:
    if key.kind == "user":
        return {"user": User.objects.get(username=key.name)}
    return {"project": Project.objects.get(name=key.name)}
