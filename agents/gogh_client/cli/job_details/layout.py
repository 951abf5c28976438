"""A job's state, what was asked, and each attempt, as a table."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from gogh_client.api import references
from gogh_client.api.transport import Document
from gogh_client.cli import figures, terminal
from gogh_client.cli.job_details import usage

Rows = Iterator[tuple[str, str]]

_REQUEUE = {
    True: "yes: it may run again while its node is silent",
    False: "no: it does not run again after its node is lost",
}


def describe(
    job: Document, profile: Document | None, used: Document | None, page_url: str
) -> list[str]:
    rows = [*_status(job), *_request(job), *_handling(job), *_results(job)]
    if profile:
        rows.append(("Profile", profile["summary"]))
    rows.append(("Page", page_url))
    by_number = {one["number"]: one for one in used["attempts"]} if used else {}
    for attempt in job["attempts"]:
        rows += [("", ""), *_attempt(attempt, job)]
        if attempt["number"] in by_number:
            rows += usage.rows(by_number[attempt["number"]])
    return terminal.table(rows)


def service_terms(job: Document) -> str:
    rate = job["required_rate"]
    demand = f"{figures.number(rate)} a second" if rate else "no set rate"
    most = job["max_replicas"]
    return f"{demand}, from at most {most} replica{'' if most == 1 else 's'}"


def _status(job: Document) -> Rows:
    yield f"Job {job['id']}", job["name"]
    if job.get("array_id") is not None:
        yield "Task", f"{references.label(job)}, of the array {job['array']}"
    if job.get("array_states"):
        yield "All tasks", figures.task_states(figures.task_counts(job))
    held = ", held by an admin" if job.get("held_by_admin") else ", held"
    if figures.is_unreachable(job):
        yield (
            "State",
            f"running, but unreachable since {figures.local_time(job['unreachable_since'])}",
        )
    else:
        yield "State", job["state"] + (held if job.get("held") and job["state"] == "queued" else "")
    yield "Reason", job["reason"]
    if start := figures.expected_start(job):
        yield "Starts", f"{start}, at about {figures.local_time(job['expected_start'])}"
    for warning in job.get("warnings", []):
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
    if job.get("script_path"):
        kind = "a batch script, stored" if job.get("slurm") else "stored"
        yield "Script", f"{kind}: `gogh show --script {job['id']}`"
    yield "Directory", job["directory"] or "a new one on the node"
    if job["environment"]:
        yield "Environment", _environment(job)
    yield "Workload", figures.workload(job)
    types = " or ".join(job["gpu_types"]) or "any type"
    yield "GPUs", f"{figures.gpu_counts(job)} of {types}{_spread(job)}"
    if job["service"]:
        yield "Service", service_terms(job)
        check = job.get("health_path")
        yield "Ready", f"once {check} answers with success" if check else "once it listens"
        yield "Drain", f"up to {figures.duration(job.get('drain_s'))} before TERM"
    if job["checkpointable"]:
        grace = figures.duration(job["checkpoint_grace_s"])
        warning = f"warned by {job['checkpoint_signal']}, with {grace} to save"
        yield "Checkpoints", f"{job['checkpoint_directory']}; {warning}"
    if job["gpu_memory_gb"]:
        yield "GPU memory", figures.quantity(job["gpu_memory_gb"], "GB")
    if job.get("cpus"):
        yield "Cores", f"{job['cpus']} on each node, fixed"
    if job.get("memory_gb"):
        yield "Memory", f"{figures.size(job['memory_gb'])} on each node, fixed"
    if job.get("dataset_gb"):
        yield "Data set", figures.size(job["dataset_gb"])
    if job.get("profile") is False:
        yield "Profiling", "off"
    if job["min_throughput"]:
        yield "Floor", figures.speed(job["min_throughput"], _work_unit(job))
    if job["min_speed_share"]:
        yield "Floor", f"{figures.number(100 * job['min_speed_share'])}% of its best speed"
    if job["deadline"]:
        yield "Deadline", figures.local_time(job["deadline"])
    if job["time_limit_s"]:
        yield "Time limit", figures.time_limit(job)
    if job["may_share"] is not None:
        yield "May share", "yes" if job["may_share"] else "no"
    if job["progress_pattern"]:
        yield "Pattern", job["progress_pattern"]


def _environment(job: Document) -> str:
    count = figures.counted(len(job["environment"]), "variable")
    if erased_at := job.get("environment_erased_at"):
        return f"{count}; the values were erased on {figures.local_time(erased_at)}"
    return f"{count}: `gogh show --env {job['id']}`"


def _work_unit(job: Document) -> str | None:
    """What its owner counts in, which is never traffic."""
    return None if job["unit"] == figures.TRAFFIC_UNIT else job["unit"]


def _spread(job: Document) -> str:
    fewest, most = job.get("min_nodes") or 1, job["max_nodes"]
    if most == 1:
        return ""
    if fewest == most:
        return f", on {most} nodes"
    return f", on up to {most} nodes" if fewest == 1 else f", on {fewest} to {most} nodes"


def _handling(job: Document) -> Rows:
    """An older server has none of these fields."""
    for label in ("Priority", "Dependency", "Output", "Error"):
        if value := job.get(label.lower()):
            yield label, str(value)
    if job.get("retries"):
        yield "Retries", f"{job['retries_used']} of {job['retries']} used"
    if job.get("requeue") is not None:
        yield "Requeue", _REQUEUE[job["requeue"]]
    if job.get("warning_signal"):
        before = figures.duration(job["warning_s"])
        yield "Signal", f"{job['warning_signal']} to {job['warning_to']}, {before} before the limit"
    if job.get("mail_on"):
        yield "Mail on", ", ".join(job["mail_on"])


def _results(job: Document) -> Rows:
    if not job["attempts"]:
        return
    if job["service"]:
        yield "Energy", figures.energy(job["energy_j"], job["simulated"])
        return
    if job["work_done"] is not None:
        total = f" of {figures.number(job['total_work'])}" if job["total_work"] else ""
        yield "Work done", f"{figures.number(job['work_done'])}{total} {job['unit']}"
    yield "Speed", _speed(job)
    yield "Energy", figures.energy(job["energy_j"], job["simulated"])


def _attempt(attempt: Document, job: Document) -> Rows:
    simulated = job["simulated"]
    replica = f", replica {attempt['replica']}" if job["service"] else ""
    yield f"Attempt {attempt['number']}", figures.place(attempt, simulated) + replica
    yield "  Placement", attempt["placement_reason"]
    limit_w = attempt["power_limit_w"]
    yield "  Power limit", figures.quantity(limit_w, "W") if limit_w else "the card's default"
    for share in attempt.get("shares", []):
        yield "  Share", _share(share)
    if attempt.get("share_reason"):
        yield "  Why", attempt["share_reason"]
    if attempt["started_at"]:
        since = figures.local_time(attempt["started_at"])
        yield "  Ran", f"{figures.duration(figures.elapsed_s(attempt))}, from {since}"
    limit_s = attempt.get("time_limit_s")
    if limit_s and limit_s != job["time_limit_s"] and not attempt["ended_at"]:
        yield "  Time limit", f"{figures.duration(limit_s)} from its start"
    if attempt["stop_message"]:
        yield "  Stop", attempt["stop_message"]
    if attempt["end_reason"]:
        code = "" if attempt["exit_code"] is None else f", exit code {attempt['exit_code']}"
        yield "  End", attempt["end_reason"].replace("exit_code", "exited") + code
    for forecast in attempt["forecasts"]:
        yield from _forecast(forecast, attempt, simulated)
    if attempt["peak_gpu_memory_gb"] is not None:
        yield "  Peak memory", figures.quantity(attempt["peak_gpu_memory_gb"], "GB")
    yield "  Energy", figures.energy(attempt["energy_j"], simulated)


def _share(share: Document) -> str:
    amounts = [figures.cores(share["cpus"]), figures.size(share["memory_gb"])]
    if share["storage_mb_s"]:
        amounts.append(figures.quantity(share["storage_mb_s"], "MB/s"))
    text = f"{', '.join(amounts)} of {share['node']}"
    if share["peak_memory_gb"] is not None:
        text += f"; it held at most {figures.size(share['peak_memory_gb'])}, cache aside"
    return text


def _forecast(forecast: Document, attempt: Document, simulated: bool) -> Rows:
    partner = forecast["partner_job"]
    setting = f"beside job {partner}" if partner else "alone"
    if forecast["power_limit_w"]:
        setting += f", limited to {figures.quantity(forecast['power_limit_w'], 'W')}"
    if forecast.get("cpus"):
        setting += f", with {figures.cores(forecast['cpus'])}"
    expected = figures.speed(forecast["throughput"], forecast["unit"])
    bounds = f"80% interval {figures.number(forecast['low'])} to {figures.number(forecast['high'])}"
    watts = figures.quantity(forecast["power_w"], "W")
    source = figures.SOURCES.get(forecast["source"], forecast["source"])
    yield "  Forecast", f"{setting}: {expected} ({bounds}) at {watts}; source: {source}"

    measured = figures.speed(forecast["measured_throughput"], forecast["unit"])
    if forecast["measured_power_w"] is not None:
        measured += f" at {figures.quantity(forecast['measured_power_w'], 'W')}"
    if forecast["measured_throughput"]:
        error = forecast["throughput"] / forecast["measured_throughput"] - 1
        measured += ", on a simulated GPU" if simulated else ""
        measured += f"; the forecast was off by {error:+.0%}"
    is_counted = figures.TRAFFIC_UNIT in (forecast["unit"], attempt["unit"])
    if is_counted and forecast["unit"] != attempt["unit"]:
        return
    yield "  From counters" if is_counted else "  Measured", f"{setting}: {measured}"


def _speed(job: Document) -> str:
    if job["measured_throughput"] is None:
        return f"{figures.UNKNOWN}: no steady progress has been read from its output or its GPUs"
    speed = figures.speed(job["measured_throughput"], job["unit"])
    how = "read from counters" if job["unit"] == figures.TRAFFIC_UNIT else "measured"
    return f"{speed}, {how}{' on a simulated GPU' if job['simulated'] else ''}"
