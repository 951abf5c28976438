"""Sorts GPUs into pools, by which of the live jobs may use them."""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

from gogh_web.accounts.models import User
from gogh_web.cluster import access
from gogh_web.cluster.features import Features, Place, Places, place_of
from gogh_web.cluster.models import Gpu, Node
from gogh_web.cluster.placement_rules import PlacementRules, Spans
from scheduler.lifecycle import JobState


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
    the allocator's estimate cache from round to round. `rows` are those of the live jobs.
    """

    def __init__(
        self, nodes: Collection[Node], gpus: Collection[Gpu], rows: Collection[Any]
    ) -> None:
        in_service = [node for node in nodes if node.is_in_service]
        present = [gpu for gpu in gpus if gpu.present and gpu.node.is_in_service]
        self._rules = rules = PlacementRules(lambda: Features(in_service, present))
        self._node_names = {node.pk: node.name for node in nodes}
        self._open_to = _node_ids_by_user(nodes, {row.user_id for row in rows})
        self._spans = {row.id: rules.spans(rules.where(row, row.project_name)) for row in rows}
        parting = {self._spans[row.id] for row in rows if row.gpus and _may_be_placed(row)}
        sets = list({span for spans in parting for span in spans or ()})
        open_ids = list(set(self._open_to.values()))
        names: dict[object, str] = {}
        self.of_place: dict[Place, str] = {}
        for place in dict.fromkeys(map(place_of, gpus)):
            key = *(place.node_id in ids for ids in open_ids), *(place in each for each in sets)
            self.of_place[place] = names.setdefault(key, " ".join(map(str, place)))
        self._allowed = functools.cache(self._find_allowed)
        self._nodes = functools.cache(self._find_nodes)

    def allowed(self, row: Any) -> Allowed:
        return self._allowed(self._open_to[row.user_id], self._spans[row.id], _may_be_placed(row))

    def node_spans(self, row: Any) -> tuple[frozenset[str], ...] | None:
        """For a job with no GPU, by the nodes' names."""
        return self._nodes(self._open_to[row.user_id], self._spans[row.id])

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


def _may_be_placed(row: Any) -> bool:
    """Or, with whole nodes, needs pools to tell how large those are."""
    return row.state == JobState.QUEUED or row.checkpointable or row.service or row.whole_nodes


def _node_ids_by_user(nodes: Collection[Node], user_ids: set[int]) -> dict[int, frozenset[int]]:
    """Users who may use the same nodes get the very same set, which is quick to compare."""
    rules = access.by_node(nodes)
    different = list(set(rules.values()))

    @functools.cache
    def node_ids(admitting: frozenset[object]) -> frozenset[int]:
        return frozenset(pk for pk, rule in rules.items() if rule in admitting)

    return {
        pk: node_ids(frozenset(rule for rule in different if rule.admits(pk, unix_name)))
        for pk, unix_name in User.objects.filter(pk__in=user_ids).values_list("pk", "unix_name")
    }
