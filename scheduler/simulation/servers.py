"""The shapes of a simulated cluster's nodes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scheduler.allocation.model.snapshot import Node

GPUS_PER_NODE = 8
CPUS_PER_GPU = 4
MEMORY_GB_PER_GPU = 64.0


@dataclass(frozen=True, slots=True)
class HostResources:
    """What every node has. Cores and memory that are not given follow its number of GPUs."""

    cpus: int | None = None
    memory_gb: float | None = None
    storage_mb_s: float = 0.0

    def node(self, name: str, gpus: int) -> Node:
        cpus = self.cpus or CPUS_PER_GPU * gpus
        return Node(name, cpus, self.memory_gb or MEMORY_GB_PER_GPU * gpus, self.storage_mb_s)


@dataclass(frozen=True, slots=True)
class Server:
    """A node with GPUs of one type."""

    gpu_type: str
    gpus: int
    host: HostResources = HostResources()


def filled(
    counts: Mapping[str, int], gpus_per_node: int = GPUS_PER_NODE, host: HostResources | None = None
) -> list[Server]:
    """Each type fills nodes of its own, and its last node takes what is left over."""
    return [
        Server(gpu_type, min(gpus_per_node, count - first), host or HostResources())
        for gpu_type, count in counts.items()
        for first in range(0, count, gpus_per_node)
    ]


def gpu_counts(servers: Iterable[Server]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for server in servers:
        counts[server.gpu_type] += server.gpus
    return counts
