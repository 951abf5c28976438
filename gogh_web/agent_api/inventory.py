"""Keeps a node's row and its GPUs' rows as the agent sees them. The caller saves them."""

from datetime import datetime

from gogh_common.protocol import GpuReport, Report
from gogh_web.accounts.audit.trail import GOGH_ITSELF, record
from gogh_web.cluster.models import LONGEST_REASON, Gpu, Node
from gogh_web.infra.report_bounds import plausible, storable
from gogh_web.infra.rows import Edits
from gogh_web.tasks import dispatch, registry
from scheduler.hardware import gpu_type_of

_COPIED_READINGS = (
    "index",
    "name",
    "foreign_processes",
    "foreign_memory_gb",
    "is_exclusive",
    "nvlink_peers",
    "socket",
    "memory_used_gb",
    "utilization_percent",
    "temperature_c",
    "sm_clock_mhz",
    "max_sm_clock_mhz",
    "memory_clock_mhz",
    "memory_activity_percent",
    "traffic_gb_s",
    "power_w",
    "power_limit_w",
    "default_power_limit_w",
    "min_power_limit_w",
)


def update_node(node: Node, report: Report, now: datetime) -> None:
    copied = ["state_id", "sequence", "agent_version", "hostname", "address", "cpus", "memory_gb"]
    enforcement, host = report.enforcement, report.host_energy
    device_problem = enforcement.devices_problem if report.gpus and not report.simulated else ""
    fields = {name: getattr(report, name) for name in copied} | {
        "storage_mb_s": plausible(report.storage_mb_s) or None,
        "cpu_control": enforcement.cpus.value,
        "memory_control": enforcement.memory.value,
        "storage_control": enforcement.storage.value,
        "enforcement_problem": storable(enforcement.problem, 500),
        "device_control": enforcement.devices.value,
        "device_problem": storable(device_problem, 500),
        "problem": storable(report.problem, 500),
        "host_energy_problem": storable(host.problem, 500) if host else "its agent has not said",
        "agent_account": storable(report.identity.account, 64),
        "switches_users": report.identity.switches,
        "container_runtime": storable(report.container_runtime, 100),
        "observes": report.observing,
        "last_seen_at": now,
        "figures_at": now,
        "lost_at": None,
    }
    was = _for_placing(node)
    for name, value in fields.items():
        setattr(node, name, value)
    if _for_placing(node) != was:
        dispatch.request(registry.ALLOCATE)


def _for_placing(node: Node) -> object:
    return node.whole, node.switches_users, node.observes, node.problem, node.container_runtime


def update_gpus(
    node: Node, gpus: list[Gpu], report: Report, edits: Edits
) -> list[tuple[Gpu, GpuReport]]:
    """Each reported GPU's row, with its new readings."""
    known = {gpu.uuid: gpu for gpu in gpus}
    for reading in report.gpus:
        if reading.uuid not in known:
            new = node.gpus.create(uuid=reading.uuid, index=reading.index, present=False)
            known[reading.uuid] = new
    edits.watch(known.values())
    updated = []
    for reading in report.gpus:
        gpu = known.pop(reading.uuid)
        was = (gpu.unavailable, gpu.takes_limits, gpu.foreign_memory_gb)
        for name in _COPIED_READINGS:
            setattr(gpu, name, getattr(reading, name))
        gpu.present = True
        gpu.throttled_by = " ".join(sorted({reason.value for reason in reading.throttle_reasons}))
        gpu.gpu_type = (reading.gpu_type.lower() or gpu_type_of(reading.name))[:64]
        gpu.foreign_names = storable(reading.foreign_names, 500)
        gpu.problem = storable(reading.problem, 500)
        _take_fault(gpu, reading)
        gpu.power_limit_problem = storable(reading.power_limit_problem, 500)
        gpu.memory_total_gb = reading.memory_total_gb or gpu.memory_total_gb
        gpu.energy_method = reading.energy_method.value
        if (gpu.unavailable, gpu.takes_limits, gpu.foreign_memory_gb) != was:
            dispatch.request(registry.ALLOCATE)
        updated.append((gpu, reading))
    for vanished in known.values():
        vanished.present = False
    return updated


def _take_fault(gpu: Gpu, reading: GpuReport) -> None:
    """Drain the GPU, once for each error, so that a resume holds."""
    if not reading.fault_id or reading.fault_id == gpu.fault_id:
        return
    gpu.fault_id = reading.fault_id
    fault = storable(reading.fault, LONGEST_REASON) or "a hardware error"
    drained = "; ".join(filter(None, [gpu.drained, fault]))[:LONGEST_REASON]
    if fault not in gpu.drained and drained != gpu.drained:
        gpu.drained = drained
        record(GOGH_ITSELF, "node.fault", str(gpu), fault)
