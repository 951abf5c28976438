"""Whose jobs a node may run, and as which Unix account.

An agent that is root runs a job as the account that an admin has mapped its user to. Any other
runs jobs as itself, so it takes only the users whom an admin has allowed there. On the node of
`up`, the first admin's jobs run as the agent in either case.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from django.db.models import Q, QuerySet

from gogh_web.accounts.models import User
from gogh_web.cluster.models import Node


def nodes_open_to(user: User) -> QuerySet[Node]:
    allowed = Q(allows_everyone=True) | Q(pk__in=user.allowed_nodes.values("pk"))
    rule = Q(first_admin=user) | (Q(switches_users=False) & allowed)
    if user.unix_name:
        rule |= Q(switches_users=True)
    return Node.objects.filter(rule, observes=False)


def is_open(node: Node, user: User, allowed_user_ids: Collection[int]) -> bool:
    """The same rule with no query, for rounds, which ask it of every node and user."""
    if node.observes:
        return False
    if node.first_admin_id == user.pk:
        return True
    if node.switches_users:
        return bool(user.unix_name)
    return node.allows_everyone or user.pk in allowed_user_ids


def admitted(nodes: Iterable[Node], users: Iterable[User]) -> Iterator[tuple[Node, frozenset[int]]]:
    allowed: dict[int, set[int]] = defaultdict(set)
    for node_id, user_id in Node.allowed_users.through.objects.values_list("node", "user"):
        allowed[node_id].add(user_id)
    for node in nodes:
        yield node, frozenset(user.pk for user in users if is_open(node, user, allowed[node.pk]))
