"""Draws what an attempt's GPUs did over time, as a line of bars for each reading."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gogh_client.api.jobs import moment
from gogh_client.api.transport import Document
from gogh_common.quantities import number

WIDTH = 32
_BARS = "▁▂▃▄▅▆▇█"

# A start and an end in seconds, and the reading between them.
Span = tuple[float, float, float]


def rows(usage: Document) -> Iterator[tuple[str, str]]:
    """Each line runs from the attempt's first reading to its last, and from 0 to its highest."""
    points = usage["points"]
    if not points:
        return
    times_s = [(_seconds(point["started_at"]), _seconds(point["ended_at"])) for point in points]
    counted = ", read from counters" if usage["speed_source"] == "counters" else ""
    for label, name, unit, note in (
        ("Utilisation", "utilization_percent", "%", ""),
        ("GPU memory", "gpu_memory_gb", " GB", ""),
        ("Speed", "throughput", f" {usage['unit']}/s", counted),
        ("SM clock", "sm_clock_mhz", " MHz", ""),
    ):
        known = ((times, point[name]) for times, point in zip(times_s, points))
        spans = [(*times, value) for times, value in known if value is not None]
        if (mean := _mean(spans, times_s[0][0], times_s[-1][1])) is not None:
            highest = max(value for _, _, value in spans)
            line = _bars(spans, times_s[0][0], times_s[-1][1], 100 if unit == "%" else highest)
            words = f"mean {number(mean)}{unit}, highest {number(highest)}{note}"
            yield f"  {label}", f"{line}  {words}"
    if reasons := sorted({reason for point in points for reason in point["throttle_reasons"]}):
        yield "  Throttled by", ", ".join(reasons).replace("_", " ")


def _bars(spans: Sequence[Span], start_s: float, end_s: float, top: float) -> str:
    step_s = (end_s - start_s) / WIDTH
    starts_s = (start_s + index * step_s for index in range(WIDTH))
    means = (_mean(spans, from_s, from_s + step_s, step_s / 2) for from_s in starts_s)
    return "".join("·" if mean is None else _bar(mean / (top or 1.0)) for mean in means)


def _bar(share: float) -> str:
    return _BARS[round(min(1.0, share) * (len(_BARS) - 1))]


def _mean(
    spans: Sequence[Span], start_s: float, end_s: float, least_s: float = 0.0
) -> float | None:
    """None unless readings cover more than `least_s` of the time."""
    weights = [max(0.0, min(end_s, until_s) - max(start_s, from_s)) for from_s, until_s, _ in spans]
    total = sum(weight * value for weight, (_, _, value) in zip(weights, spans))
    return total / sum(weights) if sum(weights) > least_s else None


def _seconds(timestamp: str) -> float:
    return moment(timestamp).timestamp()
