"""The command's way to the server: refusals are worded in the options that the user typed."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence

from gogh_client.api import logins
from gogh_client.api.errors import UnreachableError
from gogh_client.api.transport import Transport
from gogh_client.cli import terminal
from gogh_common import tls
from gogh_common.job_options import refusals
from gogh_common.job_options.table import FLAGS

_FLAGS = {**FLAGS, "until": "--until"}
# What to call a field that no flag sets, or for which its flag alone would mislead.
_OTHER_NAMES = {
    "command": "The command",
    "environment": "--env (or your environment; see --clean-env)",
    "requeue": "--no-requeue",
    "script": "The script",
    "script_path": "The script",
}


class Server(Transport):
    def __init__(
        self,
        login: logins.Login | None = None,
        retry_s: float = 0.0,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        """`sources` says, by field, what a script, a template or sbatch's spelling called it."""
        super().__init__(login, retry_s)
        self._sources = sources or {}
        # `gogh login` has warned of a saved one, and scripts should not be told at every call.
        if self.login.origin == "GOGH_TOKEN" and os.isatty(terminal.STDERR):
            _warn_of_exposure(self.login.url)

    def on_outage(self, error: UnreachableError) -> None:
        terminal.note(f"{error} Trying again.")

    def explain(self, detail: str, errors: Mapping[str, Sequence[str]]) -> str:
        return refusals.in_one_line(errors, self._source, _FLAGS) or detail

    def _source(self, field: str) -> str:
        flag = FLAGS.get(field, "--" + field.lower().replace("_", "-"))
        return self._sources.get(field) or _OTHER_NAMES.get(field, flag)


@functools.cache
def _warn_of_exposure(url: str) -> None:
    if exposure := tls.exposure(url):
        terminal.note(f"Warning: {exposure}.")
