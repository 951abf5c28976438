"""Decides what a job in the foreground reads: this terminal, this process's input, or nothing."""

from __future__ import annotations

import os

from gogh_client.api import logins
from gogh_client.api.transport import Document
from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.cli.sessions.local_input import LocalInput
from gogh_common.shells import SIZE_VARIABLE

_JOB_CREDENTIAL = "goghjob_"


def settle(
    request: Document, source: LocalInput, login: logins.Login, may_be_terminal: bool
) -> None:
    """Completes the request. Unless the user chose, it follows what standard input is."""
    if login.token.startswith(_JOB_CREDENTIAL) and request.get("stdin", "none") != "none":
        raise UsageError("A job cannot attach to another. Give it GOGH_URL and GOGH_TOKEN.")
    if "stdin" not in request:
        is_one = not (request.get("array") or request.get("service"))
        if not is_one or login.token.startswith(_JOB_CREDENTIAL):
            if not os.isatty(0) and source.has_some():
                terminal.note("Warning: the job does not get this standard input. Give it a file.")
        elif may_be_terminal and terminal.is_interactive():
            request["stdin"] = "terminal"
        elif not source.is_empty():
            request["stdin"] = "pipe"
    if request.get("stdin") != "terminal":
        return
    if not (request.get("checkpointable") or request.get("may_share")):
        request["interactive"] = True
    if terminal.is_interactive():
        columns, rows = terminal.size()
        own = {name: os.environ[name] for name in ("TERM", "COLORTERM") if name in os.environ}
        request["environment"] = {
            **own,
            SIZE_VARIABLE: f"{rows}x{columns}",
            **request["environment"],
        }
