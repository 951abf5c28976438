"""The compact map: a square for each GPU, grouped by node.

Its markup is written here, since a template would take most of a second over 2,048 squares.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from django.utils.safestring import SafeString, mark_safe

from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.placements.status import GpuStatus, NodeStatus
from gogh_web.ui.templatetags.quantities import gigabytes, watts

COLOURINGS = {"use": "Type and use", "watts": "Watts", "memory": "Memory"}
SHADES = 5
LONGEST_NAME = 40
# The bands of watts end on multiples of this.
ROUND_W = 10


@dataclass(frozen=True)
class GpuMap:
    """`bands` names the shades from the lowest, and is empty when the colour is the type's."""

    squares: SafeString
    bands: list[str]
    gpu_types: list[str]


def gpu_map(nodes: Sequence[NodeStatus], colouring: str, palette: Palette) -> GpuMap:
    statuses = [status for node in nodes for status in node.gpus]
    gpu_types = sorted({status.gpu.gpu_type for status in statuses})
    band_w = _band_w(statuses)

    def square(status: GpuStatus) -> str:
        if colouring == "use":
            look = f'class="{status.use}" style="--colour:{palette.colour(status.gpu.gpu_type)}"'
        else:
            share = _power(status, band_w) if colouring == "watts" else _memory(status)
            look = f'class="{_shade(share)}"'
        label = escape(_description(status))
        return f'<i id="square-{status.gpu.pk}" role="option" {look} aria-label="{label}"></i>'

    groups = (_group(node, "".join(map(square, node.gpus))) for node in nodes if node.gpus)
    bands = {"watts": _bands(band_w, " W"), "memory": _bands(100 // SHADES, "%")}
    return GpuMap(mark_safe("".join(groups)), bands.get(colouring, []), gpu_types)


def _group(status: NodeStatus, squares: str) -> str:
    node = status.node
    name = escape(node.name)
    look = ' class="warning"' if node.unavailable else ""
    return (
        f'<div id="squares-{node.pk}" role="group" aria-label="{name}">'
        f'<b aria-hidden="true"{look}>{name}</b>{squares}</div>'
    )


def _description(status: GpuStatus) -> str:
    gpu = status.gpu
    lines = [f"{gpu.node.name}:{gpu.index} {gpu.gpu_type}"]
    for job in status.jobs:
        lines.append(job.name[:LONGEST_NAME] + (f" ({job.username})" if job.username else ""))
    if status.unavailable:
        lines.append(f"Unavailable: {status.unavailable}")
    elif status.is_observed:
        lines.append("In use" if status.is_busy else "Idle")
    elif not status.jobs:
        lines.append(f"Free, {gpu.node.status}" if gpu.node.power_state else "Free")
    readings = []
    if status.power_w is not None:
        limit = f" (limit {gpu.power_limit_w:.0f})" if gpu.power_limit_w else ""
        readings.append(watts(status.power_w) + limit)
    if status.memory_used_gb is not None:
        readings.append(f"{status.memory_used_gb:.1f} of {gigabytes(gpu.memory_total_gb)}")
    return "\n".join([*lines, ", ".join(readings) or "No readings"])


def _band_w(statuses: Sequence[GpuStatus]) -> int:
    """From the GPUs' rated power where it is known, so that the scale stays fixed."""
    ratings_w = (status.gpu.default_power_limit_w or status.power_w or 0 for status in statuses)
    return ROUND_W * max(1, round(max(ratings_w, default=0) / SHADES / ROUND_W))


def _power(status: GpuStatus, band_w: int) -> float | None:
    return None if status.power_w is None else status.power_w / (band_w * SHADES)


def _memory(status: GpuStatus) -> float | None:
    if status.memory_used_gb is None or not status.gpu.memory_total_gb:
        return None
    return status.memory_used_gb / status.gpu.memory_total_gb


def _shade(share: float | None) -> str:
    return "unknown" if share is None else f"shade-{min(SHADES - 1, int(share * SHADES))}"


def _bands(width: int, unit: str) -> list[str]:
    lower = [f"{shade * width}–{(shade + 1) * width}{unit}" for shade in range(SHADES - 1)]
    return [*lower, f"{(SHADES - 1) * width}{unit} or more"]
