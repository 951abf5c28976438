"""`gogh submit`: turns the job options into the API's request, and sends it exactly once."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from http import HTTPStatus
from pathlib import Path

from gogh_client.cli import environment, logins, scripts, terminal
from gogh_client.cli.errors import CommandError, OutageError, RefusalError, UsageError
from gogh_client.cli.server import Document, Server

SUBMIT_PATIENCE_S = 10.0

SCALE_FIELDS = ("required_rate", "max_replicas")
_WORK_FIELDS = (
    *("project", "model", "batch_size", "max_nodes", "gpu_types", "total_work"),
    *("cpus", "memory_gb"),
)
_JOB_FIELDS = (
    *("name", "time_limit_s", "gpu_memory_gb", "may_share", "stop_grace_s", "progress_pattern"),
    *("deadline", "checkpointable", "checkpoint_signal", "checkpoint_grace_s", "service"),
    *("dataset_gb", "profile"),
    *SCALE_FIELDS,
)


def submit(options: Namespace) -> None:
    request = job_request(options)
    server = Server()
    job = send(server, request, options.idempotency_key)
    terminal.note(f"Job {job['id']}: {server.page_url(job['id'])}")
    if options.json:
        terminal.print_json(job)
    else:
        terminal.print_lines([str(job["id"])])


def work_request(options: Namespace) -> Document:
    """The fields that decide how fast a job runs, which are all that an estimate takes."""
    request = given(options, _WORK_FIELDS)
    if options.gpus:
        request["gpus"] = options.gpus[0]
    words = options.words
    if words[:1] == ["--"]:
        words = words[1:]
    elif words and (script := scripts.find(words[0], _directory(options))):
        words = [*scripts.command_for(script), *words[1:]]
    if words:
        request["command"] = words
    return request


def job_request(options: Namespace) -> Document:
    request = work_request(options)
    if "command" not in request:
        raise UsageError(f"Give a command, as in `{options.parser.prog} -- python train.py`.")
    if options.gpus and options.gpus[1] is not None:
        request["max_gpus"] = options.gpus[1]
    if options.checkpoint_directory is not None:
        path = _directory(options) / logins.expanded(options.checkpoint_directory)
        request["checkpoint_directory"] = str(path)
    variables = {} if options.clean_env else environment.inherited(os.environ)
    return {
        **request,
        **given(options, _JOB_FIELDS),
        **(options.min_speed or {}),
        "directory": str(_directory(options)),
        "environment": {**variables, **dict(options.env or [])},
    }


def send(server: Server, request: Document, key: str | None) -> Document:
    """The idempotency key makes it safe to try again when the answer was lost."""
    if key is not None and not re.fullmatch(r"[!-~]([ -~]{0,198}[!-~])?", key):
        raise UsageError("--idempotency-key: Must be 1 to 200 printable ASCII characters.")
    headers = {"Idempotency-Key": key or os.urandom(16).hex()}

    def post() -> Document:
        return server.post("jobs/", request, headers)

    try:
        return post()
    except RefusalError as error:
        if error.status == HTTPStatus.CONFLICT:
            hint = "The directory and the environment are part of a request."
            if "deadline" in request:
                hint += " So is the moment of its deadline, so give that as a time."
            raise CommandError(f"--idempotency-key: {error} {hint}") from None
        raise
    except OutageError as error:
        if not error.maybe_delivered:
            raise
    try:
        return server.persist(post, SUBMIT_PATIENCE_S, quietly=True)
    except OutageError as error:
        raise CommandError(
            f"{error} The job may have been queued. To be sure of getting just one, repeat the "
            f"command with --idempotency-key {headers['Idempotency-Key']}"
        ) from None


def given(options: Namespace, fields: tuple[str, ...]) -> Document:
    chosen = {field: getattr(options, field) for field in fields}
    return {field: value for field, value in chosen.items() if value is not None}


def _directory(options: Namespace) -> Path:
    """It is not checked here: it may exist on the nodes alone."""
    try:
        return logins.expanded(options.directory or ".").absolute()
    except OSError:
        raise CommandError("The current directory is gone. Name one with --directory.") from None
