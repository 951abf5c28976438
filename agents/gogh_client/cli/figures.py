"""Words the figures of the API's jobs, attempts and estimates for a terminal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any

from gogh_client.api.jobs import moment
from gogh_common import quantities
from gogh_common.job_options import details
from gogh_common.quantities import duration, number, speed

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


def job_speed(job: Mapping[str, Any]) -> str:
    """Its mean steady speed, with a note if that is no measurement of its own progress."""
    text = speed(job["measured_throughput"], job["unit"])
    is_counted = job["measured_throughput"] is not None and job["unit"] == TRAFFIC_UNIT
    return f"{text} (read from counters)" if is_counted else text


def energy(energy_j: float | None, simulated: bool = False, like_j: float | None = None) -> str:
    text = quantities.energy(energy_j, like_j)
    return f"{text} (simulated)" if simulated and energy_j is not None else text


def interval(span: Mapping[str, float] | None, write: Callable[[float], str] = number) -> str:
    if span is None:
        return quantities.UNKNOWN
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
    if not attempt["gpus"]:
        return f"{', '.join(share['node'] for share in attempt['shares'])} (no GPU)"
    cards = ", ".join(f"{gpu['node']}:{gpu['index']}" for gpu in attempt["gpus"])
    return f"{'simulated ' if simulated else ''}{attempt['gpu_type']} ({cards})"


def gpu_counts(job: Mapping[str, Any]) -> str:
    most = job["max_gpus"] or job["gpus"]
    return f"{job['gpus']}-{most}" if most > job["gpus"] else str(job["gpus"])


def expected_start(job: Mapping[str, Any]) -> str:
    """Empty where none is known."""
    if job["state"] != "queued" or not job["expected_start"]:
        return ""
    wait_s = (moment(job["expected_start"]) - datetime.now(timezone.utc)).total_seconds()
    return f"in {duration(round(wait_s))} (estimated)" if wait_s >= 1 else "soon (estimated)"


def unknown_start(job: Mapping[str, Any]) -> str:
    """Empty unless it waits, and no start is known."""
    if job["state"] != "queued" or job["expected_start"] or job["held"] or job["service"]:
        return ""
    return "unknown: it waits for more than GPUs, or a job ahead of it has no known end"


def time_limit(job: Mapping[str, Any]) -> str:
    return details.time_limit(job["time_limit_s"], job["time_given_back_s"])


def may_need_extension(job: Mapping[str, Any]) -> bool:
    """Most limits are extended a little. That is news only once half of the job's own has gone."""
    is_extended = time_limit(job) != duration(job["time_limit_s"])
    return is_extended and (elapsed_s(job) or 0.0) >= job["time_limit_s"] / 2


def is_unreachable(job: Mapping[str, Any]) -> bool:
    return job["state"] == "running" and bool(job["unreachable_since"])


def silence(job: Mapping[str, Any]) -> str:
    return f"Its node has been silent since {local_time(job['unreachable_since'])}."


def task_counts(task: Mapping[str, Any]) -> dict[str, int]:
    """Of its array, by state. The API counts held tasks among the queued."""
    counts, held = task["array_states"], task["array_held"] or 0
    return {"queued": 0, "held": held, **counts} | {"queued": counts.get("queued", 0) - held}


def task_states(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {state}" for state, count in counts.items() if count)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
