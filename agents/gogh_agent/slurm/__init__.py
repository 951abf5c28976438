"""Lets a Slurm batch script run unchanged: its variables, `srun` and `scontrol show hostnames`.

A node starts the script as the job's user, through `script_start` and with `variables(...)` in its
environment. A job on several nodes starts as `wrap(command)`, which first has them meet.
"""

from __future__ import annotations

from pathlib import Path

from gogh_agent.slurm import script_start
from gogh_agent.slurm.environment import variables
from gogh_agent.system import processes

__all__ = ["HOST_NAME", "is_task", "variables", "wrap"]

# Of the process that starts a step's tasks on a node.
HOST_NAME = "gogh-step"

_ENTRY = Path(__file__).resolve().with_name("__main__.py")


def wrap(command: list[str]) -> list[str]:
    """To be called with the rights of the job's user."""
    return [script_start.python(), "-I", "-S", str(_ENTRY), "batch", *command]


def is_task(pid: int) -> bool:
    """Whether `srun` started the process. As in Slurm, a task's orphan counts as one."""
    status = processes.status(pid)
    parent = processes.status(status.parent_pid) if status else None
    return parent is not None and parent.name == HOST_NAME
