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

UNKNOWN_FIELD = "No such field."

_FLAGS = {
    "checkpoint_directory": "--checkpoint-dir",
    "checkpoint_grace_s": "--checkpoint-grace (in seconds)",
    "command": "The command",
    "dataset_gb": "--dataset-size",
    "drain_s": "--drain (in seconds)",
    "environment": "--env (or your environment; see --clean-env)",
    "explicit_variables": "--env",
    "gpu_memory_gb": "--gpu-memory",
    "gpu_types": "--gpu-type",
    "held": "--hold",
    "max_gpus": "--gpus",
    "may_share": "--share",
    "memory_gb": "--memory",
    "min_nodes": "--nodes",
    "min_speed_share": "--min-speed",
    "min_throughput": "--min-speed",
    "profile": "--no-profile",
    "requeue": "--no-requeue",
    "required_rate": "--rate",
    "script": "The script",
    "script_path": "The script",
    "stop_grace_s": "--stop-grace (in seconds)",
    "time_limit_s": "--time-limit (in seconds)",
    "warning_s": "--warning-time (in seconds)",
}
# The names of other fields, as they come up in the API's sentences.
_MENTIONS = {
    "`until`": "--until",
    "with checkpointable set": "with --checkpointable",
    "with service set": "with --service",
    "required_rate": "--rate",
    "total_work": "--total-work",
    "max_nodes": "--max-nodes",
    "min_nodes": "--nodes",
    "time_limit_s": "--time-limit",
    "warning_signal": "--warning-signal",
    "warning_s": "--warning-time",
}


class Server(Transport):
    def __init__(
        self,
        login: logins.Login | None = None,
        patience_s: float = 0.0,
        sources: Mapping[str, str] | None = None,
    ) -> None:
        """`sources` says, by field, what a script, a template or sbatch's spelling called it."""
        super().__init__(login, patience_s)
        self._sources = sources or {}
        # `gogh login` has warned of a saved one, and scripts should not be told at every call.
        if self.login.origin == "GOGH_TOKEN" and os.isatty(terminal.STDERR):
            _warn_of_exposure(self.login.url)

    def on_outage(self, error: UnreachableError) -> None:
        terminal.note(f"{error} Trying again.")

    def explain(self, detail: str, errors: Mapping[str, Sequence[str]]) -> str:
        unknown = [field for field, messages in errors.items() if messages == [UNKNOWN_FIELD]]
        if "slurm" in unknown:
            return "This server is too old for batch scripts. `-- sh SCRIPT` runs one as it is."
        if unknown:
            flags = dict.fromkeys(self._source(field) for field in unknown)
            return f"This server is too old for: {', '.join(flags)}."
        sentences = []
        for field, messages in errors.items():
            if field not in ("detail", "non_field_errors"):
                sentences.append(f"{self._source(field)}:")
            sentences += map(_in_flags, messages)
        return " ".join(sentences) or detail

    def _source(self, field: str) -> str:
        if field not in self._sources:
            return _flag(field)
        return self._sources[field] + (" (in seconds)" if field.endswith("_s") else "")


@functools.cache
def _warn_of_exposure(url: str) -> None:
    if exposure := tls.exposure(url):
        terminal.note(f"Warning: {exposure}.")


def _in_flags(message: str) -> str:
    for mention, flag in _MENTIONS.items():
        message = message.replace(mention, flag)
    return message


def _flag(field: str) -> str:
    return _FLAGS.get(field, "--" + field.lower().replace("_", "-"))
