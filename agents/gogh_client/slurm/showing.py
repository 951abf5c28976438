"""`scontrol show` of jobs, nodes, partitions and the configuration, and `scontrol ping`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable

from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.slurm import changing, finding, formats, jobs, nodes, squeue
from gogh_client.slurm.command_line import CLUSTER, VERSION, CommandLine, SlurmError, split
from gogh_client.slurm.connecting import connect
from gogh_client.slurm.job_fields import FIELDS, Style
from gogh_common import hostlist, sbatch

_JOB = """\
JobId ArrayJobId ArrayTaskId JobName
UserId
Priority Nice Account QOS
JobState Reason Dependency
Requeue Restarts BatchFlag ExitCode
RunTime TimeLimit
SubmitTime EligibleTime
StartTime EndTime
Partition
ReqNodeList ExcNodeList
NodeList
BatchHost
NumNodes NumCPUs
ReqTRES
AllocTRES
MinCPUsNode MinMemoryNode
Features
OverSubscribe
Command
WorkDir
StdErr
StdOut
TresPerNode"""
_FIELDS = {field.scontrol: field for field in FIELDS}
_STYLE = Style("(null)", "Unknown", formats.long_span)
_NODE_STATES = {
    "drain": "IDLE+DRAIN",
    "drng": "MIXED+DRAIN",
    "down*": "DOWN+NOT_RESPONDING",
    "idle~": "IDLE+POWERED_DOWN",
    "idle#": "IDLE+POWERING_UP",
}

Record = list[dict[str, object]]


def show_jobs(line: CommandLine, _: str, words: list[str]) -> None:
    server = connect()
    found = [job for text in split(words) for job in changing.named(server, text)]
    if words and not found:
        raise SlurmError("slurm_load_jobs error: Invalid job id specified")
    if not words:
        found = finding.find(server, since=finding.timestamp(time.time() - squeue.REMEMBERED_S))
    shown = found if "_" in "".join(words) else jobs.fold(found)
    cells = {name: _STYLE.cells(_FIELDS[name], shown) for name in _JOB.split()}
    records: list[Record] = []
    for index, job in enumerate(shown):
        absent = {"ArrayJobId", "ArrayTaskId"} if job.array_id is None else set()
        absent |= set() if job.run else {"BatchHost"}
        rows = (filter(lambda name: name not in absent, row.split()) for row in _JOB.split("\n"))
        records.append([{name: cells[name][index] for name in row} for row in rows])
    _print(line, records, "No jobs in the system")


def show_nodes(line: CommandLine, _: str, words: list[str]) -> None:
    known = {node.name: node for node in nodes.fetch(connect())[0]}
    known_as = {**{node.hostname.partition(".")[0]: node for node in known.values()}, **known}
    try:
        names = hostlist.expand(",".join(words)) or list(known)
    except ValueError as error:
        raise UsageError(str(error)) from None
    if unknown := [name for name in names if name not in known_as]:
        raise SlurmError(f"Node {unknown[0]} not found")
    _print(line, (_node(known_as[name]) for name in names), "No nodes in the system")


def show_partitions(line: CommandLine, _: str, words: list[str]) -> None:
    known = {each.name: each for each in nodes.fetch(connect())[1]}
    if unknown := [name for name in words if name not in known]:
        raise SlurmError(f"Partition {unknown[0]} not found")
    _print(line, (_partition(known[name]) for name in words or known), "")


def show_config(line: CommandLine, _: str, words: list[str]) -> None:
    """What tools read of it."""
    settings = {
        "ClusterName": CLUSTER,
        "KillWait": f"{sbatch.KILL_WAIT_S} sec",
        "MaxArraySize": 10_000,
        "MinJobAge": f"{squeue.REMEMBERED_S} sec",
        "SLURM_VERSION": VERSION.split()[1],
    }
    terminal.print_lines(f"{name:23} = {value}" for name, value in settings.items())


def ping(line: CommandLine, _: str, words: list[str]) -> None:
    server = connect()
    server.get("me/")
    terminal.print_lines([f"Slurmctld(primary) at {server.login.url} is UP"])


def _node(node: nodes.Node) -> Record:
    state = _NODE_STATES.get(node.state) or nodes.STATES[node.state].upper()
    return [
        {"NodeName": node.name},
        {"CPUAlloc": node.given_cpus, "CPUTot": node.cpus},
        {"AvailableFeatures": node.features},
        {"ActiveFeatures": node.features},
        {"Gres": node.gres},
        {"NodeAddr": node.document["address"] or node.hostname, "NodeHostName": node.hostname},
        {"RealMemory": node.memory_mb, "AllocMem": node.given_memory_mb},
        {"State": state},
        {"Partitions": ",".join(node.document["partitions"]) or CLUSTER},
        {"CfgTRES": _tres(node.cpus, node.memory_mb, node.gpus)},
        {"AllocTRES": _tres(node.given_cpus, node.given_memory_mb, node.held_gpus)},
        {} if node.takes_jobs else {"Reason": node.reason},
    ]


def _partition(partition: nodes.Partition) -> Record:
    own, limit_s = partition.nodes, partition.max_time_s
    cpus, gpus = sum(node.cpus for node in own), sum((node.gpus for node in own), Counter[str]())
    return [
        {"PartitionName": partition.name},
        {"AllowGroups": "ALL", "AllowAccounts": ",".join(partition.projects) or "ALL"},
        {"Default": "YES" if partition.is_default else "NO"},
        {"MaxTime": formats.long_span(limit_s) if limit_s else "UNLIMITED"},
        {"Nodes": hostlist.compress(node.name for node in own) or "(null)"},
        {"State": "UP", "TotalCPUs": cpus, "TotalNodes": len(own)},
        {"TRES": _tres(cpus, sum(node.memory_mb for node in own), gpus)},
    ]


def _tres(cpus: int, memory_mb: int, gpus: Counter[str]) -> str:
    entries = {
        "cpu": cpus,
        "mem": memory_mb and formats.size(memory_mb / 1024),
        "gres/gpu": sum(gpus.values()),
        **{f"gres/gpu:{name}": count for name, count in gpus.items()},
    }
    return ",".join(f"{name}={value}" for name, value in entries.items() if value)


def _print(line: CommandLine, records: Iterable[Record], if_none: str) -> None:
    between, end = (" ", "\n") if "oneliner" in line else ("\n   ", "\n\n")
    texts = []
    for record in records:
        rows = (" ".join(f"{name}={value}" for name, value in row.items()) for row in record if row)
        texts.append(between.join(map(terminal.plain, rows)) + end)
    terminal.write("".join(texts) or f"{if_none}\n")
