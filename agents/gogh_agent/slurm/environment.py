"""The SLURM_* variables of a job and of its tasks."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from gogh_common.protocol import Assignment

# The wrapper takes this out again, since scripts print their environment to logs that others read.
SECRET = "GOGH_SLURM_SECRET"
# For the wrapper too, which finds out whether the node list can hold them.
HOSTNAMES = "GOGH_SLURM_HOSTNAMES"
# Slurm puts the end of a job with no time limit this far ahead.
_YEAR_S = 365 * 86_400


def variables(assignment: Assignment, hostname: str) -> dict[str, str]:
    """The variables that only the node knows. A gang's nodes go by their addresses so far."""
    gang = assignment.gang
    nodes = (gang.addresses if gang else []) or [hostname]
    rank = gang.rank if gang and gang.addresses else 0
    tasks = spread(task_count(assignment.environment, len(nodes)), len(nodes))
    now_s = time.time()
    found = {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), assignment.job_id),
        **naming(nodes, rank),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), len(nodes)),
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_GTIDS"), 0),
        "SLURM_CLUSTER_NAME": "gogh",
        "SLURM_JOB_PARTITION": assignment.partition or "gogh",
        "SLURM_JOB_START_TIME": int(now_s),
        "SLURM_JOB_END_TIME": int(now_s) + int(assignment.time_limit_s or _YEAR_S),
        "SLURM_JOB_NAME": assignment.name,
        "SLURM_JOB_ACCOUNT": assignment.project,
        "SLURM_NODEID": rank,
        "SLURM_TASKS_PER_NODE": compressed(tasks),
        "SLURM_CPUS_ON_NODE": assignment.cpus,
        "SLURM_JOB_CPUS_PER_NODE": compressed([assignment.cpus] * len(nodes)),
    }
    if assignment.gpu_uuids:
        found["SLURM_GPUS_ON_NODE"] = len(assignment.gpu_uuids)
    if assignment.restarts:
        found["SLURM_RESTART_COUNT"] = assignment.restarts
    if array := assignment.array:
        found.update(
            SLURM_ARRAY_JOB_ID=array.id,
            SLURM_ARRAY_TASK_ID=array.index,
            SLURM_ARRAY_TASK_COUNT=array.count,
            SLURM_ARRAY_TASK_MIN=array.first,
            SLURM_ARRAY_TASK_MAX=array.last,
        )
    if gang:
        found[SECRET] = gang.secret
        found[HOSTNAMES] = " ".join(gang.hostnames)
    return {name: str(value) for name, value in found.items()}


def naming(nodes: Sequence[str], rank: int) -> dict[str, str]:
    node_lists = dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), ",".join(nodes))
    return {**node_lists, "SLURMD_NODENAME": nodes[rank]}


def number(environment: Mapping[str, str], name: str) -> int:
    """A variable's count, which may be written as `a100:2`. It is 0 if there is none."""
    text = environment.get(name, "").rpartition(":")[2]
    return int(text) if text.isascii() and text.isdigit() and len(text) < 7 else 0


def task_count(environment: Mapping[str, str], nodes: int) -> int:
    per_node = number(environment, "SLURM_NTASKS_PER_NODE") or 1
    return number(environment, "SLURM_NTASKS") or per_node * nodes


def spread(total: int, nodes: int) -> list[int]:
    """As evenly as can be, with the first nodes the fullest."""
    return [total // nodes + (node < total % nodes) for node in range(nodes)]


def compressed(counts: Sequence[int]) -> str:
    """Slurm's `2(x3),1` for 2, 2, 2, 1."""
    runs = [(count, len(list(run))) for count, run in groupby(counts)]
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def as_started() -> dict[str, str]:
    """This process's environment, without the LC_CTYPE that Python may have added to it."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    pairs = (os.fsdecode(entry).partition("=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}
