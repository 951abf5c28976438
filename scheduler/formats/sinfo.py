"""Reads a Slurm site's partitions, features and names of GPU types from `sinfo`'s output."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from gogh_common import hostlist
from gogh_common.sbatch import values
from scheduler.formats.sinfo_table import FEATURE_COLUMNS, NODE_COLUMNS, Line, read_lines
from scheduler.formats.text_files import quoted

_NOTHING = ("", "(null)", "n/a", "N/A")
_MOST_NAMES = 1_000_000
# The default table cuts the seconds off a limit of ten days or more. They are always 00.
_TIME_LIMIT = re.compile(r"(\d+-\d\d:\d\d)(?::\d{0,2})?|((?:\d+:)?\d+:\d\d|infinite|unlimited)")
_GPUS = re.compile(r"gpu(?::(?!no_consume|\d+$)([^:]+))?(?::no_consume)?(?::\d+)?")


@dataclass
class SlurmPartition:
    """`max_time_s` counts only if it `has_time`. `groups` is empty if all may use it."""

    nodes: set[str] = field(default_factory=set)
    is_default: bool = False
    has_time: bool = False
    max_time_s: int | None = None
    groups: str = ""
    state: str = "up"


@dataclass
class SlurmSite:
    """Each feature and nickname has its nodes. The `_told` nodes are those that had that column.

    A nickname on a node with several tells nothing of which GPU it names, and is `unclear`.
    """

    partitions: dict[str, SlurmPartition] = field(default_factory=dict)
    features: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    nicknames: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    unclear_nicknames: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)
    nodes_with_features_told: set[str] = field(default_factory=set)
    nodes_with_gres_told: set[str] = field(default_factory=set)


def parse_sinfo(path: Path, text: str) -> SlurmSite:
    """`path` only names the text in messages."""
    site, names_read = SlurmSite(), 0
    for line in read_lines(path, text):
        nodes = _nodes(line)
        if (names_read := names_read + len(nodes)) > _MOST_NAMES:
            raise line.error(f"the lines so far name more than {_MOST_NAMES:,} nodes")
        site.nodes.update(nodes)
        if line.cells.get("PARTITION", "") not in _NOTHING:
            _add_partition(site, line, nodes)
        if column := next((name for name in FEATURE_COLUMNS if name in line.cells), None):
            site.nodes_with_features_told.update(nodes)
            for name in _entries(line, column):
                site.features[name.lower()].update(nodes)
        if "GRES" in line.cells:
            site.nodes_with_gres_told.update(nodes)
            _add_nicknames(site, line, nodes)
    if not site.nodes or not (site.partitions or site.features or site.nicknames):
        raise Line(str(path), {}).error("names no node with a partition, a feature or a GPU type")
    site.unclear_nicknames -= site.nicknames.keys()
    return site


def _nodes(line: Line) -> list[str]:
    column = next((name for name in NODE_COLUMNS if name in line.cells), None)
    if column is None:
        raise line.error("has no column NODELIST")
    try:
        nodes = hostlist.expand(",".join(_entries(line, column)))
    except ValueError:
        raise line.error(f"{column} {quoted(line.cells[column])} is no list of nodes") from None
    count = line.cells.get("NODES", "")
    if count.isascii() and count.isdecimal() and count != str(len(nodes)):
        raise line.error(f"NODES is {count}, but {column} names {len(nodes)}")
    return nodes


def _entries(line: Line, column: str) -> list[str]:
    """Without a GRES's sockets, as in gpu:a100:4(S:0,1)."""
    cell = line.cells[column]
    entries = [] if cell in _NOTHING else re.sub(r"\([^()]*\)", "", cell).split(",")
    if any(not entry or "(" in entry for entry in entries):
        raise line.error(f"{column} {quoted(cell)} has been cut short")
    return entries


def _add_partition(site: SlurmSite, line: Line, nodes: list[str]) -> None:
    name = line.cells["PARTITION"]
    partition = site.partitions.setdefault(name.removesuffix("*"), SlurmPartition())
    partition.nodes.update(nodes)
    partition.is_default |= name.endswith("*")
    if (limit := line.cells.get("TIMELIMIT", "")) not in _NOTHING:
        if not (found := _TIME_LIMIT.fullmatch(limit.lower())):
            raise line.error(f"TIMELIMIT {quoted(limit)} is not infinite or [D-][H:]MM:SS")
        try:
            partition.max_time_s = values.time_limit_s(found[1] or found[2])
        except ValueError:
            raise line.error(f"TIMELIMIT {quoted(limit)} is out of range") from None
        partition.has_time = True
    if (groups := line.cells.get("GROUPS", "all")).lower() != "all":
        partition.groups = groups
    if (state := line.cells.get("AVAIL", "")).startswith(("down", "drain", "inact")):
        partition.state = state


def _add_nicknames(site: SlurmSite, line: Line, nodes: list[str]) -> None:
    names = set()
    for entry in _entries(line, "GRES"):
        if entry.partition(":")[0] == "gpu":
            if not (found := _GPUS.fullmatch(entry)):
                raise line.error(f"GRES {quoted(entry)} is not gpu[:TYPE]:COUNT")
            names.add((found[1] or "").lower())
    for name in names - {""}:
        if len(names) == 1:
            site.nicknames[name].update(nodes)
        else:
            site.unclear_nicknames.add(name)
