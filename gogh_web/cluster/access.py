"""Reads whose jobs each node may run. The rule is `scheduler.eligibility.NodeAccess`."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from django.db.models import QuerySet

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Node, NodeQuerySet
from gogh_web.infra import rows
from scheduler.eligibility import NodeAccess

_COLUMNS = ("pk", "observes", "switches_users", "allows_everyone", "first_admin_id")


@rows.Fixed
def _nodes() -> QuerySet[Node, Any]:
    return Node.objects.values_list(*_COLUMNS)


@rows.Fixed
def _allowed_users() -> QuerySet[Any, Any]:
    return Node.allowed_users.through.objects.values_list("node", "user")


def by_node(nodes: Iterable[Any]) -> dict[int, NodeAccess]:
    """Of nodes, or of rows that have their `_COLUMNS`."""
    allowed: dict[int, set[int]] = defaultdict(set)
    for node_id, user_id in _allowed_users():
        allowed[node_id].add(user_id)
    return {
        node.pk: NodeAccess(
            node.observes,
            node.switches_users,
            node.allows_everyone,
            node.first_admin_id,
            frozenset(allowed[node.pk]),
        )
        for node in nodes
    }


def node_ids_open_to(user: User) -> set[int]:
    rules = by_node(_nodes())
    return {pk for pk, rule in rules.items() if rule.admits(user.pk, user.unix_name)}


def nodes_open_to(user: User) -> NodeQuerySet:
    return Node.objects.filter(pk__in=node_ids_open_to(user))
