"""Keeps a node's row and its GPUs' rows as the agent sees them."""

from datetime import datetime

from gogh_agent.protocol import GpuReport, Report
from gogh_web.cluster.models import Gpu, Node
from gogh_web.duties import dispatch, roster
from gogh_web.exchange.bounds import storable
from scheduler.hardware import gpu_type_of

_COPIED_READINGS = (
    "index",
    "name",
    "foreign_processes",
    "memory_used_gb",
    "utilization_percent",
    "temperature_c",
    "power_w",
    "power_limit_w",
    "default_power_limit_w",
    "min_power_limit_w",
)


def update_node(node: Node, report: Report, now: datetime) -> None:
    copied = ["state_id", "sequence", "agent_version", "hostname", "address", "cpus", "memory_gb"]
    for name in copied:
        setattr(node, name, getattr(report, name))
    node.last_seen_at = now
    node.save(update_fields=[*copied, "last_seen_at"])


def update_gpus(node: Node, report: Report) -> list[tuple[Gpu, GpuReport]]:
    """Each reported GPU's row, with its new readings; the caller saves them."""
    known = {gpu.uuid: gpu for gpu in node.gpus.all()}
    updated = []
    for reading in report.gpus:
        gpu = known.pop(reading.uuid, None) or Gpu(node=node, uuid=reading.uuid, present=False)
        was = (gpu.unavailable, gpu.takes_limits)
        for name in _COPIED_READINGS:
            setattr(gpu, name, getattr(reading, name))
        gpu.present = True
        gpu.gpu_type = (reading.gpu_type.lower() or gpu_type_of(reading.name))[:64]
        gpu.problem = storable(reading.problem, 500)
        gpu.power_limit_problem = storable(reading.power_limit_problem, 500)
        gpu.memory_total_gb = reading.memory_total_gb or gpu.memory_total_gb
        gpu.energy_method = reading.energy_method.value
        if (gpu.unavailable, gpu.takes_limits) != was:
            dispatch.request(roster.ALLOCATE)
        updated.append((gpu, reading))
    if vanished := [gpu.pk for gpu in known.values() if gpu.present]:
        node.gpus.filter(pk__in=vanished).update(present=False)
    return updated
