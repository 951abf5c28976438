"""Figures and places, as a plan's reasons write them."""

from collections.abc import Sequence

from scheduler.allocation.common.hardware import Shape
from scheduler.hosts.shares import Share


def speed(throughput: float, unit: str) -> str:
    return f"{throughput:,.0f} {unit}/s" if throughput >= 100 else f"{throughput:.3g} {unit}/s"


def place(shape: Shape) -> str:
    name = shape.gpu_type if shape.gpus == 1 else f"{shape.gpus} × {shape.gpu_type}"
    return name if shape.nodes == 1 else f"{name} over {shape.nodes} nodes"


def limit(limit_w: float | None) -> str:
    return "the default power limit" if limit_w is None else f"a power limit of {limit_w:.0f} W"


def host_share(share: Share) -> str:
    cores = "1 core" if share.cpus == 1 else f"{share.cpus} cores"
    memory = f"{share.memory_gb:,.0f}" if share.memory_gb >= 100 else f"{share.memory_gb:.3g}"
    if not share.storage_mb_s:
        return f"{cores} and {memory} GB of memory"
    return f"{cores}, {memory} GB of memory and {share.storage_mb_s:,.0f} MB/s of storage"


def waking(nodes: Sequence[str]) -> str:
    if len(nodes) == 1:
        return f"Its node, {nodes[0]}, is waking from sleep."
    return f"Its nodes {', '.join(nodes[:-1])} and {nodes[-1]} are waking from sleep."
