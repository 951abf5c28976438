"""`sinfo`: a row for each set of nodes that are alike in all the fields that are shown."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gogh_client.cli.errors import UsageError
from gogh_client.slurm import formats, nodes
from gogh_client.slurm.command_line import CLUSTER, CommandLine
from gogh_client.slurm.connecting import connect
from gogh_client.slurm.formats import Heading
from gogh_client.slurm.nodes import Node, Partition
from gogh_common import hostlist

_HONOURED = """
    a/all d/dead e/exact o/format= O/Format= helpformat helpFormat hide R/list-reasons local l/long
    noconvert N/Node n/nodes= h/noheader p/partition= r/responding S/sort= t/states= s/summarize
"""
_LACKING = "federation F/future i/iterate= json? T/reservation yaml?"
_VARIABLES = {**formats.VARIABLES, "PARTITION": "partition"}
# By the option that chooses it: the usual format, and that of --long.
_FORMATS = {
    "list-reasons": ("%20E %9u %19H %N", "%20E %12U %19H %6t %N"),
    "summarize": ("%#P %.5a %.10l %.16F %N",) * 2,
    "Node": ("%#N %.6D %.#P %6t", "%#N %.6D %.#P %.11T %4c %.6m %.8f %20E"),
    "": ("%#P %.5a %.10l %.6D %.6t %N", "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
}
# The short states that each word of --states stands for.
_STATES = {
    **{name: {short} for short, long in nodes.STATES.items() for name in (short, long)},
    **dict.fromkeys(("alloc", "allocated"), frozenset({"alloc", "mix"})),
    **dict.fromkeys(("down", "no_respond"), frozenset({"down*"})),
    **dict.fromkeys(("comp", "completing", "fail", "future", "maint", "resv", "unk"), frozenset()),
    **dict.fromkeys(("power_down", "powered_down"), frozenset({"idle~"})),
    "powering_up": {"idle#"},
    "idle": {"idle", "idle~", "idle#"},
    "drain": {"drain", "drng"},
    "all": set(nodes.STATES),
}


class _Row(NamedTuple):
    """`node` is its first, and None in the row of a partition that has no node to show."""

    partition: Partition
    node: Any
    nodes: dict[str, Node]


def _headed(readers: dict[str, Callable[[_Row], Any]]) -> dict[Heading, Callable[[_Row], Any]]:
    return {one: read for written, read in readers.items() for one in Heading.all_in(written)}


def _time_limit(row: _Row) -> str:
    limit_s = row.partition.max_time_s
    return formats.short_span(limit_s) if limit_s else "infinite"


def _tally(given: int, idle: int, total: int) -> str:
    return f"{given}/{idle}/{total - given - idle}/{total}"


def _node_tally(row: _Row) -> str:
    states = [node.state for node in row.nodes.values()]
    busy = sum(map(states.count, ("mix", "alloc", "drng")))
    return _tally(busy, sum(state.startswith("idle") for state in states), len(states))


def _cpu_tally(row: _Row) -> str:
    own = row.nodes.values()
    idle = sum(node.cpus - node.given_cpus for node in own if node.takes_jobs)
    return _tally(sum(node.given_cpus for node in own), idle, sum(node.cpus for node in own))


_OF_PARTITIONS = _headed(
    {
        "P/Partition:PARTITION": lambda row: row.partition.name + "*" * row.partition.is_default,
        "R/PartitionName:PARTITION": lambda row: row.partition.name,
        "l/Time:TIMELIMIT": _time_limit,
        "L/DefaultTime:DEFAULTTIME": lambda _: "n/a",
        "a/Available:AVAIL": lambda _: "up",
        "s/Size:JOB_SIZE": lambda _: "1-infinite",
        "r/Root:ROOT": lambda _: "no",
        "h/OverSubscribe:OVERSUBSCRIBE": lambda _: "NO",
        "g/Groups:GROUPS": lambda _: "all",
        "V/Cluster:CLUSTER": lambda _: CLUSTER,
    }
)
_OF_NODES = _headed(
    {
        "t/StateCompact:STATE": lambda row: row.node.state,
        "T/StateLong:STATE": lambda row: nodes.STATES[row.node.state],
        "E/Reason:REASON": lambda row: row.node.reason,
        "u/User:USER U/UserLong:USER H/TimeStamp:TIMESTAMP": lambda _: "Unknown",
        "n/NodeHost:HOSTNAMES": lambda row: row.node.hostname,
        "o/NodeAddr:NODE_ADDR": lambda row: row.node.document["address"] or row.node.hostname,
        "c/CPUs:CPUS": lambda row: row.node.cpus,
        "m/Memory:MEMORY": lambda row: row.node.memory_mb,
        "AllocMem:ALLOCMEM": lambda row: row.node.given_memory_mb,
        # GOGH does not read these, and Slurm writes this where it has no reading.
        "e/FreeMem:FREE_MEM O/CPUsLoad:CPU_LOAD": lambda _: "N/A",
        "f/Features:AVAIL_FEATURES b/features_act:ACTIVE_FEATURES": lambda row: row.node.features,
        "G/Gres:GRES": lambda row: row.node.gres,
        "GresUsed:GRES_USED": lambda row: row.node.used_gres,
    }
)
_TOTALS = _headed(
    {
        "N/NodeList:NODELIST": lambda row: hostlist.compress(row.nodes),
        "D/Nodes:NODES": lambda row: len(row.nodes),
        "F/NodeAIOT:NODES(A/I/O/T)": _node_tally,
        "A/NodeAI:NODES(A/I)": lambda row: _node_tally(row).rsplit("/", 2)[0],
        "C/CPUsState:CPUS(A/I/O/T)": _cpu_tally,
    }
)
_FIELDS = {**_OF_PARTITIONS, **_OF_NODES, **_TOTALS}


def main(words: list[str]) -> None:
    variables = {f"SINFO_{name}": option for name, option in _VARIABLES.items()}
    line = CommandLine(words, _HONOURED, _LACKING, variables)
    if "helpformat" in line or "helpFormat" in line:
        formats.print_fields(_FIELDS)
        return
    line.refuse_words()
    chosen = next(name for name in _FORMATS if name in line or not name)
    layout = formats.Layout.read(line, _FORMATS[chosen]["long" in line], _FIELDS)
    rows = _rows(line, [column.heading for column in layout.columns])
    order = line.listed("sort") or (["N"] if "Node" in line else [])
    formats.sort(rows, order, {heading: _reader(heading, None) for heading in _FIELDS})
    if "long" in line and "noheader" not in line:
        formats.print_date()
    layout.print(lambda heading: map(str, map(_reader(heading), rows)), "noheader" not in line)


def _reader(heading: Heading, missing: str | None = "n/a") -> Callable[[_Row], Any]:
    return lambda row: _FIELDS[heading](row) if row.node or heading not in _OF_NODES else missing


def _rows(line: CommandLine, shown: list[Heading]) -> list[_Row]:
    states, names = _states(line), line.hosts("nodes")
    telling = [_reader(heading) for heading in shown if heading not in _TOTALS]
    has_partitions = any(heading in _OF_PARTITIONS for heading in shown)
    rows: dict[tuple, _Row] = {}
    for partition in nodes.fetch(connect())[1]:
        if "partition" in line and partition.name not in line.listed("partition"):
            continue
        own = [node for node in partition.nodes if node.state in states]
        own = [node for node in own if not names or names & {node.name, node.hostname}]
        for node in own:
            row = _Row(partition, node, {})
            apart = (partition.name, node.name) if "Node" in line else ()
            alike = (*apart, *(read(row) for read in telling))
            rows.setdefault(alike, row).nodes[node.name] = node
        if not own and has_partitions and "Node" not in line:
            rows[(partition,)] = _Row(partition, None, {})
    return list(rows.values())


def _states(line: CommandLine) -> Iterable[str]:
    words = [word.lower() for word in line.listed("states")] or ["all"]
    if unknown := [word for word in words if word not in _STATES]:
        raise UsageError(f"Invalid state {unknown[0]}. GOGH has {', '.join(nodes.STATES)}.")
    states = {state for word in words for state in _STATES[word]}
    if "list-reasons" in line:
        states &= {"drain", "drng", "down*"}
    if "dead" in line:
        states &= {"down*"}
    return states - {"down*"} if "responding" in line else states
