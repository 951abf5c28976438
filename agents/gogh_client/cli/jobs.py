"""`gogh ls`, `gogh show`, `gogh scale` and `gogh cancel`."""

from __future__ import annotations

from argparse import Namespace
from collections import Counter
from http import HTTPStatus

from gogh_client.cli import figures, job_details, submitting, terminal
from gogh_client.cli.errors import RefusalError, UsageError
from gogh_client.cli.server import Document, Server

TABLE_LIMIT = 50

_HEADINGS = ("ID", "NAME", "USER", "PROJECT", "STATE", "GPUS", "TIME", "SPEED", "ENERGY", "REASON")


def ls(options: Namespace) -> None:
    limit = options.limit
    if limit is None:
        limit = 0 if options.json else TABLE_LIMIT
    filters = {"state": options.state, "project": options.project, "user": options.user}
    jobs, count = Server().listing("jobs/", "id", limit, **filters)
    if options.json:
        terminal.print_json(jobs)
    elif jobs:
        terminal.print_lines(terminal.table([_HEADINGS, *map(_row, jobs)]))
        if jobs[0]["simulated"]:
            terminal.note("The GPUs are simulated, and so is their energy.")
        if 0 < limit < count:
            terminal.note(f"These are the newest {len(jobs)} of {count}. --limit 0 lists all.")
    elif any(filters.values()):
        terminal.note("No job matches.")
    else:
        terminal.note("No jobs yet. Submit one with `gogh submit -- python train.py`.")


def show(options: Namespace) -> None:
    server = Server()
    job = server.get(f"jobs/{options.id}/")
    if options.json:
        terminal.print_json(job)
    else:
        # An older server knows nothing of profiles.
        profile = server.get(f"jobs/{options.id}/profile/") if "profile" in job else None
        terminal.print_lines(job_details.describe(job, profile, server.page_url(job["id"])))


def scale(options: Namespace) -> None:
    change = submitting.given(options, submitting.SCALE_FIELDS)
    if not change:
        raise UsageError("Give --rate, --max-replicas or both.")
    job = Server().patch(f"jobs/{options.id}/", change)
    if options.json:
        terminal.print_json(job)
    else:
        terminal.print_lines([f"Job {job['id']} now serves {job_details.service_terms(job)}."])


def cancel(options: Namespace) -> int:
    """A job that cannot be cancelled does not spare the others."""
    server = Server()
    job_ids = list(dict.fromkeys(options.ids))
    jobs = []
    for job_id in job_ids:
        try:
            jobs.append(server.post(f"jobs/{job_id}/cancel/", {}))
        except RefusalError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise
            terminal.note(f"Cannot cancel {job_id}: {error}")
    if not options.json:
        terminal.print_lines(map(_cancel_line, jobs))
    elif len(options.ids) > 1:
        terminal.print_json(jobs)
    elif jobs:
        terminal.print_json(jobs[0])
    return 0 if len(jobs) == len(job_ids) else 1


def _cancel_line(job: Document) -> str:
    outcomes = {"cancelled": "is cancelled", "running": "is stopping"}
    return f"Job {job['id']} {outcomes.get(job['state'], 'had already ' + job['state'])}."


def _gpus(job: Document) -> str:
    """What it asks for while it waits, and else what it holds or last held."""
    if job["state"] == "queued" or not job["attempts"]:
        return figures.gpu_counts(job)
    live = [attempt for attempt in job["attempts"] if not attempt["ended_at"]]
    held = Counter(one["gpu_type"] for one in live or job["attempts"][-1:] for _ in one["gpus"])
    return ", ".join(f"{count} {gpu_type}" for gpu_type, count in held.items())


def _row(job: Document) -> list[str]:
    elapsed_s = figures.elapsed_s(job)
    # A service's figure would be that of one replica.
    throughput = None if job["service"] else job["measured_throughput"]
    energy_j = job["energy_j"]
    return [
        str(job["id"]),
        terminal.shortened(job["name"], 28),
        job["user"],
        job["project"],
        job["state"],
        _gpus(job),
        "-" if elapsed_s is None else figures.duration(elapsed_s),
        "-" if throughput is None else figures.speed(throughput, job["unit"]),
        "-" if energy_j is None else figures.energy(energy_j),
        terminal.shortened(job["reason"], 60) if job["state"] in ("queued", "failed") else "",
    ]
