"""Turns this process into a batch script, with Slurm's variables and its steps' allocation.

It runs with the job's rights, and so imports nothing later.
"""

from __future__ import annotations

import dataclasses
import math
import os
import re
import signal
import sys
from pathlib import Path
from typing import NoReturn

from gogh_agent.devices.vendors import visible_variable
from gogh_agent.slurm import allocation, environment, whole_nodes
from gogh_agent.slurm.environment import number
from gogh_agent.store import containers
from gogh_agent.system import unix_accounts

_HERE = Path(__file__).resolve().parent


def python() -> str:
    """The agent's own may lie in a folder that other users cannot enter."""
    systems = (f"/usr/bin/python3.{minor}" for minor in range(9, 20))
    for candidate in (sys.executable, *systems):
        if os.access(candidate, os.X_OK, effective_ids=True):
            return candidate
    return sys.executable


def prepare(variables: dict[str, str]) -> allocation.Allocation:
    """Completes the variables. Returns the allocation, as far as one node knows it."""
    secret = variables.pop(environment.SECRET, "")
    variables.pop(environment.HOSTNAMES, None)
    whole_nodes.hide_spare_gpus(variables)
    _complete(variables)
    return _allocation(variables, variables["SLURM_JOB_NODELIST"].split(","), secret)


def become(command: list[str], variables: dict[str, str], job: allocation.Allocation) -> NoReturn:
    variables[allocation.VARIABLE] = job.publish()
    if containers.CONTAINER_VARIABLE in variables:
        # The node's Python is not in the image.
        variables = containers.forwarded({**variables, "GOGH_SLURM_PYTHON": "python3"})
    is_login = any(re.fullmatch(r"--login|-[a-z]*l[a-z]*", word) for word in command[1:2])
    if is_login and Path(command[0]).name == "bash":
        variables["GOGH_BASH_ENV"] = variables.get("BASH_ENV", "")
        variables["BASH_ENV"] = str(_HERE / "after_login.sh")
    # Python ignores these, and the script would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(command[0], command, variables)


def _complete(variables: dict[str, str]) -> None:
    # A job that an earlier job submitted has the folder already.
    folders = [str(_HERE / "bin"), *variables.get("PATH", os.defpath).split(":")]
    variables.update(
        PATH=":".join(dict.fromkeys(folders)),
        GOGH_SLURM_PYTHON=python(),
        SLURM_JOB_GPUS=variables.get(visible_variable(variables), ""),
        SLURM_JOB_UID=str(os.getuid()),
        SLURM_JOB_GID=str(os.getgid()),
        SLURM_JOB_USER=unix_accounts.own_identity().account,
        SLURM_TASK_PID=str(os.getpid()),
    )
    variables.setdefault("SLURM_SUBMIT_DIR", str(Path.cwd()))


def _allocation(variables: dict[str, str], nodes: list[str], secret: str) -> allocation.Allocation:
    """Steps share out the cores that the script asked for, however many GOGH gives the job."""
    gpus = number(variables, "SLURM_GPUS_ON_NODE")
    tasks = math.ceil(environment.task_count(variables, len(nodes)) / len(nodes))
    cores = max(
        tasks * (number(variables, "SLURM_CPUS_PER_TASK") or 1),
        gpus * (number(variables, "SLURM_CPUS_PER_GPU") or 1),
        whole_nodes.cores_for_steps(variables),
    )
    job = allocation.Allocation(nodes, [0], secret, cores, gpus, os.getpid(), os.getppid())
    python_path = variables.get("PYTHONPATH", "")
    return dataclasses.replace(job, directory=str(Path.cwd()), python_path=python_path)
