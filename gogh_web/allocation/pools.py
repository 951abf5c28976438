"""Sorts GPUs into pools, by which of the live jobs may use them."""

import functools
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from gogh_web.allocation.live_jobs import Kind
from gogh_web.allocation.machines import Machines
from gogh_web.allocation.owners import Owners
from gogh_web.cluster import access
from gogh_web.cluster.features import Features, Place, Places
from gogh_web.cluster.models import Node
from gogh_web.cluster.placement_rules import PlacementRules, Spans


class Allowed(NamedTuple):
    """Where a job may run. `places` and `pools` are None, and `gpu_types` empty, for anywhere.

    `node_sizes` are the GPU counts of the nodes that it may have whole.
    """

    places: Places | None = None
    pools: frozenset[str] | None = None
    spans: tuple[frozenset[str], ...] = ()
    gpu_types: frozenset[str] = frozenset()
    node_sizes: frozenset[int] = frozenset()


class Pools:
    """The allocator counts each pool apart, so GPUs are parted only where a job tells them apart.

    A job that runs and cannot move parts none. A pool is named after its first GPUs, which keeps
    the allocator's estimate cache from round to round.
    """

    def __init__(self, machines: Machines, owners: Owners, kinds: Collection[Kind]) -> None:
        self._rules = rules = PlacementRules(lambda: _features(machines))
        self._node_names = {pk: node.name for pk, node in machines.nodes.items()}
        users = {kind.user_id: owners.users[kind.user_id] for kind in kinds}
        self._open_to = _node_ids_by_user(machines.nodes.values(), users)
        self._spans = {
            kind: rules.spans(rules.where(kind, owners.project_names[kind.project_id]))
            for kind in kinds
        }
        parting = {self._spans[kind] for kind in kinds if kind.gpus and kind.may_be_placed}
        sets = list({span for spans in parting for span in spans or ()})
        open_ids = list(set(self._open_to.values()))
        names: dict[object, str] = {}
        self.of_place: dict[Place, str] = {}
        for place in machines.places:
            key = *(place.node_id in ids for ids in open_ids), *(place in each for each in sets)
            self.of_place[place] = names.setdefault(key, " ".join(map(str, place)))
        self._allowed = functools.cache(self._find_allowed)
        self._nodes = functools.cache(self._find_nodes)

    def allowed(self, kind: Kind) -> Allowed:
        return self._allowed(self._open_to[kind.user_id], self._spans[kind], kind.may_be_placed)

    def node_spans(self, kind: Kind) -> tuple[frozenset[str], ...] | None:
        """For a job with no GPU, by the nodes' names."""
        return self._nodes(self._open_to[kind.user_id], self._spans[kind])

    def _find_allowed(self, node_ids: frozenset[int], spans: Spans | None, parts: bool) -> Allowed:
        of_place = self.of_place
        is_open = Places(place for place in of_place if place.node_id in node_ids)
        open_pools = None if len(is_open) == len(of_place) else self._pools(is_open)
        if spans is None:
            return Allowed(None if open_pools is None else is_open, open_pools)
        places = is_open & Places().union(*spans)
        if not parts:
            return Allowed(places, open_pools, (), frozenset(place.gpu_type for place in places))
        within = tuple(self._pools(span & places) for span in spans) if len(spans) > 1 else ()
        sizes = frozenset(self._rules.features.gpus_on(place.node_id) for place in places)
        return Allowed(places, self._pools(places), within, node_sizes=sizes)

    def _pools(self, places: Places) -> frozenset[str]:
        return frozenset(self.of_place[place] for place in places)

    def _find_nodes(
        self, node_ids: frozenset[int], spans: Spans | None
    ) -> tuple[frozenset[str], ...] | None:
        if spans is None and len(node_ids) == len(self._node_names):
            return None
        within = [node_ids] if spans is None else [{p.node_id for p in span} for span in spans]
        return tuple(frozenset(self._node_names[pk] for pk in node_ids & ids) for ids in within)


def _features(machines: Machines) -> Features:
    in_service = {pk: node for pk, node in machines.nodes.items() if node.is_in_service}
    gpus = [gpu for gpu in machines.in_service.values() if gpu.node_id in in_service]
    return Features(in_service.values(), gpus)


def _node_ids_by_user(
    nodes: Collection[Node], users: Mapping[int, Any]
) -> dict[int, frozenset[int]]:
    """Users who may use the same nodes get the very same set, which is quick to compare."""
    rules = access.by_node(nodes)
    different = list(set(rules.values()))

    @functools.cache
    def node_ids(admitting: frozenset[object]) -> frozenset[int]:
        return frozenset(pk for pk, rule in rules.items() if rule in admitting)

    return {
        pk: node_ids(frozenset(rule for rule in different if rule.admits(pk, user.unix_name)))
        for pk, user in users.items()
    }
