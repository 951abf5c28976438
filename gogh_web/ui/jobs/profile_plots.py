"""A job's profile as figures: its speed against cores, and against memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from gogh_web.catalog.job_profile import JobProfile, MeasuredSpeed
from gogh_web.jobs.models import Part
from gogh_web.ui.parts import plots
from gogh_web.ui.parts.palette import Palette
from gogh_web.ui.templatetags.quantities import gigabytes, number, watts
from scheduler.catalog import TRAFFIC_UNIT

HEIGHT = 280
HEADROOM = 1.12
MOST_TICKS = 12


def figures(profile: JobProfile, part: Part | None) -> dict[str, plots.Figure]:
    """Those of `cores` and `memory` that there is anything to show in."""
    if not (profile.by_cores or profile.by_memory):
        return {}
    gpus = len(part.claims.all()) if part else 1
    per_gpu = " per GPU" if gpus > 1 or any(point.gpus > 1 for point in profile.measured) else ""
    palette = Palette.load()
    drawn = {}
    if profile.by_cores:
        line = [(point.cpus, point.throughput) for point in profile.by_cores]
        dots = [(point.cpus, point) for point in profile.measured]
        marks = {"Its share": part.cpus / gpus if part else None, "Demand": profile.demand_cpus}
        ticks = {"dtick": 1} if line[-1][0] <= MOST_TICKS else {}
        axis = plots.axis(f"Cores{per_gpu}", rangemode="tozero", **ticks)
        drawn["cores"] = _figure(profile, line, dots, marks, axis, per_gpu, palette)
    if profile.by_memory:
        line = [(point.memory_gb, point.throughput) for point in profile.by_memory]
        fed = (point for point in profile.measured if point.cpus >= (profile.demand_cpus or 0))
        dots = [(point.memory_gb, point) for point in fed if point.memory_gb]
        share_gb = part.memory_gb / gpus if part else None
        marks = {"Its share": share_gb, "Demand": profile.demand_memory_gb}
        axis = plots.axis(f"Memory (GB{per_gpu})", rangemode="tozero")
        drawn["memory"] = _figure(profile, line, dots, marks, axis, per_gpu, palette)
    return drawn


def _figure(
    profile: JobProfile,
    line: Sequence[tuple[float, float]],
    dots: Iterable[tuple[float, MeasuredSpeed]],
    marks: dict[str, float | None],
    axis: dict[str, Any],
    per_gpu: str,
    palette: Palette,
) -> plots.Figure:
    top = HEADROOM * max(point.throughput for point in profile.measured)
    by_type = defaultdict(list)
    for x, point in dots:
        by_type[point.gpu_type].append((x, point))
    speed = f"Speed ({plots.label(profile.unit)}/s{per_gpu})"
    verb = "Read from counters" if profile.unit == TRAFFIC_UNIT else "Measured"
    return {
        "data": [
            _modelled(line),
            *(_mark(name, x, top) for name, x in marks.items() if x),
            *(_measured(name, own, verb, palette) for name, own in by_type.items()),
        ],
        "layout": {
            "height": HEIGHT,
            "xaxis": axis,
            "yaxis": plots.axis(speed, range=[0, top], fixedrange=True),
        },
    }


def _modelled(line: Sequence[tuple[float, float]]) -> plots.Trace:
    return {
        "type": "scatter",
        "mode": "lines",
        "name": "Modelled",
        "x": [x for x, _ in line],
        "y": [y for _, y in line],
        "hovertext": [f"{number(y)} at {number(x)}" for x, y in line],
        "hoverinfo": "text+name",
        "line": {"color": "var(--neutral)", "width": 2},
    }


def _mark(name: str, x: float, top: float) -> plots.Trace:
    """The two often coincide, so the share is a wide band under the demand's thin line."""
    thin = {"color": "var(--text)", "width": 1, "dash": "dash"}
    is_demand = name == "Demand"
    return {
        "type": "scatter",
        "mode": "lines",
        "name": f"{name}: {number(x)}",
        "x": [x, x],
        "y": [0, top],
        "hoverinfo": "skip",
        "opacity": 1 if is_demand else 0.3,
        "line": thin if is_demand else {"color": "var(--accent)", "width": 9},
    }


def _measured(
    gpu_type: str, dots: Sequence[tuple[float, MeasuredSpeed]], verb: str, palette: Palette
) -> plots.Trace:
    return {
        "type": "scatter",
        "mode": "markers",
        "name": f"{verb} on {plots.label(gpu_type)}",
        "x": [x for x, _ in dots],
        "y": [point.throughput for _, point in dots],
        "hovertext": [_setting(point) for _, point in dots],
        "hoverinfo": "text",
        "marker": {
            "color": palette.colour(gpu_type),
            "size": 9,
            "line": {"color": "var(--panel)", "width": 1},
        },
    }


def _setting(point: MeasuredSpeed) -> str:
    words = [f"speed {number(point.throughput)}", f"cores {number(point.cpus)}"]
    if point.memory_gb:
        words.append(gigabytes(point.memory_gb))
    if point.storage_mb_s:
        words.append(f"{number(point.storage_mb_s)} MB/s")
    if point.power_limit_w:
        words.append(f"limited to {watts(point.power_limit_w)}")
    if point.gpus > 1:
        words.append(f"for each of {point.gpus} GPUs")
    return ", ".join(words)
