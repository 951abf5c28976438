"""Turns the job options into the API's request. It holds only what was asked for, so that an older
server takes all that it knows."""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path

from gogh_client.api import logins
from gogh_client.api.transport import Document
from gogh_client.cli import batch, environment, scripts, terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_common import config_files

SCALE_FIELDS = ("required_rate", "max_replicas")
_WORK_FIELDS = (
    *("project", "model", "batch_size", "max_nodes", "gpu_types", "total_work"),
    *("cpus", "memory_gb"),
)
_JOB_FIELDS = (
    *("name", "time_limit_s", "gpu_memory_gb", "may_share", "stop_grace_s", "progress_pattern"),
    *("deadline", "checkpointable", "checkpoint_signal", "checkpoint_grace_s", "service"),
    *("dataset_gb", "profile", "array", "dependency", "priority", "held", "retries"),
    *("warning_signal", "warning_s", "warning_to", "output", "error", "mail_on"),
    *("requeue", "health_path", "drain_s"),
    *SCALE_FIELDS,
)


def for_job(options: Namespace) -> Document:
    request = _request(options)
    if "command" not in request:
        raise UsageError(f"Give a command, as in `{options.parser.prog} -- python train.py`.")
    names = {request.get("output"), request.get("error")} if request.get("array") else ()
    for name in sorted(filter(None, names)):
        if not name.startswith("/dev/") and not re.search(r"%\d*[ajJ]", name):
            terminal.note(
                f"Warning: the array's tasks share one file, {name}, and each adds to it. "
                "Put %a in its name for a file each."
            )
    return request


def for_estimate(options: Namespace) -> Document:
    """The fields that decide how fast a job runs, which are all that an estimate takes."""
    request = _request(options)
    if "script" in request:
        request.setdefault("config_files", {})[request["script_path"]] = request["script"]
    wanted = ("command", "directory", "config_files", "gpus", *_WORK_FIELDS)
    return {field: value for field, value in request.items() if field in wanted}


def given(options: Namespace, fields: tuple[str, ...]) -> Document:
    chosen = {field: getattr(options, field) for field in fields}
    return {field: value for field, value in chosen.items() if value is not None}


def _request(options: Namespace) -> Document:
    """It adds to `options.sources` the fields that sbatch's options have decided."""
    command, script = _what_runs(options)
    from_script, clean, sources = batch.request(options, script)
    directory = _directory(options.directory or from_script.get("directory"))
    own = {
        **command,
        **given(options, (*_WORK_FIELDS, *_JOB_FIELDS)),
        **_counts(options, worked_out=bool(from_script)),
        **(options.min_speed or {}),
    }
    for field in sources.keys() - own.keys() - given(options, ("directory",)).keys():
        options.sources.setdefault(field, sources[field])
    request = {
        **from_script,
        **own,
        "directory": str(directory),
        "environment": environment.for_job(options, from_script.get("environment", {}), clean),
    }
    if explicit := {*request.pop("explicit_variables", ()), *dict(options.env or [])}:
        request["explicit_variables"] = sorted(explicit)
    config_files.add_to(request)
    if options.new_directory:
        if options.directory or from_script.get("directory"):
            raise UsageError("Give either a directory or --new-directory.")
        del request["directory"]
    if options.checkpoint_directory is not None:
        path = directory / logins.expanded(options.checkpoint_directory)
        request["checkpoint_directory"] = str(path)
    for field in ("output", "error"):
        if getattr(options, field):
            request[field] = str(logins.expanded(request[field]))
    return request


def _what_runs(options: Namespace) -> tuple[Document, scripts.Script | None]:
    words, script = options.words, None
    if words[:1] == ["--"]:
        words = words[1:]
    elif words:
        script = scripts.find(words[0], _directory(options.directory))
    if options.wrap is not None:
        if words:
            raise UsageError("Give either --wrap or a command.")
        words = ["sh", "-c", options.wrap]
    if script is None:
        return {"command": words} if words else {}, None
    fields: Document = {"command": [*script.interpreter, str(script.path), *words[1:]]}
    if script.text is not None:
        fields.update(script=script.text, script_path=str(script.path))
    return fields, script


def _counts(options: Namespace, worked_out: bool) -> Document:
    """Of GPUs and nodes. sbatch's parser may have `worked_out` those that depend on --nodes."""
    counts: Document = {}
    if options.nodes and options.max_nodes is not None:
        raise UsageError("Give either --nodes or --max-nodes.")
    if options.nodes and not worked_out:
        fewest, most = options.nodes
        counts.update(min_nodes=fewest, max_nodes=most or fewest, gpus=fewest)
    if options.gpus:
        counts["gpus"] = options.gpus[0]
        if options.gpus[1] is not None:
            counts["max_gpus"] = options.gpus[1]
    return counts


def _directory(path: str | None) -> Path:
    """It is not checked here: it may exist on the nodes alone."""
    try:
        return logins.expanded(path or ".").absolute()
    except OSError:
        raise CommandError("The current directory is gone. Name one with --directory.") from None
