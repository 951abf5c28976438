"""A job's state, what was asked, and each attempt, as a table."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from gogh_client.api import references
from gogh_client.api.transport import Document
from gogh_client.cli import figures, terminal
from gogh_client.cli.job_details import usage
from gogh_common import quantities
from gogh_common.directory_snapshots import size_text
from gogh_common.job_options import details

Rows = Iterator[tuple[str, str]]


def describe(
    job: Document, profile: Document | None, used: Document | None, page_url: str
) -> list[str]:
    rows = [*_status(job), *_request(job), *_results(job)]
    if profile and job["gpus"]:
        rows.append(("Profile", profile["summary"]))
    rows.append(("Page", page_url))
    by_number = {one["number"]: one for one in used["attempts"]} if used else {}
    for attempt in job["attempts"]:
        rows += [("", ""), *_attempt(attempt, job)]
        if attempt["number"] in by_number:
            rows += usage.rows(by_number[attempt["number"]])
    return terminal.table(rows)


def _status(job: Document) -> Rows:
    yield f"Job {job['id']}", job["name"]
    if job["array_id"] is not None:
        yield "Task", references.label(job)
    if job["array_states"]:
        yield "All tasks", figures.task_states(figures.task_counts(job))
    held = ", held by an admin" if job["held_by_admin"] else ", held"
    if figures.is_unreachable(job):
        yield (
            "State",
            f"running, but unreachable since {figures.local_time(job['unreachable_since'])}",
        )
    else:
        yield "State", job["state"] + (held if job["held"] and job["state"] == "queued" else "")
    yield "Reason", job["reason"]
    if start := figures.expected_start(job):
        yield "Starts", f"{start}, at about {figures.local_time(job['expected_start'])}"
    elif unknown := figures.unknown_start(job):
        yield "Starts", unknown
    for warning in job["warnings"]:
        yield "Warning", warning
    if job["exit_code"] is not None:
        yield "Exit code", str(job["exit_code"])
    for endpoint in job["endpoints"]:
        host = f"[{endpoint['host']}]" if ":" in endpoint["host"] else endpoint["host"]
        yield "Endpoint", f"{host}:{endpoint['port']} (replica {endpoint['replica']})"
    yield "Owner", f"{job['user']}, in project {job['project']}"
    for label in ("Submitted", "Started", "Ended"):
        if timestamp := job[f"{label.lower()}_at"]:
            yield label, figures.local_time(timestamp)


def _request(job: Document) -> Rows:
    yield "Command", shlex.join(job["command"])
    if job["script_path"]:
        yield "Script", f"stored: `gogh show --script {job['id']}`"
    yield "Directory", _directory(job)
    if job["environment"]:
        yield "Environment", _environment(job)
    yield "Workload", figures.workload(job)
    types = " or ".join(job["gpu_types"]) or "any type"
    spread = details.spread(job["min_nodes"], job["max_nodes"])
    yield "GPUs", (f"{figures.gpu_counts(job)} of {types}" if job["gpus"] else "none") + spread
    times = {name: job[name] and figures.local_time(job[name]) for name in ("deadline", "begin")}
    # A floor is in what its owner counts, which is never traffic.
    work_unit = None if job["unit"] == figures.TRAFFIC_UNIT else job["unit"]
    for option, text in details.rows({**job, **times, "work_unit": work_unit}):
        yield option.label, text


def _directory(job: Document) -> str:
    if not (snapshot := job["snapshot"]):
        return job["directory"] or "a new one on the node"
    source = f" of {job['source_directory']}" if job["source_directory"] else ""
    content = f"{figures.counted(snapshot['files'], 'file')}, {size_text(snapshot['size_bytes'])}"
    expiry = (
        snapshot["expired_at"] and f"; it expired on {figures.local_time(snapshot['expired_at'])}"
    )
    return f"a snapshot{source}: {content}{expiry or ''}"


def _environment(job: Document) -> str:
    count = figures.counted(len(job["environment"]), "variable")
    if erased_at := job["environment_erased_at"]:
        return f"{count}; the values were erased on {figures.local_time(erased_at)}"
    return f"{count}: `gogh show --env {job['id']}`"


def _results(job: Document) -> Rows:
    if not job["attempts"]:
        return
    if job["service"]:
        yield "Energy", figures.energy(job["energy_j"], job["simulated"])
        return
    if job["work_done"] is not None:
        total = f" of {quantities.number(job['total_work'])}" if job["total_work"] else ""
        yield "Work done", f"{quantities.number(job['work_done'])}{total} {job['unit']}"
    if job["gpus"]:
        yield "Speed", _speed(job)
        yield "Energy", figures.energy(job["energy_j"], job["simulated"])
    elif job["measured_throughput"] is not None:
        yield "Speed", f"{figures.job_speed(job)}, measured"


def _attempt(attempt: Document, job: Document) -> Rows:
    simulated = job["simulated"]
    replica = f", replica {attempt['replica']}" if job["service"] else ""
    yield f"Attempt {attempt['number']}", figures.place(attempt, simulated) + replica
    yield "  Placement", attempt["placement_reason"]
    limit_w = attempt["power_limit_w"]
    if attempt["gpus"]:
        limit = quantities.quantity(limit_w, "W") if limit_w else "the card's default"
        yield "  Power limit", limit
    for share in attempt["shares"]:
        yield "  Share", _share(share)
    if attempt["share_reason"]:
        yield "  Why", attempt["share_reason"]
    if attempt["started_at"]:
        since = figures.local_time(attempt["started_at"])
        yield "  Ran", f"{quantities.duration(figures.elapsed_s(attempt))}, from {since}"
    limit_s = attempt["time_limit_s"]
    if limit_s and limit_s != job["time_limit_s"] and not attempt["ended_at"]:
        yield "  Time limit", f"{quantities.duration(limit_s)} from its start"
    if attempt["stop_message"]:
        yield "  Stop", attempt["stop_message"]
    if attempt["end_reason"]:
        code = "" if attempt["exit_code"] is None else f", exit code {attempt['exit_code']}"
        yield "  End", attempt["end_reason"].replace("exit_code", "exited") + code
    for forecast in attempt["forecasts"]:
        yield from _forecast(forecast, attempt, simulated)
    if attempt["peak_gpu_memory_gb"] is not None:
        peak = quantities.quantity(attempt["peak_gpu_memory_gb"], "GB")
        if attempt["peak_may_be_preallocated"]:
            peak += ", which may be a preallocated share of the GPU and more than it needs"
        yield "  Peak memory", peak
    if attempt["gpus"]:
        yield "  Energy", figures.energy(attempt["energy_j"], simulated, job["energy_j"])


def _share(share: Document) -> str:
    amounts = [figures.counted(share["cpus"], "core"), quantities.size(share["memory_gb"])]
    if share["storage_mb_s"]:
        amounts.append(quantities.quantity(share["storage_mb_s"], "MB/s"))
    text = f"{', '.join(amounts)} of {share['node']}"
    if share["peak_memory_gb"] is not None:
        text += f"; it used at most {quantities.size(share['peak_memory_gb'])}, not counting cache"
    return text


def _forecast(forecast: Document, attempt: Document, simulated: bool) -> Rows:
    partner = forecast["partner_job"]
    setting = f"beside job {partner}" if partner else "alone"
    if forecast["power_limit_w"]:
        setting += f", limited to {quantities.quantity(forecast['power_limit_w'], 'W')}"
    if forecast["cpus"]:
        setting += f", with {figures.counted(forecast['cpus'], 'core')}"
    expected = quantities.speed(forecast["throughput"], forecast["unit"])
    bounds = " to ".join(quantities.number(forecast[end]) for end in ("low", "high"))
    expected += f" (80% interval {bounds})"
    watts = quantities.quantity(forecast["power_w"], "W")
    source = figures.SOURCES.get(forecast["source"], forecast["source"])
    made = "" if forecast.get("before_start", True) else "; made mid-run"
    yield "  Forecast", f"{setting}: {expected} at {watts}; source: {source}{made}"

    measured = quantities.speed(forecast["measured_throughput"], forecast["unit"])
    if forecast["measured_power_w"] is not None:
        measured += f" at {quantities.quantity(forecast['measured_power_w'], 'W')}"
    if forecast["measured_throughput"]:
        error = forecast["throughput"] / forecast["measured_throughput"] - 1
        measured += ", on a simulated GPU" if simulated else ""
        measured += f"; the forecast was off by {round(100 * error):+}%"
    is_counted = figures.TRAFFIC_UNIT in (forecast["unit"], attempt["unit"])
    if is_counted and forecast["unit"] != attempt["unit"]:
        return
    yield "  From counters" if is_counted else "  Measured", f"{setting}: {measured}"


def _speed(job: Document) -> str:
    if job["measured_throughput"] is None:
        return f"{quantities.UNKNOWN}: no steady progress has been read from its output or its GPUs"
    speed = quantities.speed(job["measured_throughput"], job["unit"])
    how = "read from counters" if job["unit"] == figures.TRAFFIC_UNIT else "measured"
    return f"{speed}, {how}{' on a simulated GPU' if job['simulated'] else ''}"
