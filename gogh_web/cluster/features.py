"""Which GPUs and nodes have each feature: their own, such as `a100` or `gpu80`, and the admin's.

A node may hold several kinds of GPU, so a GPU's own features are not lent to its neighbours.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from gogh_web.cluster.models import Gpu, Node
from gogh_web.cluster.node_sets import Feature
from scheduler.hardware import find_spec, model_of, wanted_gpus

# Of a node that runs containers.
APPTAINER = "apptainer"

_MEMORY = re.compile(r"(?:gpu|gpumem|vram)[-_:]?(\d{1,4})(?:gb?)?|(\d{1,4})gb?")
# ECC and the driver take up to this much of the memory that a card is sold with.
_LEAST_REPORTED = 0.9


class Place(NamedTuple):
    """A node's GPUs of one type and memory size, or a node that has none."""

    node_id: int
    gpu_type: str = ""
    memory_gb: float | None = None


Places = frozenset[Place]


def place_of(gpu: Any) -> Place:
    return Place(gpu.node_id, gpu.gpu_type, gpu.memory_total_gb)


class Features:
    """Of these nodes and their present GPUs, which may be rows with the columns of `read`."""

    def __init__(self, nodes: Collection[Any], gpus: Collection[Any]) -> None:
        self.nodes = {node.pk: node for node in nodes}
        self.gpus_at = Counter(map(place_of, gpus))
        self.on_node: dict[int, list[Place]] = defaultdict(list)
        for place in self.gpus_at:
            self.on_node[place.node_id].append(place)
        self.on_node |= {pk: [Place(pk)] for pk in self.nodes if pk not in self.on_node}
        self.places = frozenset(place for own in self.on_node.values() for place in own)
        self._unlinked = {place_of(gpu) for gpu in gpus if not gpu.nvlink_peers}
        self._having: dict[str, Places] = {}

    @classmethod
    def read(cls) -> "Features":
        """Of the nodes that have joined to run jobs."""
        nodes = Node.objects.in_service()
        gpus = Gpu.objects.filter(present=True, node__in=nodes).order_by()
        columns = ("node_id", "gpu_type", "memory_total_gb", "nvlink_peers")
        return cls(list(nodes), list(gpus.values_list(*columns, named=True)))

    def having(self, name: str) -> Places:
        """Also takes other spellings of a type and of a memory size, such as `a100_80gb`."""
        name = name.lower()
        if name not in self._having:
            types, too_small_gb = wanted_gpus([name], {p.gpu_type for p in self.gpus_at}, None)
            size = _MEMORY.fullmatch(name)
            own_name = f"gpu{int(size[1] or size[2])}" if size else name
            matching = Places(
                place
                for place, own in self._own.items()
                if own_name in own
                or (place.gpu_type in types and (place.memory_gb or 1e9) > (too_small_gb or 0))
            )
            # An admin's `v100` on a node of several types means just the cards that are so.
            told = {place.node_id for place in matching}
            given = self._given.get(name, Places()) | self.nicknamed(name)
            self._having[name] = matching.union(p for p in given if p.node_id not in told)
        return self._having[name]

    def of_node(self, node_id: int) -> list[str]:
        places = self.on_node.get(node_id, [])
        given = (name for name, having in self._given.items() if not having.isdisjoint(places))
        return sorted(set(given).union(*(self._own[place] for place in places)))

    def gpus_on(self, node_id: int) -> int:
        return sum(self.gpus_at[place] for place in self.on_node[node_id])

    def names(self) -> list[str]:
        return sorted(set(self._given).union(*self._own.values()))

    def on_nodes(self, names: Iterable[str]) -> Places:
        """A node goes by its name, and by its host name where no node has that as its name."""
        node_ids = (pk for name in names for pk in self._named.get(name.lower(), ()))
        return frozenset(place for pk in node_ids for place in self.on_node[pk])

    def nicknamed(self, name: str) -> Places:
        """The GPUs that the site calls so. A node with several kinds cannot tell which is meant."""
        own = [each for each in self._stored if each.is_gpu_nickname and each.name.lower() == name]
        places = self.on_nodes(node for feature in own for node in feature.nodes)
        return Places(p for p in places if p.gpu_type and len(self.on_node[p.node_id]) == 1)

    @cached_property
    def with_containers(self) -> Places:
        node_ids = (pk for pk, node in self.nodes.items() if node.container_runtime)
        return Places(place for pk in node_ids for place in self.on_node[pk])

    @cached_property
    def _stored(self) -> list[Feature]:
        return list(Feature.objects.all())

    @cached_property
    def _given(self) -> dict[str, Places]:
        given: dict[str, Places] = defaultdict(frozenset)
        for feature in self._stored:
            if not feature.is_gpu_nickname:
                given[feature.name.lower()] |= self.on_nodes(feature.nodes)
        return dict(given)

    @cached_property
    def _own(self) -> dict[Place, set[str]]:
        own = {place: _own_features(place, place not in self._unlinked) for place in self.places}
        for place in self.with_containers:
            own[place].add(APPTAINER)
        return own

    @cached_property
    def _named(self) -> dict[str, list[int]]:
        named: dict[str, list[int]] = defaultdict(list)
        for pk, node in self.nodes.items():
            for name in {node.hostname, node.hostname.partition(".")[0]} - {""}:
                named[name.lower()].append(pk)
        return {**named, **{node.name.lower(): [pk] for pk, node in self.nodes.items()}}


def _own_features(place: Place, has_nvlink: bool) -> set[str]:
    if not place.gpu_type:
        return {"cpu"}
    features = {"gpu", place.gpu_type, model_of(place.gpu_type), *["nvlink"] * has_nvlink}
    if place.memory_gb:
        spec = find_spec(place.gpu_type)
        is_as_sold = spec and _LEAST_REPORTED <= place.memory_gb / spec.memory_gb <= 1
        features.add(f"gpu{round(spec.memory_gb if spec and is_as_sold else place.memory_gb)}")
    return features - {""}
