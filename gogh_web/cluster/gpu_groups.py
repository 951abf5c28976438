"""The cluster's GPUs in groups of like ones: which a job may use, and how many it could get.

The rules are those of `scheduler.eligibility`, which the allocator asks too.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from django.db.models import Count, QuerySet

from gogh_web.accounts.models import User
from gogh_web.cluster import access
from gogh_web.cluster.features import Place, place_of
from gogh_web.cluster.models import Gpu
from gogh_web.cluster.placement_rules import PlacementRules
from gogh_web.infra import rows
from scheduler.eligibility import Exclusion, Requirements, exclusion, layouts
from scheduler.hardware import variants, wanted_gpus
from scheduler.hosts.shares import Share


class GpuGroup(NamedTuple):
    """A node's GPUs of one type and memory size. `host` is the whole node."""

    node_id: int
    gpu_type: str
    memory_gb: float | None
    gpus: int
    host: Share

    @property
    def place(self) -> Place:
        return Place(self.node_id, self.gpu_type, self.memory_gb)


class _Wanted(NamedTuple):
    """A job's requirements, with the site's types for the names that it gave."""

    gpu_types: Collection[str]
    outgrew_gpu_memory_gb: float | None
    gpu_memory_gb: float | None
    cpus: int | None
    memory_gb: float | None


@rows.Fixed
def _groups() -> QuerySet[Gpu, Any]:
    host = ("node__cpus", "node__memory_gb", "node__storage_mb_s")
    gpus = Gpu.objects.in_service().order_by()
    return gpus.values_list("node", "gpu_type", "memory_total_gb", *host).annotate(gpus=Count("pk"))


def read() -> list[GpuGroup]:
    """Of the GPUs in service, with their whole memory, since a desktop may give its part back."""
    host = functools.cache(Share)
    return [
        GpuGroup(node_id, gpu_type, gpu_gb, count, host(cpus, memory_gb, storage_mb_s or 0.0))
        for node_id, gpu_type, gpu_gb, cpus, memory_gb, storage_mb_s, count in _groups()
    ]


def types_named(name: str) -> list[str]:
    """For a filter, among the types that the site has or has had."""
    return variants(name, Gpu.objects.types()) or [name]


def exclusions(job: Requirements, user: User) -> dict[GpuGroup, Exclusion | None]:
    return _exclusions(job, user, read(), job.outgrew_gpu_memory_gb)


def usable_by(job: Any, user: User) -> list[GpuGroup]:
    places = PlacementRules().places(job)
    usable = (group for group, why in exclusions(job, user).items() if why is None)
    return [group for group in usable if places is None or group.place in places]


def larger_than(outgrown_gb: float, job: Any, user: User) -> list[GpuGroup]:
    """The sound GPUs that the job may use, and on which it could have more memory just now."""
    gpus = Gpu.objects.in_service().select_related("node").order_by()
    places = PlacementRules().places(job)
    counts = Counter(
        GpuGroup(gpu.node_id, gpu.gpu_type, gpu.usable_memory_gb, 0, gpu.node.whole)
        for gpu in gpus.filter(problem="").exclude(memory_total_gb=None)
        if places is None or place_of(gpu) in places
    )
    groups = [group._replace(gpus=count) for group, count in counts.items()]
    return [each for each, why in _exclusions(job, user, groups, outgrown_gb).items() if not why]


def _exclusions(
    job: Requirements, user: User, groups: list[GpuGroup], outgrown_gb: float | None
) -> dict[GpuGroup, Exclusion | None]:
    open_ids = access.node_ids_open_to(user)
    gpus = wanted_gpus(job.gpu_types, {group.gpu_type for group in groups}, outgrown_gb)
    wanted = _Wanted(*gpus, job.gpu_memory_gb, job.cpus, job.memory_gb)
    # A large site has few kinds of node.
    judge = functools.cache(functools.partial(exclusion, wanted))
    return {
        group: judge(group.gpu_type, group.memory_gb, group.node_id in open_ids, (group.host,))
        for group in groups
    }


class Shape(NamedTuple):
    """How many GPUs a job asks for. They are of one type, in equal parts on its nodes."""

    gpus: int
    max_gpus: int | None = None
    max_nodes: int = 1
    min_nodes: int = 1

    def fits(self, groups: Iterable[GpuGroup]) -> set[tuple[str, int]]:
        """For each type and number of nodes that has one, the lowest count in this range."""
        return {(gpu_type, counts[0]) for gpu_type, counts in self._counts(groups)}

    def most_gpus(self, groups: Collection[GpuGroup]) -> int:
        any_count = Shape(1, sum(group.gpus for group in groups), self.max_nodes)
        return max((counts[-1] for _, counts in any_count._counts(groups)), default=0)

    def _counts(self, groups: Iterable[GpuGroup]) -> list[tuple[str, range]]:
        by_node: dict[str, Counter[int]] = defaultdict(Counter)
        for group in groups:
            by_node[group.gpu_type][group.node_id] += group.gpus
        asked = self.gpus, self.max_gpus, self.min_nodes, self.max_nodes
        return [
            (gpu_type, counts)
            for gpu_type, sizes in by_node.items()
            for counts in layouts(sorted(sizes.values(), reverse=True), *asked).values()
        ]
