"""`gogh show` and `gogh scale`."""

from __future__ import annotations

import shlex
from argparse import Namespace

from gogh_client.api import jobs
from gogh_client.api.transport import Document
from gogh_client.cli import figures, job_details, job_request, terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.server import Server


def show(options: Namespace) -> None:
    server = Server()
    job_id = jobs.id_of(server, options.job)
    job = jobs.with_values(server, job_id) if options.env else server.get(f"jobs/{job_id}/")
    if options.script:
        _print_script(server, job, options.json)
    elif options.json:
        terminal.print_json(job)
    elif options.env:
        _print_environment(job)
    else:
        # An older server knows nothing of profiles.
        profile = server.get(f"jobs/{job_id}/profile/") if "profile" in job else None
        usage = (
            server.get(f"jobs/{job_id}/usage/")
            if job.get("started_at") and "speed_source" in job
            else None
        )
        terminal.print_lines(job_details.describe(job, profile, usage, server.page_url(job_id)))


def scale(options: Namespace) -> None:
    change = job_request.given(options, job_request.SCALE_FIELDS)
    if not change:
        raise UsageError("Give --rate, --max-replicas or both.")
    server = Server()
    job = server.patch(f"jobs/{jobs.id_of(server, options.job)}/", change)
    if options.json:
        terminal.print_json(job)
    else:
        terminal.print_lines([f"Job {job['id']} now serves {job_details.service_terms(job)}."])


def _print_environment(job: Document) -> None:
    terminal.print_lines(
        name if value is None else f"{name}={shlex.quote(value)}"
        for name, value in sorted(job["environment"].items())
    )
    if not job["environment"]:
        terminal.note(f"Job {job['id']} was given no variables.")
    elif erased_at := job.get("environment_erased_at"):
        terminal.note(f"The values were erased on {figures.local_time(erased_at)}.")


def _print_script(server: Server, job: Document, as_json: bool) -> None:
    if not job.get("script_path"):
        raise CommandError(f"Job {job['id']} has no stored script.")
    script = server.get(f"jobs/{job['id']}/script/")
    if as_json:
        terminal.print_json(script)
    else:
        terminal.print_text(script["text"])
