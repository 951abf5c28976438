"""Reads whose jobs each node may run. The rule is `scheduler.eligibility.NodeAccess`."""

from collections import defaultdict

from django.db.models import QuerySet

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Node
from scheduler.eligibility import NodeAccess


def by_node() -> dict[int, NodeAccess]:
    allowed: dict[int, set[int]] = defaultdict(set)
    for node_id, user_id in Node.allowed_users.through.objects.values_list("node", "user"):
        allowed[node_id].add(user_id)
    columns = ("pk", "observes", "switches_users", "allows_everyone", "first_admin")
    return {
        pk: NodeAccess(observes, switches, everyone, admin_id, frozenset(allowed[pk]))
        for pk, observes, switches, everyone, admin_id in Node.objects.values_list(*columns)
    }


def node_ids_open_to(user: User) -> set[int]:
    return {pk for pk, rule in by_node().items() if rule.admits(user.pk, user.unix_name)}


def nodes_open_to(user: User) -> QuerySet[Node]:
    return Node.objects.filter(pk__in=node_ids_open_to(user))
