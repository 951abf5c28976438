"""Writes quantities for people. A figure that is missing reads as unknown, never as 0."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any

from gogh_client.api.jobs import moment

UNKNOWN = "unknown"
JOULES_PER_WH = 3600
# A speed in this unit is read from the GPUs' counters.
TRAFFIC_UNIT = "GB moved"
SOURCES = {
    "measured": "measured",
    "imported": "imported",
    "counters": "read from counters",
    "p2": "estimated (P2)",
    "p1": "estimated (P1)",
    "prior": "estimated (prior)",
}


def number(value: float) -> str:
    """Three significant digits, or all of the whole ones."""
    if value == 0 or not 1e-6 <= abs(value) < 1e15:
        return f"{value:.3g}"
    decimals = max(0, 2 - math.floor(math.log10(abs(value))))
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def quantity(value: float | None, unit: str) -> str:
    return UNKNOWN if value is None else f"{number(value)} {unit}"


def size(size_gb: float | None) -> str:
    if size_gb is not None and size_gb < 1:
        return quantity(size_gb * 1024, "MB")
    return quantity(size_gb, "GB")


def cores(count: int) -> str:
    return counted(count, "core")


def speed(throughput: float | None, unit: str | None) -> str:
    return quantity(throughput, f"{unit or 'steps'}/s")


def job_speed(job: Mapping[str, Any]) -> str:
    """Its mean steady speed, with a note if that is no measurement of its own progress."""
    text = speed(job["measured_throughput"], job["unit"])
    is_counted = job["measured_throughput"] is not None and job["unit"] == TRAFFIC_UNIT
    return f"{text} (read from counters)" if is_counted else text


def energy(energy_j: float | None, simulated: bool = False) -> str:
    if energy_j is None:
        return UNKNOWN
    energy_wh = energy_j / JOULES_PER_WH
    text = quantity(energy_wh, "Wh") if energy_wh < 1000 else quantity(energy_wh / 1000, "kWh")
    return f"{text} (simulated)" if simulated else text


def duration(duration_s: float | None) -> str:
    if duration_s is None:
        return UNKNOWN
    if duration_s < 59.95:
        return f"{duration_s:.1f}".removesuffix(".0") + "s"
    minutes, seconds = divmod(round(duration_s), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def interval(span: Mapping[str, float] | None, write: Callable[[float], str] = number) -> str:
    if span is None:
        return UNKNOWN
    return f"{write(span['expected'])} ({write(span['low'])} to {write(span['high'])})"


def local_time(timestamp: str) -> str:
    return moment(timestamp).astimezone().strftime("%Y-%m-%d %H:%M:%S")


def elapsed_s(record: Mapping[str, Any]) -> float | None:
    """From the start of a job or an attempt to its end, or to now."""
    if not record["started_at"]:
        return None
    end = moment(record["ended_at"]) if record["ended_at"] else datetime.now(timezone.utc)
    return max(0.0, (end - moment(record["started_at"])).total_seconds())


def workload(record: Mapping[str, Any]) -> str:
    name, batch_size = f"{record['model']} {record['variant']}".rstrip(), record["batch_size"]
    return f"{name}, batch size {batch_size}" if batch_size else name


def place(attempt: Mapping[str, Any], simulated: bool) -> str:
    cards = ", ".join(f"{gpu['node']}:{gpu['index']}" for gpu in attempt["gpus"])
    return f"{'simulated ' if simulated else ''}{attempt['gpu_type']} ({cards})"


def gpu_counts(job: Mapping[str, Any]) -> str:
    most = job["max_gpus"] or job["gpus"]
    return f"{job['gpus']}-{most}" if most > job["gpus"] else str(job["gpus"])


def expected_start(job: Mapping[str, Any]) -> str:
    """Empty where none is known."""
    if job["state"] != "queued" or not job.get("expected_start"):
        return ""
    wait_s = (moment(job["expected_start"]) - datetime.now(timezone.utc)).total_seconds()
    return f"in {duration(round(wait_s))} (estimated)" if wait_s >= 1 else "soon (estimated)"


def time_limit(job: Mapping[str, Any]) -> str:
    asked = duration(job["time_limit_s"])
    if not is_extended(job):
        return asked
    return f"{asked}, extended to {extended_limit(job)} because GOGH slowed it"


def extended_limit(job: Mapping[str, Any]) -> str:
    return duration(job["time_limit_s"] + job.get("time_given_back_s", 0))


def is_extended(job: Mapping[str, Any]) -> bool:
    return bool(job["time_limit_s"]) and extended_limit(job) != duration(job["time_limit_s"])


def is_unreachable(job: Mapping[str, Any]) -> bool:
    return job["state"] == "running" and bool(job.get("unreachable_since"))


def silence(job: Mapping[str, Any]) -> str:
    return f"Its node has been silent since {local_time(job['unreachable_since'])}."


def task_counts(task: Mapping[str, Any]) -> dict[str, int]:
    """Of its array, by state. The API counts held tasks among the queued."""
    counts, held = task["array_states"], task.get("array_held") or 0
    return {"queued": 0, "held": held, **counts} | {"queued": counts.get("queued", 0) - held}


def task_states(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
