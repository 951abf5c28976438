"""Sorts nodes into pools, by which of the live jobs they may run."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

from gogh_web.accounts.models import User
from gogh_web.cluster import access
from gogh_web.cluster.models import Node

_access_fields = attrgetter("observes", "switches_users", "allows_everyone", "first_admin_id")


class Ticket(NamedTuple):
    """All of a job that decides where it may run."""

    user_id: int
    needs_new_agent: bool


class Pools:
    """A job's GPUs are of one pool, so nodes are parted only where a live job tells them apart.

    A pool is named after its first node, which keeps the allocator's estimate cache from round to
    round.
    """

    def __init__(self, nodes: Iterable[Node], tickets: Collection[Ticket]) -> None:
        users = User.objects.in_bulk({ticket.user_id for ticket in tickets})
        allowed: dict[int, set[int]] = defaultdict(set)
        for node_id, user_id in Node.allowed_users.through.objects.values_list("node", "user"):
            allowed[node_id].add(user_id)

        admitted: dict[Hashable, frozenset[Ticket]] = {}
        names: dict[frozenset[Ticket], str] = {}
        self.of_node: dict[int, str] = {}
        for node in sorted(nodes, key=lambda node: node.pk):
            own, is_new = frozenset(allowed[node.pk]), bool(node.agent_account)
            rule = _access_fields(node), own, is_new
            if rule not in admitted:
                admitted[rule] = frozenset(
                    ticket
                    for ticket in tickets
                    if access.is_open(node, users[ticket.user_id], own)
                    and (is_new or not ticket.needs_new_agent)
                )
            self.of_node[node.pk] = names.setdefault(admitted[rule], node.name)

        self.open_to: dict[Ticket, frozenset[str] | None] = {}
        for ticket in tickets:
            pools = frozenset(name for members, name in names.items() if ticket in members)
            self.open_to[ticket] = None if len(pools) == len(names) else pools
