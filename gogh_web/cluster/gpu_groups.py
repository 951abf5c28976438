"""The cluster's GPUs in groups of like ones: which a job may use, and how many it could get."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from django.db.models import Count

from gogh_web.accounts.models import User
from gogh_web.cluster import access
from gogh_web.cluster.models import Gpu
from scheduler.eligibility import Exclusion, Requirements, exclusion
from scheduler.hosts.shares import Share


class GpuGroup(NamedTuple):
    """A node's GPUs of one type and memory size. `host` is the whole node."""

    node_id: int
    gpu_type: str
    memory_gb: float | None
    gpus: int
    host: Share


def read(**conditions: object) -> list[GpuGroup]:
    """Of the GPUs in service that meet these conditions."""
    host = ("node__cpus", "node__memory_gb", "node__storage_mb_s")
    gpus = Gpu.objects.in_service().filter(**conditions).order_by()
    rows = gpus.values_list("node", "gpu_type", "memory_total_gb", *host).annotate(Count("pk"))
    return [
        GpuGroup(node_id, gpu_type, gpu_gb, count, Share(cpus, memory_gb, storage_mb_s or 0.0))
        for node_id, gpu_type, gpu_gb, cpus, memory_gb, storage_mb_s, count in rows
    ]


def exclusions(
    job: Requirements, user: User, **conditions: object
) -> dict[GpuGroup, Exclusion | None]:
    open_ids = access.node_ids_open_to(user)
    return {
        group: exclusion(
            job, group.gpu_type, group.memory_gb, group.node_id in open_ids, [group.host]
        )
        for group in read(**conditions)
    }


def usable_by(job: Requirements, user: User, **conditions: object) -> list[GpuGroup]:
    return [group for group, why in exclusions(job, user, **conditions).items() if why is None]


class Shape(NamedTuple):
    """How many GPUs a job asks for. They are of one type, in equal parts on its nodes."""

    gpus: int
    max_gpus: int | None = None
    max_nodes: int = 1
    min_nodes: int = 1

    def fits(self, groups: Iterable[GpuGroup]) -> set[tuple[str, int]]:
        """For each type and number of nodes that has one, the lowest count in this range."""
        most_gpus = self.max_gpus or self.gpus
        return {
            (gpu_type, nodes * math.ceil(self.gpus / nodes))
            for gpu_type, nodes, per_node in self._layouts(groups)
            if nodes >= self.min_nodes and self.gpus <= nodes * min(per_node, most_gpus // nodes)
        }

    def most_gpus(self, groups: Iterable[GpuGroup]) -> int:
        return max((nodes * per_node for _, nodes, per_node in self._layouts(groups)), default=0)

    def _layouts(self, groups: Iterable[GpuGroup]) -> list[tuple[str, int, int]]:
        """For each type and number of nodes, how many GPUs of one size all those nodes have."""
        counts: dict[tuple[str, float | None], list[int]] = defaultdict(list)
        for group in groups:
            counts[group.gpu_type, group.memory_gb].append(group.gpus)
        return [
            (gpu_type, nodes, per_node)
            for (gpu_type, _), gpus in counts.items()
            for nodes, per_node in enumerate(sorted(gpus, reverse=True)[: self.max_nodes], 1)
        ]
