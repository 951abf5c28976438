"""`gogh show` and `gogh scale`."""

from __future__ import annotations

import shlex
from argparse import Namespace

from gogh_client.api import jobs
from gogh_client.api.transport import Document
from gogh_client.cli import arguments, figures, job_details, job_request, terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.server import Server
from gogh_common import quantities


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
        profile = server.get(f"jobs/{job_id}/profile/")
        usage = server.get(f"jobs/{job_id}/usage/") if job["started_at"] else None
        terminal.print_lines(job_details.describe(job, profile, usage, server.page_url(job_id)))


def scale(options: Namespace) -> None:
    change = job_request.given(options, arguments.SCALE_OPTIONS)
    if not change:
        raise UsageError("Give --rate, --max-replicas or both.")
    server = Server()
    job = server.patch(f"jobs/{jobs.id_of(server, options.job)}/", change)
    rate, most = job["required_rate"], figures.counted(job["max_replicas"], "replica")
    demand = f"{quantities.number(rate)} a second" if rate else "no set rate"
    summary = f"Job {job['id']} now serves {demand}, from at most {most}."
    terminal.print_result(options.json, job, [summary])


def _print_environment(job: Document) -> None:
    terminal.print_lines(
        name if value is None else f"{name}={shlex.quote(value)}"
        for name, value in sorted(job["environment"].items())
    )
    if not job["environment"]:
        terminal.note(f"Job {job['id']} was given no variables.")
    elif erased_at := job["environment_erased_at"]:
        terminal.note(f"The values were erased on {figures.local_time(erased_at)}.")


def _print_script(server: Server, job: Document, as_json: bool) -> None:
    if not job["script_path"]:
        raise CommandError(f"Job {job['id']} has no stored script.")
    script = server.get(f"jobs/{job['id']}/script/")
    if as_json:
        terminal.print_json(script)
    else:
        terminal.print_text(script["text"])
