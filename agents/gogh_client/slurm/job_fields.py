"""The one table of a job's fields, with the names that squeue, sacct and scontrol give each."""

from __future__ import annotations

import functools
import pwd
from collections.abc import Callable, Iterable
from operator import attrgetter as get
from typing import Any, NamedTuple

from gogh_client.slurm import formats
from gogh_client.slurm.command_line import CLUSTER
from gogh_client.slurm.jobs import STATES, Job
from gogh_common import hostlist

TEXT, MOMENT, SPAN = range(3)


class Field(NamedTuple):
    """`squeue` is written as for `Heading.all_in`, and `sacct` as names with their widths.

    A negative width aligns to the left. A name with a `*` has no value in a step's row.
    """

    read: Callable[[Job], Any]
    squeue: str = ""
    sacct: str = ""
    scontrol: str = ""
    kind: int = TEXT


class Style(NamedTuple):
    """How one command writes a missing text, a missing time, and a length of time."""

    no_text: str
    no_moment: str
    span: Callable[[float], str]

    def cells(self, field: Field, jobs: Iterable[Job]) -> list[str]:
        ways: dict[int, tuple[str, Callable[[Any], str]]] = {
            TEXT: (self.no_text, str),
            MOMENT: (self.no_moment, formats.moment),
            SPAN: ("UNLIMITED", self.span),
        }
        missing, write = ways[field.kind]
        return [missing if value is None else write(value) for value in map(field.read, jobs)]


def _or_none(name: str) -> Callable[[Job], Any]:
    return lambda job: getattr(job, name) or None


@functools.cache
def _uid(name: str) -> int | None:
    """On this machine."""
    try:
        return pwd.getpwnam(name).pw_uid
    except KeyError:
        return None


def _owner_and_uid(job: Job) -> str:
    return job.owner if _uid(job.owner) is None else f"{job.owner}({_uid(job.owner)})"


def _cpus(job: Job) -> int:
    return int(job.held("cpus"))


def _nodes(job: Job) -> str:
    return hostlist.compress(job.nodes) if job.nodes[1:] else "".join(job.nodes)


def _nodes_or_reason(job: Job) -> str:
    return f"({job.cause})" if job.status in ("PENDING", "FAILED", "TIMEOUT") else _nodes(job)


def _gpu_type(job: Job) -> str:
    return "".join(job.gpu_types) if len(list(job.gpu_types)) == 1 else ""


def _tres(amount: Callable[[str], float], nodes: int, gpu_type: str) -> str:
    gpus, memory_gb = int(amount("gpus")), amount("memory_gb")
    entries = {
        "cpu": int(amount("cpus")),
        f"gres/gpu:{gpu_type}": gpu_type and gpus,
        "gres/gpu": gpus,
        "mem": memory_gb and formats.size(memory_gb),
        "node": nodes,
    }
    return ",".join(f"{name}={value}" for name, value in entries.items() if value)


def _asked_tres(job: Job) -> str:
    return _tres(job.asked, job.min_nodes, _gpu_type(job))


def _held_tres(job: Job) -> str | None:
    return _tres(job.held, len(job.nodes), job.run.get("gpu_type", "")) if job.run else None


def _gres(job: Job) -> str:
    gpus = int(job.held("gpus")) // job.node_count
    return ":".join(filter(None, ["gres/gpu", _gpu_type(job), str(gpus)])) if gpus else "N/A"


def _step(job: Job) -> str:
    return ".batch" * job.is_step


def _peak(job: Job) -> str | None:
    peak_gb = job.run.get("peak_memory_gb")
    return f"{peak_gb * 2**20:.0f}K" if job.is_step and peak_gb else None


def _energy(job: Job) -> str | None:
    if job.energy_j is None:
        return None
    power = min(3, (len(f"{job.energy_j:.0f}") - 1) // 3)
    return f"{job.energy_j / 1000**power:.2f}{' KMG'[power]}" if power else f"{job.energy_j:.0f}"


def _minutes(job: Job) -> int | str:
    return int(-(-job.time_limit_s // 60)) if job.time_limit_s else "UNLIMITED"


def _waited_s(job: Job) -> float:
    return max(0, (job.started_at or job.ended_at or job.now_s) - (job.eligible_at or job.now_s))


FIELDS = [
    Field(lambda job: job.label + _step(job), "i/JobArrayID:JOBID", "JobID:-12"),
    Field(get("id"), "A/JobID:JOBID", scontrol="JobId"),
    Field(lambda job: f"{job.id}{_step(job)}", sacct="JobIDRaw:-12"),
    Field(lambda job: job.array_id or job.id, "F/ArrayJobID:ARRAY_JOB_ID", "", "ArrayJobId"),
    Field(get("tasks"), "K/ArrayTaskID:ARRAY_TASK_ID", "", "ArrayTaskId"),
    Field(lambda job: "batch" if job.is_step else job.name, "j/Name:NAME", "JobName:10", "JobName"),
    Field(get("owner"), "u/UserName:USER", "User*:9"),
    Field(lambda job: _uid(job.owner), "U/UserID:UID", "UID*:6"),
    Field(_owner_and_uid, scontrol="UserId"),
    Field(get("project"), "a/Account:ACCOUNT", "Account:10", "Account"),
    Field(get("partition"), "P/Partition:PARTITION", "Partition*:10", "Partition"),
    Field(lambda _: CLUSTER, "Cluster:CLUSTER", "Cluster:10"),
    Field(lambda _: "normal", "q/QOS:QOS", "QOS*:10", "QOS"),
    Field(
        get("priority"), "Q/PriorityLong:PRIORITY p/Priority:PRIORITY", "Priority*:10", "Priority"
    ),
    Field(lambda job: -job.priority, "y/Nice:NICE", "", "Nice"),
    Field(get("status"), "T/State:STATE", "", "JobState"),
    Field(lambda job: STATES[job.status], "t/StateCompact:ST"),
    Field(get("outcome"), sacct="State:10"),
    Field(get("cause"), "r/Reason:REASON", "Reason*:22", "Reason"),
    Field(_nodes_or_reason, "R/ReasonList:NODELIST(REASON)"),
    Field(_or_none("dependency"), "E/Dependency:DEPENDENCY", "", "Dependency"),
    Field(lambda job: "{}:{}".format(*job.exit), "", "ExitCode:8 DerivedExitCode*:15", "ExitCode"),
    Field(lambda job: job.exit[0] << 8 | job.exit[1], "exit_code:EXIT_CODE"),
    Field(lambda job: int(job.requeue is not False), "Requeue:REQUEUE", "", "Requeue"),
    Field(lambda job: int(job.slurm), "BatchFlag:BATCH_FLAG", "", "BatchFlag"),
    Field(get("restarts"), "RestartCnt:RESTART_COUNT", "Restarts*:8", "Restarts"),
    # Times
    Field(get("submitted_at"), "V/SubmitTime:SUBMIT_TIME", "Submit:19", "SubmitTime", MOMENT),
    Field(get("eligible_at"), "EligibleTime:ELIGIBLE_TIME", "Eligible:19", "EligibleTime", MOMENT),
    Field(get("expected_at"), "S/StartTime:START_TIME", "", "StartTime", MOMENT),
    Field(get("due_at"), "e/EndTime:END_TIME", "", "EndTime", MOMENT),
    Field(get("started_at"), sacct="Start:19", kind=MOMENT),
    Field(get("ended_at"), sacct="End:19", kind=MOMENT),
    Field(get("elapsed_s"), "M/TimeUsed:TIME", "Elapsed:10", "RunTime", SPAN),
    Field(get("elapsed_s"), sacct="ElapsedRaw:10"),
    Field(get("time_limit_s"), "l/TimeLimit:TIME_LIMIT", "Timelimit*:10", "TimeLimit", SPAN),
    Field(_minutes, sacct="TimelimitRaw*:10"),
    Field(get("left_s"), "L/TimeLeft:TIME_LEFT", kind=SPAN),
    Field(_waited_s, sacct="Planned*:10 Reserved*:10", kind=SPAN),
    Field(lambda job: int(_waited_s(job)), "PendingTime:PENDING_TIME"),
    Field(lambda job: job.elapsed_s * _cpus(job), sacct="CPUTime:10", kind=SPAN),
    Field(lambda job: job.elapsed_s * _cpus(job), sacct="CPUTimeRAW:10"),
    # Nodes and resources
    Field(_nodes, "N/NodeList:NODELIST", "", "NodeList"),
    Field(lambda job: _nodes(job) or "None assigned", sacct="NodeList:15"),
    Field(lambda job: [*job.nodes, "n/a"][0], "B/BatchHost:EXEC_HOST", "", "BatchHost"),
    Field(_or_none("nodelist"), "n/ReqNodes:REQ_NODES", "", "ReqNodeList"),
    Field(_or_none("exclude"), "x/ExcNodes:EXC_NODES", "", "ExcNodeList"),
    Field(_or_none("constraint"), "f/Feature:FEATURES", "Constraints*:19", "Features"),
    Field(get("node_count"), "D/NumNodes:NODES", "NNodes:8", "NumNodes"),
    Field(get("min_nodes"), sacct="ReqNodes:8"),
    Field(lambda job: len(job.nodes), sacct="AllocNodes:10"),
    Field(_cpus, "C/NumCPUs:CPUS", "AllocCPUS:10 NCPUS:10", "NumCPUs"),
    Field(lambda job: job.asked("cpus"), sacct="ReqCPUS:8"),
    Field(lambda job: job.cpus or 1, "c/MinCpus:MIN_CPUS", "", "MinCPUsNode"),
    Field(lambda job: 1 if job.is_step else None, sacct="NTasks:8"),
    Field(get("least_memory"), "m/MinMemory:MIN_MEMORY", "", "MinMemoryNode"),
    Field(lambda job: formats.size(job.asked("memory_gb")), sacct="ReqMem*:10"),
    Field(_asked_tres, "", "ReqTRES*:10", "ReqTRES"),
    Field(_held_tres, "", "AllocTRES:10", "AllocTRES"),
    Field(lambda job: _held_tres(job) or _asked_tres(job), "tres-alloc:TRES_ALLOC tres:TRES_ALLOC"),
    Field(_gres, "b/tres-per-node:TRES_PER_NODE gres:TRES_PER_NODE", "", "TresPerNode"),
    Field(get("sharing"), "h/OverSubscribe:OVER_SUBSCRIBE", "", "OverSubscribe"),
    Field(_peak, sacct="MaxRSS:10"),
    Field(_energy, sacct="ConsumedEnergy:14"),
    Field(lambda job: job.energy_j and round(job.energy_j), sacct="ConsumedEnergyRaw:17"),
    # Files
    Field(_or_none("script_path"), "o/Command:COMMAND", "", "Command"),
    Field(_or_none("directory"), "Z/WorkDir:WORK_DIR", "WorkDir*:20", "WorkDir"),
    Field(lambda job: job.path(job.output), "StdOut:STDOUT", "StdOut*:20", "StdOut"),
    Field(lambda job: job.path(job.error or job.output), "StdErr:STDERR", "StdErr*:20", "StdErr"),
    # No job has these, which Slurm too leaves empty where they are not used.
    Field(
        lambda _: None,
        "k/Comment:COMMENT v/Reservation:RESERVATION w/WCKey:WCKEY W/Licenses:LICENSES "
        "Y/SchedNodes:SCHEDNODES",
        "Comment:14 Reservation:20 WCKey:10",
    ),
]
