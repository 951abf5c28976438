"""`gogh run`: a job that behaves like a local command, Ctrl-C and exit code included."""

from __future__ import annotations

import functools
import signal
from argparse import Namespace

from gogh_client.cli import figures, submitting, terminal
from gogh_client.cli.errors import EXIT_INTERRUPTED, CommandError
from gogh_client.cli.following import OUTAGE_PATIENCE_S, LogReader
from gogh_client.cli.server import Document, Server


class _Cancellation:
    """The first Ctrl-C only asks, so that a submission on its way is cancelled too."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.wanted = False
        self.sent = False
        signal.signal(signal.SIGINT, self._on_interrupt)

    def send_if_wanted(self, job_id: int) -> None:
        if self.wanted and not self.sent:
            request = functools.partial(self._server.post, f"jobs/{job_id}/cancel/", {})
            self._server.persist(request, OUTAGE_PATIENCE_S)
            self.sent = True

    def aftermath(self, job_id: int) -> str:
        if self.sent:
            return f"Job {job_id} was cancelled, and is still stopping."
        return f"Job {job_id} was not cancelled: `gogh logs -f {job_id}`, `gogh cancel {job_id}`."

    def _on_interrupt(self, *frame: object) -> None:
        if self.wanted:
            raise KeyboardInterrupt
        self.wanted = True
        terminal.note("Cancelling the job. Press Ctrl-C again to leave without waiting.")


def run(options: Namespace) -> int:
    request = submitting.job_request(options)
    server = Server()
    cancellation = _Cancellation(server)
    job_id = submitting.send(server, request, options.idempotency_key)["id"]
    terminal.note(f"Job {job_id}: {server.page_url(job_id)}")

    descriptor = terminal.STDERR if options.json else terminal.STDOUT
    reader = LogReader(server, job_id, functools.partial(terminal.write, descriptor=descriptor))
    try:
        reader.follow(functools.partial(cancellation.send_if_wanted, job_id))
        job = reader.job()
    except KeyboardInterrupt:
        reader.note(cancellation.aftermath(job_id))
        return EXIT_INTERRUPTED
    except CommandError as error:
        reader.note(f"{error} {cancellation.aftermath(job_id)}")
        return error.exit_code

    reader.note(_closing_line(job))
    if options.json:
        terminal.print_json(job)
    if job["state"] == "cancelled" and cancellation.wanted:
        return EXIT_INTERRUPTED
    return exit_code_of(job)


def exit_code_of(job: Document) -> int:
    """A job that was stopped may have exited with 0, and has not succeeded for that."""
    if job["state"] == "succeeded":
        return 0
    code = job["exit_code"] or 0
    return code if 0 < code < 256 else 1


def _closing_line(job: Document) -> str:
    outcome = f"Job {job['id']} {job['state']}"
    reason = "" if job["state"] == "succeeded" else f" {job['reason']}"
    if not job["started_at"]:
        return f"{outcome}.{reason}"
    took = figures.duration(figures.elapsed_s(job))
    gpu_type = job["attempts"][-1]["gpu_type"]
    where = f"a simulated {gpu_type}" if job["simulated"] else gpu_type
    speed = figures.speed(job["measured_throughput"], job["unit"])
    energy = figures.energy(job["energy_j"], job["simulated"])
    return f"{outcome} after {took} on {where}.{reason} Speed {speed}, energy {energy}."
