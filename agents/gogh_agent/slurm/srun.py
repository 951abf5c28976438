"""`srun` inside a batch script: starts a step's tasks on the job's nodes."""

from __future__ import annotations

import os
import shutil
import signal
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from gogh_agent.devices.vendors import VENDORS
from gogh_agent.slurm import (
    allocation,
    environment,
    gang,
    link,
    node_names,
    srun_options,
    step_containers,
    tasks,
)
from gogh_agent.slurm.allocation import Allocation, Bookings
from gogh_agent.slurm.layout import Layout, Part
from gogh_agent.slurm.step import Rules, Step
from gogh_agent.slurm.streams import Streams
from gogh_agent.system import processes
from gogh_common.sbatch import values
from gogh_common.sbatch.options import Option

_RETRY_S = 0.2
_ALWAYS_EXPORTED = ("SLURM", "GOGH_", *(vendor.variable_prefix for vendor in VENDORS))
_WAITING = "Waiting for cores or GPUs that the job's other steps hold. With --overlap it would not."


def main(arguments: list[str]) -> int:
    processes.take_name("srun")
    variables = environment.as_started()
    # It is the script's, and a task's own is not known before it starts.
    variables.pop("SLURM_TASK_PID", None)
    options, command, warnings = srun_options.read(arguments, variables)
    bookings = Bookings(variables.get(allocation.VARIABLE))
    job = bookings.allocation
    if (option := options.get("jobid")) and option.value != variables.get("SLURM_JOB_ID"):
        raise option.error("is not supported: srun starts steps in its own job alone.")
    layout = Layout(options, variables, job)
    rules = _rules(options)
    directory = Path.cwd() / (options["chdir"].value or "" if "chdir" in options else "")
    container, named = step_containers.choose(options, variables, job, str(directory))
    _warn(warnings)
    parts = _wait_for(layout, bookings)
    # Also on the first node alone, where a server may be told which address to listen on.
    command, exported = _redirected(command, {**_exported(options, variables), **named}, job)

    # The image has a PATH of its own.
    program = command[0] if container else _program(command[0], variables, directory)
    launch = {
        "command": [program, *command[1:]],
        "directory": str(directory),
        "variables": exported,
    }
    own = _task_variables(options, parts, job, bookings.next_step_id())
    streams = Streams(options, {task: {**variables, **own[task]} for task in own})
    readers = _readers(options, len(own))
    # Blocked rather than caught, so that the sender is known, and a checkpoint's warning passes by.
    signal.pthread_sigmask(signal.SIG_BLOCK, tasks.PASSED_ON)
    links = {_reach(part.node, job): part for part in parts}
    for host, part in links.items():
        on_node = [
            {"id": task, "gpus": gpus, "variables": own[task], "reads": task in readers}
            for task, gpus in part.gpus.items()
        ]
        inside = step_containers.for_node(container, part.node)
        host.send({**launch, "tasks": on_node, "container": inside})
    return Step(job, links, streams, rules, has_readers=bool(readers)).follow()


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        print(f"srun: warning: {warning}", file=sys.stderr)


def _redirected(
    command: list[str], variables: dict[str, str], job: Allocation
) -> tuple[list[str], dict[str, str]]:
    words = [*command, *map("=".join, variables.items())]
    words, warnings = node_names.redirect(words, job.first_only, job.address_of(0))
    _warn(warnings)
    settings = [word.partition("=")[2] for word in words[len(command) :]]
    return words[: len(command)], dict(zip(variables, settings))


def _rules(options: Mapping[str, Option]) -> Rules:
    kill, wait = options.get("kill-on-bad-exit"), options.get("wait")
    return Rules(
        kills_on_bad_exit=kill is not None and kill.value != "0",
        wait_s=wait.read(values.count) if wait and wait.value != "0" else None,
        time_limit_s=options["time"].read(values.time_limit_s) if "time" in options else None,
    )


def _wait_for(layout: Layout, bookings: Bookings) -> list[Part]:
    if parts := layout.book(bookings):
        return parts
    print(f"srun: {_WAITING}", file=sys.stderr)
    while not (parts := layout.book(bookings)):
        time.sleep(_RETRY_S)
    return parts


def _program(name: str, variables: Mapping[str, str], directory: Path) -> str:
    """As in Slurm, a program is found by srun's own PATH, or else in the working directory."""
    if "/" in name:
        return name
    search = f"{variables.get('PATH', os.defpath)}:{directory}"
    return shutil.which(name, path=search) or name


def _exported(options: Mapping[str, Option], variables: dict[str, str]) -> dict[str, str]:
    option = options.get("export")
    if option is None:
        return variables
    everything, named = option.read(lambda text: values.export(text, variables))
    kept = [name for name in variables if everything or name.startswith(_ALWAYS_EXPORTED)]
    return {**{name: variables[name] for name in kept}, **named}


def _task_variables(
    options: Mapping[str, Option], parts: list[Part], job: Allocation, step_id: int
) -> dict[int, dict[str, str]]:
    counts = [len(part.gpus) for part in parts]
    own_address = job.address_of(0) if len(job.nodes) > 1 else "127.0.0.1"
    common: dict[str, object] = {
        **dict.fromkeys(("SLURM_STEP_ID", "SLURM_STEPID"), step_id),
        **dict.fromkeys(("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_STEP_NUM_TASKS"), sum(counts)),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_STEP_NUM_NODES"), len(parts)),
        **dict.fromkeys(
            ("SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"), environment.compressed(counts)
        ),
        "SLURM_STEP_NODELIST": ",".join(job.nodes[part.node] for part in parts),
        **dict.fromkeys(("SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST"), own_address),
    }
    for name in ("ntasks-per-node", "cpus-per-task", "job-name"):
        if option := options.get(name):
            common["SLURM_" + name.upper().replace("-", "_")] = option.value
    found = {}
    for position, part in enumerate(parts):
        seen = [range(job.gpus) if gpus is None else gpus for gpus in part.gpus.values()]
        gpus_on_node = len(set().union(*seen))
        for local_id, task in enumerate(part.gpus):
            own = {
                "SLURM_PROCID": task,
                "SLURM_LOCALID": local_id,
                "SLURM_NODEID": position,
                "SLURM_GTIDS": ",".join(map(str, part.gpus)),
                "SLURM_GPUS_ON_NODE": gpus_on_node,
                "SLURMD_NODENAME": job.nodes[part.node],
            }
            found[task] = {name: str(value) for name, value in {**common, **own}.items()}
    return found


def _readers(options: Mapping[str, Option], task_count: int) -> range:
    """The tasks that get a copy of srun's standard input."""
    source = (options["input"].value or "") if "input" in options else "all"
    if source.lower() == "none":
        return range(0)
    if source.isdigit():
        return range(int(source), int(source) + 1)
    if source.lower() != "all":
        with Path(source).open("rb") as stream:
            os.dup2(stream.fileno(), 0)
    return range(task_count)


def _reach(node: int, job: Allocation) -> link.Link:
    if node:
        return gang.call(job.address_of(node), job.ports[node], job.secret)
    near, far = link.pair()
    tasks.start_host(far, {})
    return near
