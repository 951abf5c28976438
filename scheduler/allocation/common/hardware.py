"""A snapshot's GPUs and nodes, grouped into classes so that equal ones can be counted."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

from scheduler.allocation.common.gpu_classes import GpuClass, mixed_class, mixes, plain_class
from scheduler.allocation.common.needs import Needs
from scheduler.allocation.model.snapshot import Gpu, Job, Node
from scheduler.eligibility import Exclusion, exclusion, fixed_share, layouts
from scheduler.hosts.shares import Share, proportional

__all__ = ["GpuClass", "Hardware", "NodeClass", "Shape"]

_likeness = attrgetter(
    "gpu_type", "memory_gb", "desktop_gb", "min_limit_w", "default_limit_w", "is_exclusive"
)
_gpu_needs = attrgetter("gpu_types", "pools", "spans", "gpu_memory_gb", "outgrew_gpu_memory_gb")


class Shape(NamedTuple):
    """Where a job can run: so many GPUs of one class, in equal parts on so many nodes."""

    gpu_class: GpuClass
    gpus: int = 1
    nodes: int = 1

    @property
    def gpu_type(self) -> str:
        return self.gpu_class.gpu_type

    @property
    def gpus_per_node(self) -> int:
        return self.gpus // self.nodes


class NodeClass(NamedTuple):
    """A kind of node: all that it has to share out, and its number of GPUs."""

    share: Share
    gpus: int

    def fair(self, gpus: int) -> Share:
        return proportional(self.share, gpus, self.gpus)


class Hardware:
    """What the cluster has, busy or not. Equal `signature`s offer jobs the same shapes.

    `classes` are the plain ones. `gpus_by_class` also has the mixed ones that `jobs` may use, and
    `overlapping` has, for each class that is or is in a mixed one, the others with GPUs of its own.
    Plain classes that differ only in their pool, and have like nodes, have one `first_twin`.
    `twins` has their shapes of one GPU, by the first's.
    """

    def __init__(
        self, gpus: Sequence[Gpu], nodes: Sequence[Node], jobs: Iterable[Job] = ()
    ) -> None:
        self.gpus = {gpu.id: gpu for gpu in gpus}
        alike: dict[object, list[Gpu]] = defaultdict(list)
        for gpu in gpus:
            alike[_likeness(gpu)].append(gpu)
        self.class_of: dict[str, GpuClass] = {}
        self.gpus_by_class: dict[GpuClass, dict[str, list[Gpu]]] = {}
        for members in alike.values():
            in_any_pool = plain_class(members)
            in_pool = {pool: in_any_pool.in_pool(pool) for pool in _pools(members)}
            by_pool = {
                pool: self.gpus_by_class.setdefault(own, {}) for pool, own in in_pool.items()
            }
            for gpu in members:
                self.class_of[gpu.id] = in_pool[gpu.pool]
                by_pool[gpu.pool].setdefault(gpu.node, []).append(gpu)
        self.classes = tuple(self.gpus_by_class)
        self._variants: dict[str, list[GpuClass]] = defaultdict(list)
        for gpu_class in self.classes:
            self._variants[gpu_class.gpu_type].append(gpu_class)
        self.has_variants = len(self._variants) < len(self.classes)
        self._mixed: dict[frozenset[GpuClass], GpuClass] = {}
        self.overlapping: dict[GpuClass, list[GpuClass]] = {}
        if self.has_variants:
            self._add_mixed_classes(jobs)
        self._node_sizes = self._sizes(lambda gpu: True)
        self._available_sizes = self._sizes(lambda gpu: not gpu.unavailable)
        self.gpu_ids_on: dict[str, list[str]] = {node.name: [] for node in nodes}
        for gpu in gpus:
            self.gpu_ids_on[gpu.node].append(gpu.id)
        self.node_classes = {
            node.name: NodeClass(
                Share(node.cpus, node.memory_gb, node.storage_mb_s), len(self.gpu_ids_on[node.name])
            )
            for node in nodes
        }
        self.node_classes_of = {
            gpu_class: frozenset(self.node_classes[node] for node in by_node)
            for gpu_class, by_node in self.gpus_by_class.items()
        }
        firsts: dict[object, GpuClass] = {}
        self.first_twin = {
            each: firsts.setdefault((each.in_pool(""), self.node_classes_of[each]), each)
            for each in self.classes
        }
        self.twins: dict[Shape, list[Shape]] = {}
        for each, first in self.first_twin.items():
            self.twins.setdefault(Shape(first), []).append(Shape(each))
        self.has_twins = len(firsts) < len(self.classes)
        self._large_nodes: dict[tuple[GpuClass, Share], list[tuple[int, float]]] = {}
        self._leanest: dict[tuple[GpuClass, int], tuple[Share, Share]] = {}
        self.signature = tuple(
            (each, *sorted((len(own), self.node_classes[node]) for node, own in by_node.items()))
            for each, by_node in self.gpus_by_class.items()
        )
        self.unavailable_ids = frozenset(gpu.id for gpu in gpus if gpu.unavailable)
        self.available_ids = {
            gpu_class: [
                [gpu.id for gpu in own if not gpu.unavailable] for own in reversed(by_node.values())
            ]
            for gpu_class, by_node in self.gpus_by_class.items()
        }
        self.available_types = frozenset(gpu.gpu_type for gpu in gpus if not gpu.unavailable)
        self.unavailability = {gpu_class: Counter[str]() for gpu_class in self.classes}
        for gpu in gpus:
            if gpu.unavailable:
                self.unavailability[self.class_of[gpu.id]][gpu.unavailable.rstrip(".")] += 1

    def shapes_for(self, needs: Needs) -> list[Shape]:
        """Every shape that the job may have, at the usual GPU counts and the lowest possible."""
        usable = [each for each in self.classes if self.exclusion(needs, each) is None]
        if self._mixed and may_span(needs):
            usable += [self._mixed[members] for members in dict.fromkeys(self._mixes_for(needs))]
        shapes = []
        for gpu_class in usable:
            found = self._layouts(gpu_class, needs)
            if needs.whole_nodes:
                shapes += self._whole_shapes(gpu_class, found)
                continue
            lowest = [min(counts[0] for counts in found.values())] if found else []
            shapes += [
                Shape(gpu_class, gpus, nodes)
                for gpus in sorted({*needs.gpu_counts(), *lowest})
                for nodes, counts in found.items()
                if gpus in counts and (gpus > 1 or not gpu_class.members)
            ]
        return shapes

    def shapes(self, gpu_class: GpuClass, gpus: int, job: Job) -> list[Shape]:
        """Every way to place so many GPUs on the class's nodes, fewest nodes first."""
        found = layouts(self._node_sizes[gpu_class], gpus, None, job.min_nodes, job.max_nodes)
        return [Shape(gpu_class, gpus, nodes) for nodes in found]

    def exclusion(self, job: Job | Needs, gpu_class: GpuClass) -> Exclusion | None:
        """Of a plain class."""
        return _exclusion(job, gpu_class, (each.share for each in self.node_classes_of[gpu_class]))

    def is_available(self, shape: Shape) -> bool:
        """Whether one of `shapes` could be had once the running jobs have ended."""
        return self._available_sizes[shape.gpu_class][shape.nodes - 1] >= shape.gpus_per_node

    def shape_of(self, gpu_ids: Sequence[str], job: Job) -> Shape | None:
        """Of the GPUs that the job has or is to get. None if one is no longer in the cluster."""
        if len(gpu_ids) == 1:
            gpu_class = self.class_of.get(gpu_ids[0])
            return Shape(gpu_class) if gpu_class else None
        if not all(gpu_id in self.gpus for gpu_id in gpu_ids):
            return None
        nodes = {self.gpus[gpu_id].node for gpu_id in gpu_ids}
        gpu_class = self.class_of[gpu_ids[0]]
        if self.has_variants and len(own := {self.class_of[gpu_id] for gpu_id in gpu_ids}) > 1:
            gpu_class = self._class_of_mix(own, job) or gpu_class
        return Shape(gpu_class, len(gpu_ids), len(nodes))

    def by_node(self, gpu_ids: tuple[str, ...]) -> list[tuple[str, tuple[str, ...]]]:
        if len(gpu_ids) == 1:
            return [(self.gpus[gpu_ids[0]].node, gpu_ids)]
        by_node: dict[str, list[str]] = {}
        for gpu_id in gpu_ids:
            by_node.setdefault(self.gpus[gpu_id].node, []).append(gpu_id)
        return [(node, tuple(own)) for node, own in by_node.items()]

    def leanest_share(self, gpu_class: GpuClass, gpus: int) -> Share:
        """The smallest share that so many GPUs get on any of the class's nodes."""
        return self._extremes(gpu_class, gpus)[0]

    def largest_node(self, gpu_class: GpuClass) -> Share:
        """The most of each resource that any of the class's nodes has."""
        return self._extremes(gpu_class, 1)[1]

    def most_memory_gb(self, shape: Shape, needs: Needs) -> float:
        """The most that each node could have, of one of the job's shapes."""
        nodes = self._nodes(shape.gpu_class, fixed_share(needs))
        sizes_gb = sorted(memory_gb for gpus, memory_gb in nodes if gpus >= shape.gpus_per_node)
        return sizes_gb[-shape.nodes]

    def _whole_shapes(self, gpu_class: GpuClass, layouts: dict[int, range]) -> list[Shape]:
        size = max(node_class.gpus for node_class in self.node_classes_of[gpu_class])
        return [
            Shape(gpu_class, size * nodes, nodes)
            for nodes, counts in layouts.items()
            if size * nodes in counts and (size * nodes > 1 or not gpu_class.members)
        ]

    def _add_mixed_classes(self, jobs: Iterable[Job]) -> None:
        different = {_gpu_needs(job): job for job in jobs if may_span(job)}
        wanted = {members for job in different.values() for members in self._mixes_for(job)}
        for members in sorted(wanted, key=lambda own: sorted(map(self.classes.index, own))):
            gpus = [gpu for gpu in self.gpus.values() if self.class_of[gpu.id] in members]
            mixed = self._mixed[members] = mixed_class(members, gpus)
            by_node = self.gpus_by_class[mixed] = {}
            # The smaller cards go first, which keeps the larger for the jobs that need them.
            for gpu in sorted(gpus, key=lambda gpu: gpu.memory_gb or math.inf):
                by_node.setdefault(gpu.node, []).append(gpu)
        for one in self.gpus_by_class:
            others = (other for other in self.gpus_by_class if other is not one)
            if found := [other for other in others if one.plain & other.plain]:
                self.overlapping[one] = found

    def _mixes_for(self, job: Job | Needs) -> Iterator[frozenset[GpuClass]]:
        for variants in self._variants.values():
            suitable = [each for each in variants if _suits(job, each)]
            for span in job.spans or [None]:
                yield from mixes([each for each in suitable if span is None or each.pool in span])

    def _class_of_mix(self, own: set[GpuClass], job: Job) -> GpuClass | None:
        """Or a class that the job may no longer use, so that its limit is left as it is."""
        if members := next((each for each in self._mixes_for(job) if own <= each), None):
            return self._mixed.get(members)
        return next((each for each in self.classes if each in own and not _suits(job, each)), None)

    def _layouts(self, gpu_class: GpuClass, needs: Needs) -> dict[int, range]:
        sizes: Sequence[int] = self._node_sizes[gpu_class]
        if needs.cpus or needs.memory_gb:
            sizes = [gpus for gpus, _ in self._nodes(gpu_class, fixed_share(needs))]
        return layouts(sizes, needs.gpus, needs.max_gpus, needs.min_nodes, needs.max_nodes)

    def _nodes(self, gpu_class: GpuClass, least: Share) -> list[tuple[int, float]]:
        """The class's GPUs and the memory on each node that has the `least`, most GPUs first."""
        if (found := self._large_nodes.get((gpu_class, least))) is None:
            nodes = self.gpus_by_class[gpu_class].items()
            sizes = ((len(gpus), self.node_classes[name].share) for name, gpus in nodes)
            large = ((gpus, share.memory_gb) for gpus, share in sizes if least.fits(share))
            found = self._large_nodes[gpu_class, least] = sorted(large, reverse=True)
        return found

    def _sizes(self, counts: Callable[[Gpu], bool]) -> dict[GpuClass, tuple[int, ...]]:
        """For each GPU class, how many such GPUs each node has, largest first."""
        return {
            gpu_class: tuple(
                sorted((sum(map(counts, own)) for own in nodes.values()), reverse=True)
            )
            for gpu_class, nodes in self.gpus_by_class.items()
        }

    def _extremes(self, gpu_class: GpuClass, gpus: int) -> tuple[Share, Share]:
        if (found := self._leanest.get((gpu_class, gpus))) is None:
            node_classes = self.node_classes_of[gpu_class]
            shares = [node_class.fair(gpus) for node_class in node_classes]
            storage_mb_s = min(filter(None, (share.storage_mb_s for share in shares)), default=0.0)
            leanest = reduce(Share.at_most, shares)._replace(storage_mb_s=storage_mb_s)
            largest = reduce(Share.at_least, (node_class.share for node_class in node_classes))
            found = self._leanest[gpu_class, gpus] = leanest, largest
        return found


def _pools(gpus: Iterable[Gpu]) -> Iterable[str]:
    return dict.fromkeys(gpu.pool for gpu in gpus)


def may_span(job: Job | Needs) -> bool:
    return job.gpus > 1 or (job.max_gpus or 0) > 1


def _suits(job: Job | Needs, gpu_class: GpuClass) -> bool:
    """Its nodes aside, which a shape is checked against."""
    return _exclusion(job, gpu_class, ()) in (None, Exclusion.HOST)


def _exclusion(job: Job | Needs, gpu_class: GpuClass, nodes: Iterable[Share]) -> Exclusion | None:
    is_open = job.pools is None or gpu_class.pool in job.pools
    return exclusion(job, gpu_class.gpu_type, gpu_class.memory_gb, is_open, nodes)
