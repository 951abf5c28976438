"""Lets a Slurm batch script run unchanged: its variables, `srun` and `scontrol show hostnames`.

A node starts `wrap(command)` as the job's user, with `variables(...)` in its environment. On the
first node the wrapper becomes the script, and on the others it runs the script's steps.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from gogh_agent.slurm.environment import variables
from gogh_agent.system import processes

__all__ = ["HOST_NAME", "is_task", "variables", "wrap"]

# Of the process that starts a step's tasks on a node.
HOST_NAME = "gogh-step"

_ENTRY = Path(__file__).resolve().with_name("__main__.py")


def wrap(command: list[str]) -> list[str]:
    """To be called with the rights of the job's user."""
    return [_python(), "-I", "-S", str(_ENTRY), "batch", *command]


def is_task(pid: int) -> bool:
    """Whether `srun` started the process. As in Slurm, a task's orphan counts as one."""
    status = processes.status(pid)
    parent = processes.status(status.parent_pid) if status else None
    return parent is not None and parent.name == HOST_NAME


def _python() -> str:
    """The agent's own may lie in a folder that other users cannot enter."""
    systems = (f"/usr/bin/python3.{minor}" for minor in range(9, 20))
    for candidate in (sys.executable, *systems):
        if os.access(candidate, os.X_OK, effective_ids=True):
            return candidate
    return sys.executable
