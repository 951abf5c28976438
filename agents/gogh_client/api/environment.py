"""Chooses which of the submitter's variables a job, or a copy of one, inherits."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

_SET_ON_THE_NODE = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "OMP_NUM_THREADS", "TMPDIR"}
# In a job, these say where its own ranks meet. A job that it submits has ranks of its own.
_OF_THE_RANKS = {
    f"{prefix}{name}"
    for prefix in ("", "PET_")
    for name in (
        *("MASTER_ADDR", "MASTER_PORT", "NNODES", "NODE_RANK", "NPROC_PER_NODE"),
        *("WORLD_SIZE", "RANK", "LOCAL_RANK", "LOCAL_ADDR", "RDZV_CONF"),
        *("GLOO_SOCKET_IFNAME", "TP_SOCKET_IFNAME"),
    )
}
_SERVER_SECRETS = {"DATABASE_URL", "REDIS_URL"}
# These describe one terminal or login. They would be wrong on a node, and would make a repeated
# submission differ from the first.
_SESSION = {
    *("_", "PWD", "OLDPWD", "SHLVL", "PS1", "PS2", "PROMPT_COMMAND", "HOSTNAME", "LS_COLORS"),
    *("TERM", "COLORTERM", "COLUMNS", "LINES", "GPG_TTY", "TMUX", "TMUX_PANE", "STY", "WINDOW"),
    *("DISPLAY", "WAYLAND_DISPLAY", "WINDOWID", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS"),
    *("XDG_RUNTIME_DIR", "XDG_SEAT", "XDG_VTNR"),
}
_SESSION_PREFIXES = ("SSH_", "TERM_", "XDG_SESSION_", "VSCODE_")
# Slurm's describe the submitter's own allocation, and frameworks would take their rank from them.
_WITHHELD_PREFIXES = ("GOGH_", "SLURM_", "SLURMD_", *_SESSION_PREFIXES)
# These describe one machine or its software. They hold on a node that shares its files.
_OF_THE_MACHINE = (
    "PATH|HOME|USER|USERNAME|LOGNAME|SHELL|LANG|LANGUAGE|LC_.*|NAME|HOSTTYPE|MACHTYPE|OSTYPE"
    "|VIRTUAL_ENV.*|_?CONDA_(PREFIX.*|DEFAULT_ENV|PROMPT_MODIFIER|SHLVL|EXE|PYTHON_EXE|ROOT)|_CE_.*"
    "|PYENV_.*|XDG_.*|DESKTOP_.*|GDMSESSION|GNOME_.*|GTK_.*|KDE_.*|SESSION_MANAGER|WSL.*"
    "|__CF.*|XPC_.*|DYLD_.*|HOMEBREW_.*|ITERM_.*|COMMAND_MODE|SECURITYSESSIONID|LaunchInstanceID"
)
_OWN_PROXY = r"(?i)\w+_proxy=(.*[/@])?(localhost|127\.[\d.]+|\[::1\])(:\d+)?/?"
_MOST_OF_THE_MACHINE = 1000
_LONGEST_NAME = 200


def inherited(variables: Mapping[str, str]) -> dict[str, str]:
    withheld = _SET_ON_THE_NODE | _SESSION
    if "GOGH_JOB_ID" in variables:
        withheld |= _OF_THE_RANKS
    if variables.get("GOGH_SECRET_KEY"):
        # This is the server's own shell. Anywhere else, these names are the user's.
        withheld |= _SERVER_SECRETS
    return {
        name: value
        for name, value in variables.items()
        if name not in withheld
        and not name.startswith(_WITHHELD_PREFIXES)
        and _is_text(name, value)
    }


def add_origin(request: dict[str, Any], sent_directory: Path | None) -> None:
    """Lets the node leave out what holds only here, unless the job runs in this very directory."""
    try:
        here = sent_directory or Path.cwd()
    except OSError:
        here = Path("/")
    if not sent_directory and request.get("directory") == str(here) and sys.platform == "linux":
        return
    names = _of_this_machine(request["environment"], request.get("explicit_variables", ()))
    if names or sent_directory:
        directory = os.fsencode(os.path.realpath(here)).decode(errors="replace")
        request["origin"] = {"directory": directory, "system": sys.platform, "variables": names}


def _of_this_machine(variables: Mapping[str, str], explicit: Collection[str]) -> list[str]:
    """A path that this machine lacks was meant for the node."""

    def is_local(name: str, value: str) -> bool:
        if re.fullmatch(_OF_THE_MACHINE, name) or re.fullmatch(_OWN_PROXY, f"{name}={value}"):
            return True
        paths = (part for part in value.split(":") if re.match("/[^/]", part))
        return len(name) <= _LONGEST_NAME and any(map(os.path.exists, paths))

    names = (name for name in variables.keys() - set(explicit) if is_local(name, variables[name]))
    return sorted(names)[:_MOST_OF_THE_MACHINE]


def for_copy(job: Mapping[str, Any], changes: Mapping[str, str | None]) -> dict[str, Any]:
    """The fields of a resubmission. Our own variables are sent only where the job's are gone."""
    fields: dict[str, Any] = {"environment": dict(changes)} if changes else {}
    if job["environment_erased_at"] and job["environment"]:
        named = {name: os.environ[name] for name in job["explicit_variables"] if name in os.environ}
        fields["caller_environment"] = {**inherited(os.environ), **named}
    return fields


def _is_text(name: str, value: str) -> bool:
    try:
        value.encode()
    except UnicodeEncodeError:
        return False
    return bool(name) and name.isprintable() and "=" not in name
