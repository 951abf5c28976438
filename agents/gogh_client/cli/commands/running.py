"""`gogh run`: a job that behaves like a local command, Ctrl-C and exit code included."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
import termios
from argparse import Namespace
from collections import Counter

from gogh_client.api import jobs
from gogh_client.api.errors import GoghError
from gogh_client.api.references import label
from gogh_client.api.transport import Document
from gogh_client.cli import figures, job_request, terminal
from gogh_client.cli.commands import submitting
from gogh_client.cli.commands.following import OUTAGE_RETRY_S, LogReader
from gogh_client.cli.commands.interruption import Interruption, Leaving
from gogh_client.cli.errors import exit_code
from gogh_client.cli.server import Server
from gogh_common import quantities


def run(options: Namespace) -> int:
    request = job_request.for_job(options)
    server = Server(sources=options.sources)
    interruption = Interruption(server)
    try:
        job = interruption.job = submitting.send(server, request, options.idempotency_key)
        if _has_input():
            terminal.note("Warning: the job does not get this standard input. Give it a file.")
        server.retry_s = OUTAGE_RETRY_S
        outcome = _follow_all(server, job, interruption, options.json)
    except Leaving:
        terminal.note(interruption.aftermath())
        return interruption.leave()
    except GoghError as error:
        if interruption.job is None:
            raise
        # Ctrl-C ends the rest of a pipeline too, and must still cancel the job.
        server.retry_s = 0
        with contextlib.suppress(GoghError, Leaving):
            interruption.act()
        terminal.note(f"{error} {interruption.aftermath()}")
        return interruption.leave() if interruption.cancelled else exit_code(error)
    if options.json:
        terminal.print_json(outcome)
    if outcome["state"] == "cancelled" and interruption.cancelled:
        return interruption.leave()
    return exit_code_of(outcome)


def exit_code_of(job: Document) -> int:
    """A job that was stopped may have exited with 0, and has not succeeded for that."""
    if job["state"] == "succeeded":
        return 0
    code = job["exit_code"] or 0
    return code if 0 < code < 256 else 1


def _follow_all(server: Server, job: Document, interruption: Interruption, quiet: bool) -> Document:
    """The job as it ended. An array's tasks are read in turn; the first failure stands for it."""
    write = functools.partial(
        terminal.write, descriptor=terminal.STDERR if quiet else terminal.STDOUT
    )

    def follow(task: Document) -> Document:
        reader = LogReader(server, task["id"], write)
        reader.follow(interruption.act, interruption.pause)
        ended = reader.job()
        for warning in ended["warnings"]:
            terminal.note(f"Warning: {warning}")
        terminal.note(_closing_line(ended))
        return ended

    if job["array_id"] is None:
        return follow(job)
    tasks = jobs.tasks_of(server, job["array_id"])
    ended: list[Document] = []
    while len(ended) < len(tasks):
        task = tasks[len(ended)]
        was_cancelled = interruption.cancelled
        never_ran = task["state"] == "cancelled" and not task["started_at"]
        ended.append(task if never_ran else follow(task))
        if interruption.cancelled and not was_cancelled:
            tasks = jobs.tasks_of(server, job["array_id"])
    counts = figures.task_states(Counter(task["state"] for task in ended))
    terminal.note(f"Array {job['array_id']}: {counts}.")
    states = ("cancelled", "failed") if interruption.cancelled else ("failed", "cancelled")
    return next((task for state in states for task in ended if task["state"] == state), ended[0])


def _has_input() -> bool:
    """Whether a file or a pipe holds bytes that a local command would have read."""
    with contextlib.suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _closing_line(job: Document) -> str:
    outcome = f"Job {label(job)} {job['state']}"
    reason = (
        "" if job["state"] == "succeeded" or job["reason"] == "Cancelled." else f" {job['reason']}"
    )
    if not job["started_at"]:
        return f"{outcome}.{reason}"
    took = quantities.duration(figures.elapsed_s(job))
    speed = figures.job_speed(job)
    energy = figures.energy(job["energy_j"], job["simulated"])
    limit = f" Time limit: {figures.time_limit(job)}." if figures.may_need_extension(job) else ""
    last = jobs.last_attempt(job)
    if not last["gpus"]:
        return f"{outcome} after {took} on {figures.place(last, job['simulated'])}.{reason}{limit}"
    where = f"a simulated {last['gpu_type']}" if job["simulated"] else last["gpu_type"]
    return f"{outcome} after {took} on {where}.{reason}{limit} Speed {speed}, energy {energy}."
