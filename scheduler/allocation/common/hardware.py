"""A snapshot's GPUs and nodes, grouped into classes so that equal ones can be counted."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from statistics import fmean
from typing import NamedTuple

from scheduler.allocation.common.needs import Needs
from scheduler.allocation.model.snapshot import Gpu, Job, Node
from scheduler.eligibility import Exclusion, exclusion
from scheduler.hosts.shares import Share, proportional

LIMIT_STEP_W = 25
MAX_LIMITS = 8
# Down to this share of the default, a limit costs most jobs a few percent of their speed.
MILD_SHARE = 2 / 3


class GpuClass(NamedTuple):
    """A kind of GPU. `limits_w` are the power limits that it may be given, below its default."""

    gpu_type: str
    memory_gb: float | None
    idle_power_w: float
    default_limit_w: float | None
    limits_w: tuple[float, ...]
    pool: str = ""

    def is_mild(self, limit_w: float | None) -> bool:
        return limit_w is None or limit_w >= MILD_SHARE * (self.default_limit_w or 0.0)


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
    """What the cluster has, busy or not. Equal `signature`s offer jobs the same shapes."""

    def __init__(self, gpus: Sequence[Gpu], nodes: Sequence[Node]) -> None:
        self.gpus = {gpu.id: gpu for gpu in gpus}
        alike: dict[object, list[Gpu]] = defaultdict(list)
        for gpu in gpus:
            limits_w = gpu.min_limit_w, gpu.default_limit_w
            alike[gpu.gpu_type, gpu.memory_gb, limits_w, gpu.pool].append(gpu)
        self.class_of: dict[str, GpuClass] = {}
        self.gpus_by_class: dict[GpuClass, dict[str, list[Gpu]]] = {}
        for members in alike.values():
            gpu_class = _gpu_class(members)
            by_node = self.gpus_by_class.setdefault(gpu_class, {})
            for gpu in members:
                self.class_of[gpu.id] = gpu_class
                by_node.setdefault(gpu.node, []).append(gpu)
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
        self._most_memory_gb: dict[Shape, float] = {}
        self._leanest: dict[tuple[GpuClass, int], tuple[Share, Share]] = {}
        self.signature = tuple(self._node_sizes.items()), tuple(self.node_classes_of.values())
        self.unavailable_ids = frozenset(gpu.id for gpu in gpus if gpu.unavailable)
        self.available_types = frozenset(gpu.gpu_type for gpu in gpus if not gpu.unavailable)
        self.unavailability = {gpu_class: Counter[str]() for gpu_class in self.gpus_by_class}
        for gpu in gpus:
            if gpu.unavailable:
                self.unavailability[self.class_of[gpu.id]][gpu.unavailable.rstrip(".")] += 1

    def shapes(self, gpu_class: GpuClass, gpus: int, job: Job | Needs) -> list[Shape]:
        """Every way to place so many GPUs on the class's nodes, fewest nodes first."""
        sizes = self._node_sizes[gpu_class]
        return [
            Shape(gpu_class, gpus, nodes)
            for nodes in range(max(1, job.min_nodes), min(job.max_nodes, gpus, len(sizes)) + 1)
            if gpus % nodes == 0 and sizes[nodes - 1] >= gpus // nodes
        ]

    def exclusion(self, job: Job | Needs, gpu_class: GpuClass) -> Exclusion | None:
        is_open = job.pools is None or gpu_class.pool in job.pools
        nodes = (node_class.share for node_class in self.node_classes_of[gpu_class])
        return exclusion(job, gpu_class.gpu_type, gpu_class.memory_gb, is_open, nodes)

    def is_available(self, shape: Shape) -> bool:
        """Whether one of `shapes` could be had once the running jobs have ended."""
        return self._available_sizes[shape.gpu_class][shape.nodes - 1] >= shape.gpus_per_node

    def shape_of(self, gpu_ids: Sequence[str]) -> Shape | None:
        """None if a GPU is no longer in the cluster."""
        if len(gpu_ids) == 1:
            gpu_class = self.class_of.get(gpu_ids[0])
            return Shape(gpu_class) if gpu_class else None
        if not all(gpu_id in self.gpus for gpu_id in gpu_ids):
            return None
        nodes = {self.gpus[gpu_id].node for gpu_id in gpu_ids}
        return Shape(self.class_of[gpu_ids[0]], len(gpu_ids), len(nodes))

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

    def most_memory_gb(self, shape: Shape) -> float:
        """The most that each node of one of `shapes` could have."""
        if shape not in self._most_memory_gb:
            nodes = self.gpus_by_class[shape.gpu_class].items()
            large = (name for name, gpus in nodes if len(gpus) >= shape.gpus_per_node)
            sizes_gb = sorted(self.node_classes[name].share.memory_gb for name in large)
            self._most_memory_gb[shape] = sizes_gb[-shape.nodes]
        return self._most_memory_gb[shape]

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


def _gpu_class(gpus: Sequence[Gpu]) -> GpuClass:
    gpu = gpus[0]
    idle_power_w = float(round(fmean(each.idle_power_w for each in gpus)))
    return GpuClass(
        gpu.gpu_type, gpu.memory_gb, idle_power_w, gpu.default_limit_w, _limits_w(gpu), gpu.pool
    )


def _limits_w(gpu: Gpu) -> tuple[float, ...]:
    """A few round figures, so that measurements gather on them."""
    if gpu.min_limit_w is None or gpu.default_limit_w is None:
        return ()
    steps = math.ceil((gpu.default_limit_w - gpu.min_limit_w) / (LIMIT_STEP_W * MAX_LIMITS))
    lowest_w = math.ceil(gpu.min_limit_w / LIMIT_STEP_W) * LIMIT_STEP_W
    levels = range(lowest_w, math.ceil(gpu.default_limit_w), LIMIT_STEP_W * max(1, steps))
    return tuple(float(level) for level in levels if level > 0)
