"""Fits the variables that a job inherited on another machine to this node.

This runs with the job's rights. Only the node can tell a laptop from a login node whose files it
shares, so the client just names the variables that may be affected.
"""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gogh_agent.store.attempt_folder import Launch
from gogh_common.protocol import Origin

# Where these lead nowhere, the job cannot have the software that its owner had.
_LANDMARKS = ("HOME", "VIRTUAL_ENV", "CONDA_PREFIX")
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
_SYSTEM_FOLDERS = [
    f"{root}/{name}" for root in ("", "/usr", "/usr/local") for name in ("bin", "sbin")
]


class Fitting(NamedTuple):
    """`changes` are new values by name, where None unsets. `note` is for the job's owner."""

    changes: Mapping[str, str | None] = {}
    note: str = ""

    def applied_to(self, launch: Launch) -> Launch:
        merged = {**launch.environment, **self.changes}
        environment = {name: value for name, value in merged.items() if value is not None}
        return dataclasses.replace(launch, environment=environment)


def fit(launch: Launch, defaults: Mapping[str, str]) -> Fitting:
    """`defaults` are the variables of a job that brings none."""
    origin, given = launch.assignment.origin, launch.assignment.environment
    assert origin is not None
    # The node has already replaced some, such as an account's HOME.
    names = [name for name in origin.variables if name in given]
    values = {name: given[name] for name in names if given[name] == launch.environment.get(name)}
    is_remote = _is_remote(origin, [given[name] for name in _LANDMARKS if name in names])
    changes: dict[str, str | None] = {}
    for name, value in values.items():
        parts = value.split(":")
        if launch.assignment.snapshot and name in _SEARCH_PATHS:
            parts = [_in_copy(part, origin, launch) for part in parts]
        if name == "PATH":
            parts = _path(parts, is_remote, defaults)
        elif is_remote:
            parts = _present(parts)
        if (fitted := ":".join(parts) if parts else defaults.get(name)) != value:
            changes[name] = fitted
    return Fitting(changes, _note(changes) if is_remote else "")


def _is_remote(origin: Origin, landmarks: list[str]) -> bool:
    return origin.system != "linux" or not all(map(os.path.isdir, [origin.directory, *landmarks]))


def _in_copy(part: str, origin: Origin, launch: Launch) -> str:
    """Or the job would import its modules from the original, which may have been edited."""
    for path in (Path(part), Path(os.path.realpath(part))) if part.startswith("/") else ():
        if path.is_relative_to(origin.directory):
            copy = str(launch.directory / path.relative_to(origin.directory))
            return copy if os.path.exists(copy) else part  # noqa: PTH110
    return part


def _path(parts: list[str], is_remote: bool, defaults: Mapping[str, str]) -> list[str]:
    if not is_remote:
        # The job may yet make one in its home, as `pip install --user` does.
        home = f"{defaults.get('HOME', '')}/"
        return [part for part in parts if part.startswith(home) or _may_exist(part)]
    own = [part for part in _present(parts) if part not in _SYSTEM_FOLDERS]
    return list(dict.fromkeys([*own, *defaults.get("PATH", os.defpath).split(":")]))


def _present(parts: list[str]) -> list[str]:
    """A value that holds no path describes the other machine, and goes as a whole."""
    has_path = any(part.startswith("/") and os.path.exists(part) for part in parts)  # noqa: PTH110
    return list(filter(_may_exist, parts)) if has_path else []


def _may_exist(part: str) -> bool:
    return not part.startswith("/") or os.path.exists(part)  # noqa: PTH110


def _note(changes: Mapping[str, str | None]) -> str:
    if not changes:
        return ""
    names = sorted(changes, key=lambda name: (name not in (*_SEARCH_PATHS, *_LANDMARKS), name))
    rest = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return (
        "The node does not share the files of the machine that it was submitted from, so it does "
        f"not get that machine's {', '.join(names[:12])}{rest}. Set any that it needs with --env."
    )
