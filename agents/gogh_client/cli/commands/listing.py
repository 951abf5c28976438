"""`gogh ls`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter

from gogh_client.api import jobs, references
from gogh_client.api.transport import Document
from gogh_client.cli import figures, terminal
from gogh_client.cli.server import Server
from gogh_common import quantities

TABLE_LIMIT = 50

_HEADINGS = ("ID", "NAME", "USER", "PROJECT", "STATE", "GPUS", "TIME", "SPEED", "ENERGY", "REASON")


def ls(options: Namespace) -> None:
    limit = limit_of(options)
    filters = {name: getattr(options, name) for name in ("state", "project", "user", "name")}
    folds = options.array is None and not options.json
    if options.array is None:
        fold = "true" if folds else None
        listed, count = Server().listing("jobs/", "id", limit, fold=fold, **filters)
    else:
        listed, count = jobs.tasks_of(Server(), options.array, limit, **filters)
    if options.json:
        terminal.print_json(listed)
    elif listed:
        _print_table(listed, folds, options.state)
        if 0 < limit < count:
            which = "newest" if options.array is None else "first"
            terminal.note(f"These are the {which} {len(listed)} of {count}. --limit 0 lists all.")
    elif any(filters.values()) or options.array is not None:
        terminal.note("No job matches.")
    else:
        terminal.note("No jobs yet. Submit one with `gogh submit -- python train.py`.")


def limit_of(options: Namespace) -> int:
    if options.limit is not None:
        return options.limit
    return 0 if options.json else TABLE_LIMIT


def _print_table(listed: list[Document], folds: bool, states: list[str] | None) -> None:
    arrays = {job["id"]: job for job in listed if folds and job["array_states"]}
    most_j = max(job["energy_j"] or 0.0 for job in listed)
    rows = [_array_row(job, states) if job["id"] in arrays else _row(job, most_j) for job in listed]
    terminal.print_lines(terminal.table([_HEADINGS, *rows]))
    if listed[0]["simulated"]:
        terminal.note("The GPUs are simulated, and so is their energy.")
    if arrays:
        newest = next(iter(arrays.values()))["array_id"]
        terminal.note(f"An array takes one row. `gogh ls --array {newest}` lists its tasks.")


def _row(job: Document, most_energy_j: float) -> list[str]:
    elapsed_s = figures.elapsed_s(job)
    # A service's figure would be that of one replica.
    throughput = None if job["service"] else job["measured_throughput"]
    energy_j = job["energy_j"]
    return [
        references.label(job),
        *_ownership(job),
        _state(job),
        _gpus(job),
        "-" if elapsed_s is None else quantities.duration(elapsed_s),
        "-" if throughput is None else figures.job_speed(job),
        "-" if energy_j is None else quantities.energy(energy_j, most_energy_j),
        _reason(job),
    ]


def _array_row(task: Document, asked: list[str] | None) -> list[str]:
    """Of the states that were asked for, it has the one that most needs attention."""
    counts = figures.task_counts(task)
    order = ("running", "queued", "held", "failed", "cancelled", "succeeded")
    if asked and "queued" in asked:
        asked = [*asked, "held"]
    present = [state for state in order if counts.get(state) and state in (asked or order)]
    state = present[0] if present else _state(task)
    summary = figures.task_states(counts)
    if task["state"] == "queued" and state == _state(task):
        summary += f". {_reason(task)}"
    return [
        f"{task['array_id']}_[{terminal.shortened(task['array'], 16)}]",
        *_ownership(task),
        state,
        f"{figures.gpu_counts(task)} each" if task["gpus"] else "0",
        *["-"] * 3,
        summary,
    ]


def _state(job: Document) -> str:
    if figures.is_unreachable(job):
        return "unreachable"
    return "held" if job["state"] == "queued" and job["held"] else job["state"]


def _ownership(job: Document) -> list[str]:
    return [terminal.shortened(job["name"], 28), job["user"], job["project"]]


def _reason(job: Document) -> str:
    if figures.is_unreachable(job):
        return figures.silence(job)
    if job["state"] == "running" and figures.may_need_extension(job):
        return f"Time limit: {figures.time_limit(job)}."
    if job["state"] not in ("queued", "failed") and job["end_reason"] != "dependency":
        return ""
    start = figures.expected_start(job)
    return (f"Starts {start}. " if start else "") + terminal.shortened(job["reason"], 60)


def _gpus(job: Document) -> str:
    """What it asks for while it waits, and else what it holds or last held."""
    if job["state"] == "queued" or not job["attempts"]:
        return figures.gpu_counts(job)
    live = [attempt for attempt in job["attempts"] if not attempt["ended_at"]]
    shown = live or [jobs.last_attempt(job)]
    held = Counter(one["gpu_type"] for one in shown for _ in one["gpus"])
    return ", ".join(f"{count} {gpu_type}" for gpu_type, count in held.items()) or "0"
