"""`gogh submit`: sends a job's request exactly once."""

from __future__ import annotations

from argparse import Namespace

from gogh_client.api import jobs
from gogh_client.api.errors import RefusedError, UnreachableError
from gogh_client.api.transport import Document
from gogh_client.cli import job_request, terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.server import Server

SUBMIT_RETRY_S = 10.0

_CONFLICT = 409


def submit(options: Namespace) -> None:
    request = job_request.for_job(options)
    job = send(Server(sources=options.sources), request, options.idempotency_key)
    terminal.print_result(options.json, job, [str(job["id"])])


def send(server: Server, request: Document, key: str | None) -> Document:
    try:
        header = jobs.key_header(key)
    except ValueError:
        raise UsageError(
            "--idempotency-key: Must be 1 to 200 printable ASCII characters."
        ) from None
    try:
        return create(server, "jobs/", request, header)
    except RefusedError as error:
        if error.status != _CONFLICT:
            raise
        hint = "The directory, the environment and a script's text are part of a request."
        if "deadline" in request:
            hint += " So is its deadline, so give that as a date and time, not a duration."
        raise CommandError(f"--idempotency-key: {error} {hint}") from None
    except UnreachableError as error:
        if not error.maybe_delivered:
            raise
        raise CommandError(
            f"{error} The job may have been queued. To be sure of getting just one, repeat the "
            f"command with --idempotency-key {header['Idempotency-Key']}"
        ) from None


def create(server: Server, route: str, request: Document, header: dict[str, str]) -> Document:
    job = post_once(server, route, request, header)
    announce(server, job)
    return job


def announce(server: Server, job: Document) -> None:
    terminal.note(f"Job {job['id']}: {server.page_url(job['id'])}")
    for warning in job["warnings"]:
        terminal.note(f"Warning: {warning}")


def post_once(server: Server, route: str, request: Document, header: dict[str, str]) -> Document:
    """It fails at once if the server cannot be reached, and asks again if the answer was lost."""
    try:
        return server.post(route, request, header)
    except UnreachableError as error:
        if not error.maybe_delivered:
            raise
        return _ask_again(server, route, request, header)


def _ask_again(server: Server, route: str, request: Document, header: dict[str, str]) -> Document:
    server.retry_s = SUBMIT_RETRY_S
    try:
        return server.post(route, request, header)
    except UnreachableError as error:
        raise UnreachableError(str(error), maybe_delivered=True) from None
    finally:
        server.retry_s = 0
