"""The simulated cluster: its nodes and GPUs, and where on it a job could run at all."""

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scheduler.allocation.model.snapshot import Gpu, Node
from scheduler.catalog import Setting, Workload
from scheduler.errors import InputError
from scheduler.hardware import find_spec, usual_idle_power_w
from scheduler.hosts.shares import Share, proportional, total
from scheduler.simulation.servers import GPUS_PER_NODE, HostResources, Server, filled, gpu_counts
from scheduler.simulation.sleeping import HostPower
from scheduler.simulation.truth import Truth

# For a type that is not in the table of specifications.
UNKNOWN_MEMORY_GB = 16.0


class Fleet:
    """Of these servers, or of so many GPUs of each type in nodes that are `filled` with them."""

    def __init__(
        self,
        hardware: Mapping[str, int] | Sequence[Server],
        truth: Truth,
        gpus_per_node: int = GPUS_PER_NODE,
        idle_power_w: float | Mapping[str, float] | None = None,
        host: HostResources | None = None,
        host_power: HostPower | None = None,
    ) -> None:
        if isinstance(hardware, Mapping):
            hardware = filled(hardware, gpus_per_node, host)
        by_type: dict[str, list[Server]] = defaultdict(list)
        for server in hardware:
            by_type[server.gpu_type].append(server)
        for gpu_type in by_type:
            if gpu_type not in truth.gpu_types:
                raise InputError(
                    f"the truth has no rows for the GPU type {gpu_type!r}: "
                    f"it has {', '.join(truth.gpu_types) or 'none'}"
                )
        servers = {
            f"{gpu_type}-{number}": server
            for gpu_type, own in by_type.items()
            for number, server in enumerate(sorted(own, key=lambda server: -server.gpus))
        }
        self.counts = dict(gpu_counts(hardware))
        self.truth = truth
        if idle_power_w is None:
            idle_power_w = {gpu_type: usual_idle_power_w(gpu_type) for gpu_type in by_type}
        elif not isinstance(idle_power_w, Mapping):
            idle_power_w = dict.fromkeys(by_type, idle_power_w)
        gpus = tuple(
            _gpu(server.gpu_type, name, index, truth, idle_power_w[server.gpu_type])
            for name, server in servers.items()
            for index in range(server.gpus)
        )
        self.host_power = host_power or HostPower()
        savings_w = self.host_power.savings_w(gpus)
        self.gpus = tuple(
            replace(gpu, host_w=savings_w.get(gpu.node, 0.0) / servers[gpu.node].gpus)
            for gpu in gpus
        )
        self.host_count = len(servers)
        self.is_pooled = False
        self._set_nodes([server.host.node(name, server.gpus) for name, server in servers.items()])

    def _set_nodes(self, nodes: Sequence[Node]) -> None:
        self.nodes = tuple(nodes)
        self._node_sizes: dict[str, list[int]] = {gpu_type: [] for gpu_type in self.counts}
        self._hosts: dict[str, list[Share]] = {gpu_type: [] for gpu_type in self.counts}
        sizes = Counter((gpu.node, gpu.gpu_type) for gpu in self.gpus)
        for node, ((_, gpu_type), size) in zip(nodes, sizes.items(), strict=True):
            self._node_sizes[gpu_type].append(size)
            self._hosts[gpu_type].append(Share(node.cpus, node.memory_gb, node.storage_mb_s))

    def pooled(self) -> "Fleet":
        """The same GPUs, with each type's nodes made into one. No real cluster can do that."""
        pool = copy.copy(self)
        pool.is_pooled = True
        pool.gpus = tuple(replace(gpu, node=f"{gpu.gpu_type}-pool") for gpu in self.gpus)
        pool._set_nodes([Node(f"{name}-pool", *total(own)) for name, own in self._hosts.items()])
        return pool

    def nodes_needed(self, gpu_type: str, gpus: int) -> int | None:
        """The fewest nodes that hold this many GPUs in equal parts, or None if none do."""
        for nodes, smallest in enumerate(self._node_sizes[gpu_type], start=1):
            if gpus % nodes == 0 and gpus // nodes <= smallest:
                return nodes
        return None

    def true_speeds(self, workload: Workload, gpus: int) -> dict[str, float]:
        """The speed alone, on each type where the job fits and runs.

        That is at the default limit, and at the proportional share of a full node.
        """
        speeds = {}
        for gpu_type in self.counts:
            if nodes := self.nodes_needed(gpu_type, gpus):
                setting = Setting(workload, gpu_type, gpus, nodes > 1)
                host, size = self._hosts[gpu_type][0], self._node_sizes[gpu_type][0]
                shares = nodes * [proportional(host, gpus // nodes, size)]
                if speed := self.truth.of(setting).throughput:
                    speeds[gpu_type] = min(speed, self.truth.pipelines.input_rate(setting, shares))
        return speeds

    def why_nowhere(self, workload: Workload, gpus: int) -> str:
        if workload not in self.truth.workloads:
            return f"the truth has no rows for {workload}"
        if not any(self.nodes_needed(name, gpus) for name in self.counts):
            return f"no GPU type has {gpus} GPUs in equal parts on its nodes"
        return f"{workload} does not run on any GPU type that has {gpus} to give"


def memory_gb_of(gpu_type: str) -> float:
    spec = find_spec(gpu_type)
    return spec.memory_gb if spec else UNKNOWN_MEMORY_GB


def _gpu(gpu_type: str, node: str, index: int, truth: Truth, idle_power_w: float) -> Gpu:
    return Gpu(
        id=f"{node}/{index}",
        node=node,
        gpu_type=gpu_type,
        memory_gb=memory_gb_of(gpu_type),
        idle_power_w=idle_power_w,
        default_limit_w=truth.default_limit_w(gpu_type),
        min_limit_w=truth.min_limit_w(gpu_type),
    )
