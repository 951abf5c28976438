"""The simulated cluster: its nodes and GPUs, and where on it a job could run at all."""

from collections import Counter
from collections.abc import Mapping

from scheduler.allocation.snapshot import Gpu, Node
from scheduler.catalog import Setting, Workload
from scheduler.errors import InputError
from scheduler.hardware import find_spec
from scheduler.simulation.truth import Truth

GPUS_PER_NODE = 8
# For a type that is not in the table of specifications.
UNKNOWN_IDLE_POWER_W = 30.0
UNKNOWN_MEMORY_GB = 16.0
_CPUS_PER_GPU = 4
_MEMORY_GB_PER_GPU = 64.0


class Fleet:
    """Each type fills nodes of its own, and its last node takes what is left over."""

    def __init__(
        self,
        counts: Mapping[str, int],
        truth: Truth,
        gpus_per_node: int = GPUS_PER_NODE,
        idle_power_w: float | None = None,
    ) -> None:
        for gpu_type in counts:
            if gpu_type not in truth.gpu_types:
                raise InputError(
                    f"the truth has no rows for the GPU type {gpu_type!r}: "
                    f"it has {', '.join(truth.gpu_types) or 'none'}"
                )
        self.counts = dict(counts)
        self.truth = truth
        self.gpus = tuple(
            _gpu(gpu_type, number, gpus_per_node, truth, idle_power_w)
            for gpu_type, count in counts.items()
            for number in range(count)
        )
        sizes = Counter((gpu.node, gpu.gpu_type) for gpu in self.gpus)
        self.nodes = tuple(
            Node(name, _CPUS_PER_GPU * size, _MEMORY_GB_PER_GPU * size)
            for (name, _), size in sizes.items()
        )
        self._node_sizes: dict[str, list[int]] = {gpu_type: [] for gpu_type in counts}
        for (_, gpu_type), size in sizes.items():
            self._node_sizes[gpu_type].append(size)

    def nodes_needed(self, gpu_type: str, gpus: int) -> int | None:
        """The fewest nodes that hold this many GPUs in equal parts, or None if none do."""
        for nodes, smallest in enumerate(self._node_sizes[gpu_type], start=1):
            if gpus % nodes == 0 and gpus // nodes <= smallest:
                return nodes
        return None

    def true_speeds(self, workload: Workload, gpus: int) -> dict[str, float]:
        """The speed alone at the default limit, on each type where the job fits and runs."""
        return {
            gpu_type: speed
            for gpu_type in self.counts
            if (nodes := self.nodes_needed(gpu_type, gpus))
            if (speed := self.truth.of(Setting(workload, gpu_type, gpus, nodes > 1)).throughput)
        }


def memory_gb_of(gpu_type: str) -> float:
    spec = find_spec(gpu_type)
    return spec.memory_gb if spec else UNKNOWN_MEMORY_GB


def _gpu(
    gpu_type: str, number: int, gpus_per_node: int, truth: Truth, idle_power_w: float | None
) -> Gpu:
    if idle_power_w is None:
        spec = find_spec(gpu_type)
        idle_power_w = spec.idle_power_w if spec else UNKNOWN_IDLE_POWER_W
    node = f"{gpu_type}-{number // gpus_per_node}"
    return Gpu(
        id=f"{node}/{number % gpus_per_node}",
        node=node,
        gpu_type=gpu_type,
        memory_gb=memory_gb_of(gpu_type),
        idle_power_w=idle_power_w,
        default_limit_w=truth.default_limit_w(gpu_type),
        min_limit_w=truth.min_limit_w(gpu_type),
    )
