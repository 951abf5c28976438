"""Makes up a site for a batch script's header, and asks the real Slurm what the job gets there.

Only Slurm reads the header here, so GOGH's own reading has no say in what counts as right.
"""

import math
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path

from scheduler.formats.sinfo_table import COMMAND
from scheduler.hardware import find_spec
from tests.slurm import real_slurm
from tests.slurm.real_slurm import run

NODE_GPUS, NODE_CORES, NODE_MEMORY_MB = 8, 256, 2_000_000
_GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
# These need a site's accounting. Their nodes get a feature of the same name in its place.
_OF_A_SITE = re.compile(
    r"^#SBATCH +(?:--clusters?|--reservation|-M)[= ]+([\w.-]+).*$", re.MULTILINE
)
_HARMLESS_FILES = ("--output=/dev/null", "--error=/dev/null", "--chdir=/")
_LONGEST_WAIT_S = 30
_ANY_SITE = "NodeName=n1 NodeAddr=127.0.0.1\nPartitionName=any Nodes=n1\n"


class RefusedError(Exception):
    """Slurm does not run the header."""


@dataclass(frozen=True)
class Node:
    name: str
    card: str
    nickname: str
    partitions: tuple[str, ...]
    features: tuple[str, ...]


@dataclass(frozen=True)
class Verdict:
    """`options` are sbatch's reading of the header, and `job` is scontrol's, with its variables."""

    options: dict[str, str]
    right: list[Node]
    decoys: list[Node]
    sinfo: str
    job: dict[str, str]

    @property
    def counts_gpus(self) -> bool:
        return any(
            "gpu" in f"{name}{self.options[name]}" for name in self.options.keys() & _GPU_OPTIONS
        )


def judge(header: str) -> Verdict:
    named_sets = tuple(_OF_A_SITE.findall(header))
    header = _OF_A_SITE.sub("", header)
    with real_slurm.running_as(_ANY_SITE, "", []):
        options = _options(header)
        listed, excluded = _hosts(options.get("nodelist")), _hosts(options.get("exclude"))
    right, decoys = _nodes(options, named_sets, listed, excluded)
    configuration, gres = _configuration(options, [*right, *decoys])
    with real_slurm.running_as(configuration, gres, [node.name for node in right]) as folder:
        sinfo = run("sh", "-c", COMMAND).stdout
        return Verdict(options, right, decoys, sinfo, _job(header, folder))


def _options(header: str) -> dict[str, str]:
    said = run("sbatch", "-v", "--test-only", input=header).stderr
    if "defined options" not in said:
        raise RefusedError(said.strip().splitlines()[0])
    options = dict(re.findall(r"^sbatch: ([a-z-]+) *: (.*)$", said, re.MULTILINE))
    for name in ("partition", "account"):
        if re.search(r"[{$<]", options.get(name, "")):
            raise RefusedError(f"--{name} is a placeholder, which no site has")
    return options


def _hosts(text: str | None) -> list[str]:
    return run("scontrol", "show", "hostnames", text).stdout.split() if text else []


def _nodes(
    options: dict[str, str], named_sets: tuple[str, ...], listed: list[str], excluded: list[str]
) -> tuple[list[Node], list[Node]]:
    """The nodes that the job may get, and for each thing that it asks, some that lack only that."""
    partitions = tuple(options.get("partition", "main").split(","))
    constraint = re.sub(r"\*\d+", "", options.get("constraint", ""))
    features = (*re.findall(r"[^&|,()\[\]]+", constraint), *named_sets)
    asked = ",".join(options.get(name, "") for name in _GPU_OPTIONS[1:])
    asked += "," + ",".join(re.findall(r"gpu:([^,]+)", options.get("gres", "")))
    nickname = "".join(re.findall(r"(?:^|,)([\w.-]*[A-Za-z][\w.-]*|\d+(?=:))", asked)[:1])
    card = next((name for name in (nickname, *features) if name and find_spec(name)), "a100-80gb")
    other_card = "p100" if "k80" in card else "k80"

    count = len(listed) or _node_count(options)
    fitting = Node("", card, nickname, partitions, features)
    groups = {"elsewhere": replace(fitting, partitions=("elsewhere",))}
    if set(features) - {"gpu"}:  # which every node with a GPU has
        groups["featureless"] = replace(fitting, card=card if nickname else other_card, features=())
    if nickname:
        groups["othercard"] = replace(fitting, card=other_card, nickname="other")
    if listed:
        groups["unlisted"] = fitting
    right = listed or [f"right{index}" for index in range(count)]
    decoys = [
        replace(groups[why], name=f"{why}{index}") for why in groups for index in range(count)
    ]
    decoys += [replace(fitting, name=name) for name in excluded]
    return [replace(fitting, name=name) for name in right], decoys


def _node_count(options: dict[str, str]) -> int:
    """Enough, however Slurm chooses to spread the job."""

    def number(name: str) -> int:
        return int(re.split("[-:]", options.get(name, "1"))[-1])

    if "nodes" in options:
        return number("nodes")
    if "ntasks-per-node" in options:
        return math.ceil(number("ntasks") / number("ntasks-per-node"))
    return max(1, min(8, number("ntasks")), math.ceil(number("gpus") / NODE_GPUS))


def _configuration(options: dict[str, str], nodes: list[Node]) -> tuple[str, str]:
    others = sorted(set(re.findall(r"gres:([\w-]+)", options.get("gres", ""))) - {"gpu"})
    lines = [f"GresTypes={','.join(['gpu', *others])}", "MaxArraySize=1000001"]
    if licenses := re.findall(r"([\w@.-]+)(?::\d+)?", options.get("licenses", "")):
        lines.append(f"Licenses={','.join(f'{name}:9999' for name in licenses)}")
    gres = [f"Name={name} Count=1P" for name in others]
    for port, node in enumerate(nodes, start=17001):
        gpus = ":".join(filter(None, ("gpu", node.nickname, str(NODE_GPUS))))
        lines.append(
            f"NodeName={node.name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} "
            f"Sockets=2 CoresPerSocket={NODE_CORES // 2} RealMemory={NODE_MEMORY_MB} "
            f"TmpDisk=9999999 Gres={','.join([gpus, *(f'{name}:1P' for name in others)])} "
            + (f"Features={','.join(node.features)}" if node.features else "")
        )
    kind = f"Type={nodes[0].nickname}" if nodes[0].nickname else ""
    gres.append(f"Name=gpu {kind} File={{home}}/gpu[0-{NODE_GPUS - 1}]")
    default = "elsewhere" if "partition" in options else "main"
    for name in dict.fromkeys(name for node in nodes for name in node.partitions):
        members = ",".join(node.name for node in nodes if name in node.partitions)
        lines.append(f"PartitionName={name} Nodes={members} {'Default=YES' * (name == default)}")
    return "\n".join([*lines, ""]), "\n".join([*gres, ""])


def _job(header: str, folder: Path) -> dict[str, str]:
    seen = folder / "seen"
    body = f"/usr/bin/env > {seen}$$; /bin/mv {seen}$$ {seen}; exec /bin/sleep 60\n"
    answer = run("sbatch", "--parsable", *_HARMLESS_FILES, input=header + body)
    if answer.returncode:
        raise RefusedError(answer.stderr.strip().splitlines()[0])
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while not seen.exists():
        if time.monotonic() > deadline:
            raise RefusedError(f"it never starts: {run('squeue', '-ho%r').stdout.split()}")
        time.sleep(0.1)
    variables = dict(re.findall(r"^(SLURM_\w+)=(.*)$", seen.read_text(), re.MULTILINE))
    shown = run("scontrol", "show", "job", variables["SLURM_JOB_ID"]).stdout
    run("scancel", answer.stdout.strip())
    while run("squeue", "-h").stdout and time.monotonic() < deadline:
        time.sleep(0.1)
    return {**dict(re.findall(r"(\S+?)=(\S*)", shown)[::-1]), **variables}
