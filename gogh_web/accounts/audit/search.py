"""The filters on the audit trail, which the page, the API and the command share."""

from datetime import UTC, datetime

import django_filters
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q, QuerySet

from gogh_web.accounts.audit.models import AuditEntry

_IN_RANGE = [
    MinValueValidator(datetime(1970, 1, 1, tzinfo=UTC)),
    MaxValueValidator(datetime(9000, 1, 1, tzinfo=UTC)),
]


class AuditFilter(django_filters.FilterSet):
    actor = django_filters.CharFilter(
        method="by_actor", help_text="a user's name, or gogh-server for the shell"
    )
    action = django_filters.CharFilter(
        method="by_action", help_text="such as user.map, or user for all of its kind"
    )
    subject = django_filters.CharFilter(
        lookup_expr="icontains", label="Subject", help_text="a part of the subject"
    )
    since = django_filters.DateTimeFilter(
        "at",
        "gte",
        label="Since",
        validators=_IN_RANGE,
        help_text="a date or time, as in 2026-03-01T09:00",
    )
    until = django_filters.DateTimeFilter(
        "at", "lt", label="Until", validators=_IN_RANGE, help_text="before this date or time"
    )

    def by_actor(self, entries: QuerySet[AuditEntry], _: str, name: str) -> QuerySet[AuditEntry]:
        return entries.filter(Q(actor=name) | Q(actor__startswith=f"{name}, as "))

    def by_action(self, entries: QuerySet[AuditEntry], _: str, name: str) -> QuerySet[AuditEntry]:
        return entries.filter(Q(action=name) | Q(action__startswith=f"{name}."))
