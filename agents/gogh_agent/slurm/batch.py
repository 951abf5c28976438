"""The first process of a batch job on each node. On the first node it becomes the script."""

from __future__ import annotations

import dataclasses
import math
import os
import re
import signal
import sys
from pathlib import Path

from gogh_agent.devices.vendors import visible_variable
from gogh_agent.slurm import allocation, environment, gang, whole_nodes
from gogh_agent.slurm.environment import number
from gogh_agent.slurm.node_names import Nodes
from gogh_agent.store import containers
from gogh_agent.system import unix_accounts

_HERE = Path(__file__).resolve().parent
# The node sets these for one command a node. Beside Slurm's own they would mislead a script.
_OF_A_PLAIN_GANG = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


def main(command: list[str]) -> int:
    variables = environment.as_started()
    secret = variables.pop(environment.SECRET, "")
    hostnames = variables.pop(environment.HOSTNAMES, "").split()
    addresses = variables["SLURM_JOB_NODELIST"].split(",")
    rank = number(variables, "SLURM_NODEID")
    whole_nodes.hide_spare_gpus(variables)
    _complete(variables)
    job = _allocation(variables, addresses, secret)
    if len(addresses) > 1:
        if not secret:
            raise ValueError("The server gave this job's nodes no secret to know each other by.")
        for name in _OF_A_PLAIN_GANG:
            variables.pop(name, None)
        nodes = Nodes(addresses, hostnames if len(hostnames) == len(addresses) else [])
        rendezvous = gang.Rendezvous(nodes, int(variables["MASTER_PORT"]), secret)
        if rank:
            rendezvous.serve(rank, variables)
            return 0
        ports, views = rendezvous.gather(variables)
        job = dataclasses.replace(
            job,
            nodes=nodes.names(views),
            ports=ports,
            addresses=addresses,
            hostnames=nodes.hostnames,
            first_only=nodes.first_only(views),
        )
        variables.update(environment.naming(job.nodes, rank))
    variables[allocation.VARIABLE] = job.publish()
    if containers.CONTAINER_VARIABLE in variables:
        # The node's Python is not in the image.
        variables = containers.forwarded({**variables, "GOGH_SLURM_PYTHON": "python3"})
    return _become(command, variables)


def _complete(variables: dict[str, str]) -> None:
    # A job that an earlier job submitted has the folder already.
    folders = [str(_HERE / "bin"), *variables.get("PATH", os.defpath).split(":")]
    variables.update(
        PATH=":".join(dict.fromkeys(folders)),
        GOGH_SLURM_PYTHON=sys.executable,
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


def _become(command: list[str], variables: dict[str, str]) -> int:
    is_login = any(re.fullmatch(r"--login|-[a-z]*l[a-z]*", word) for word in command[1:2])
    if is_login and Path(command[0]).name == "bash":
        variables["GOGH_BASH_ENV"] = variables.get("BASH_ENV", "")
        variables["BASH_ENV"] = str(_HERE / "after_login.sh")
    # Python ignores these, and the script would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables)
    except OSError as error:
        print(f"[gogh] Could not start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
