"""Turns the job options into the API's request, which holds only what was asked for."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gogh_client.api import environment, logins
from gogh_client.api.transport import Document
from gogh_client.cli import batch, scripts, terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.server import Server
from gogh_common import config_files
from gogh_common.job_options import kinds, table
from gogh_common.job_options.table import OPTIONS


def for_job(options: Namespace) -> Document:
    """With --snapshot, this sends the directory."""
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
    sent_directory = Path(request["directory"]) if options.snapshot else None
    # Only `sbatch` heeds any options. As in Slurm, it passes the variables on as they are.
    if not options.heeded:
        environment.add_origin(request, sent_directory)
    if sent_directory:
        _send_snapshot(request, sent_directory)
    return request


def _send_snapshot(request: Document, directory: Path) -> None:
    from gogh_client.api.directory_snapshots import sending

    def warn(warning: str) -> None:
        terminal.note(f"Warning: {warning}")

    sending.attach(Server(), request, directory, warn, terminal.note)


def for_estimate(options: Namespace) -> Document:
    request = _request(options)
    if "script" in request:
        request.setdefault("config_files", {})[request["script_path"]] = request["script"]
    return table.for_estimate(request)


def given(options: Namespace, names: Iterable[str]) -> Document:
    """The request's fields for those of these options that were given."""
    fields: Document = {}
    for name in names:
        if (value := getattr(options, name)) is not None:
            fields |= OPTIONS[name].as_fields(_resolved(OPTIONS[name], value))
    return fields


def _resolved(option: kinds.Option, value: Any) -> Any:
    """With what only this machine knows: its home folders, and the hosts in a file."""
    if option.kind is kinds.PATH and value:
        return str(logins.expanded(value))
    if option.kind is kinds.HOSTS and "/" in value:
        from gogh_common.sbatch import SbatchError, options, placement

        try:
            return placement.hosts(options.Option(option.name, value, ""))
        except SbatchError as error:
            raise UsageError(str(error)) from None
    return value


def _request(options: Namespace) -> Document:
    """It adds to `options.sources` the fields that sbatch's options have decided."""
    command, script = _what_runs(options)
    from_script, clean, sources = batch.request(options, script)
    sent = (name for name, option in OPTIONS.items() if option.flag and option.fields)
    sent = (name for name in sent if not (from_script and name in batch.PLACEMENT))
    own = {
        **command,
        **given(options, (name for name in sent if OPTIONS[name].kind is not kinds.RANGE)),
        **_counts(options, worked_out=bool(from_script)),
    }
    for field in sources.keys() - own.keys():
        options.sources.setdefault(field, sources[field])
    directory = _directory(options.directory or from_script.get("directory"))
    if options.snapshot and "SLURM_SUBMIT_DIR" not in from_script.get("explicit_variables", ()):
        # Scripts change to it. The node sets it to the copy.
        from_script.get("environment", {}).pop("SLURM_SUBMIT_DIR", None)
    request = {**from_script, **own, "directory": str(directory)}
    request["environment"] = {
        **({} if options.clean_env or clean else environment.inherited(os.environ)),
        **from_script.get("environment", {}),
        **own.get("environment", {}),
    }
    request.pop("explicit_variables", None)
    if explicit := {*from_script.get("explicit_variables", ()), *own.get("environment", ())}:
        request["explicit_variables"] = sorted(explicit)
    if options.snapshot and script:
        _run_from_copy(request, script, directory)
    config_files.add_to(request)
    if options.new_directory:
        if options.directory or from_script.get("directory"):
            raise UsageError("Give either a directory or --new-directory.")
        if not options.snapshot:
            del request["directory"]
    if "checkpoint_directory" in request and not options.snapshot:
        request["checkpoint_directory"] = str(directory / request["checkpoint_directory"])
    return request


def _run_from_copy(request: Document, script: scripts.Script, directory: Path) -> None:
    """A script within the directory goes by its relative path. Of any other, the text is stored."""
    path, root = script.path.parent.resolve() / script.path.name, directory.resolve()
    if path.is_relative_to(root):
        request["command"][len(script.interpreter)] = word = f"./{path.relative_to(root)}"
        if "script_path" in request:
            request["script_path"] = word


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
    if options.min_nodes and options.max_nodes is not None:
        raise UsageError("Give either --nodes or --max-nodes.")
    if options.min_nodes and not worked_out:
        fewest, most = options.min_nodes
        counts.update(min_nodes=fewest, max_nodes=most or fewest)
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
