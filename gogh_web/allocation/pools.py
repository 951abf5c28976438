"""Sorts nodes into pools, by which of the live jobs' users they are open to."""

from collections.abc import Collection

from gogh_web.accounts.models import User
from gogh_web.cluster import access
from gogh_web.cluster.models import Node


class Pools:
    """A job's GPUs are of one pool, so nodes are parted only where a live job tells them apart.

    A pool is named after its first node, which keeps the allocator's estimate cache from round to
    round. `open_to` has the pools by user id, and None for a user who may use them all.
    """

    def __init__(self, nodes: Collection[Node], user_ids: Collection[int]) -> None:
        users = User.objects.filter(pk__in=user_ids).values_list("pk", "unix_name")
        rules = access.by_node(nodes)
        admitted = {
            rule: frozenset(pk for pk, unix_name in users if rule.admits(pk, unix_name))
            for rule in set(rules.values())
        }
        names: dict[frozenset[int], str] = {}
        self.of_node: dict[int, str] = {}
        for node in sorted(nodes, key=lambda node: node.pk):
            self.of_node[node.pk] = names.setdefault(admitted[rules[node.pk]], node.name)

        self.open_to: dict[int, frozenset[str] | None] = {}
        for user_id in user_ids:
            pools = frozenset(name for members, name in names.items() if user_id in members)
            self.open_to[user_id] = None if len(pools) == len(names) else pools
