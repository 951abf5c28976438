"""Which partitions and features each node has, for the API, the pages and the shell."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from django.db.models.functions import Lower

from gogh_web.accounts.models import User
from gogh_web.cluster.features import Features
from gogh_web.cluster.models import Gpu, Node
from gogh_web.cluster.node_sets import Feature, Partition


@dataclass(frozen=True)
class SeenPartition:
    """A named set of nodes. A name among `nodes` need not be that of a node that has joined.

    Only `projects` may use it, or all if that is empty and it is `open_to_you`. Only admins are
    told of projects other than their own. With no `default_gpus`, a job that gives no number gets
    one GPU on each node, or none if the partition has none.
    """

    name: str
    nodes: list[str]
    is_default: bool
    max_time_s: float | None
    projects: list[str]
    open_to_you: bool
    default_gpus: int | None


def partitions_seen_by(viewer: User | None) -> list[SeenPartition]:
    """With no viewer, as an admin sees them."""
    own = None
    if viewer and not viewer.is_superuser:
        own = set(viewer.usable_projects().values_list("name", flat=True))
    return [
        SeenPartition(
            each.name,
            each.nodes,
            each.is_default,
            each.max_time_s,
            projects=[name for name in each.projects if own is None or name in own],
            open_to_you=own is None or not each.projects or not own.isdisjoint(each.projects),
            default_gpus=each.default_gpus,
        )
        for each in Partition.objects.all()
    ]


class FeatureLine(NamedTuple):
    """`gpu_types` are those that a nickname stands for."""

    name: str
    kind: Literal["automatic", "given", "nickname"]
    nodes: list[str]
    gpu_types: list[str]


class Membership:
    """Nodes that only observe count too, so that an admin can check an import beside Slurm."""

    def __init__(self, among: Collection[Node] | None = None) -> None:
        """With `among`, it can answer only for those nodes, and reads few others."""
        nodes = Node.objects.filter(cpus__gt=0).exclude(token_digest="")
        if among is not None:
            # A host name stands for a node only if no other node has it as its name.
            hosts = {node.hostname.lower() for node in among}
            names = {*hosts, *(host.partition(".")[0] for host in hosts)}
            names.update(node.name.lower() for node in among)
            nodes = nodes.alias(lower_name=Lower("name")).filter(lower_name__in=names)
        gpus = Gpu.objects.filter(present=True, node__in=nodes).order_by()
        self.features = Features(
            list(nodes.values_list("pk", "name", "hostname", "container_runtime", named=True)),
            list(gpus.values_list(*_GPU_COLUMNS, named=True)),
        )

    def partitions_of(self, node_id: int) -> list[str]:
        return self._partitions.get(node_id, [])

    def unmatched(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not self.features.on_nodes([name])]

    def feature_lines(self) -> list[FeatureLine]:
        """The admins' names, and then those that nodes have by themselves."""
        features, stored = self.features, Feature.objects.order_by("is_gpu_nickname", "name")
        lines = [
            FeatureLine(each.name, "nickname", each.nodes, self._types_nicknamed(each.name))
            if each.is_gpu_nickname
            else FeatureLine(each.name, "given", each.nodes, [])
            for each in stored
        ]
        given = {line.name: line.nodes for line in lines if line.kind == "given"}
        for name in features.names():
            places = features.having(name) - features.on_nodes(given.get(name, ()))
            if nodes := {features.nodes[place.node_id].name for place in places}:
                lines.append(FeatureLine(name, "automatic", sorted(nodes), []))
        return lines

    def _types_nicknamed(self, name: str) -> list[str]:
        return sorted({place.gpu_type for place in self.features.nicknamed(name)})

    @cached_property
    def _partitions(self) -> dict[int, list[str]]:
        by_node = defaultdict(list)
        for partition in Partition.objects.all():
            for node_id in {place.node_id for place in self.features.on_nodes(partition.nodes)}:
                by_node[node_id].append(partition.name)
        return by_node


_GPU_COLUMNS = ("node_id", "gpu_type", "memory_total_gb", "nvlink_peers")
