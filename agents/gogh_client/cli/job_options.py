"""The options that describe a job. A template's keys are the same, less the dashes."""

from __future__ import annotations

import argparse
from typing import Any

from gogh_client.cli import values


class _Group:
    """Options under one heading of the help. One that was not given is None."""

    def __init__(self, parser: argparse.ArgumentParser, title: str) -> None:
        self._group = parser.add_argument_group(title)
        self.actions: list[argparse.Action] = []

    def add(self, flag: str, metavar: str, summary: str, **options: Any) -> None:
        self._append(flag, metavar=metavar, help=summary, **options)

    def switch(self, flag: str, summary: str, const: bool = True, **options: Any) -> None:
        self._append(flag, help=summary, action="store_const", const=const, **options)

    def either(self, flag: str, summary: str, dest: str) -> None:
        self._append(flag, help=summary, action=argparse.BooleanOptionalAction, dest=dest)

    def _append(self, flag: str, **options: Any) -> None:
        self.actions.append(self._group.add_argument(flag, **options))


def add_to(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    sections = {
        "the job": _identity,
        "what it needs": _needs,
        "its speed": _speed,
        "when it runs": _timing,
        "how it ends": _ending,
        "checkpoints and services": _kinds,
    }
    actions = []
    for title, fill in sections.items():
        group = _Group(parser, title)
        fill(group)
        actions += group.actions
    return actions


def add_scale_to(parser: argparse.ArgumentParser) -> None:
    _scale(_Group(parser, "what to change"))


def _identity(group: _Group) -> None:
    add = group.add
    add("--name", "NAME", "shown in lists (default: the workload's)")
    add("--project", "NAME", "default: your default project")
    add("--directory", "PATH", "where it runs (default: here)")
    group.switch("--new-directory", "run it in a new directory on the node, as the web form does")
    add("--env", "NAME=VALUE", "set a variable; repeatable", type=values.variable, action="append")
    group.switch("--clean-env", "do not pass on your environment")
    add("--output", "PATH", "also write its output here; %%j is its id, %%A_%%a an array's task")
    add("--error", "PATH", "write its standard error here, and not to --output")
    group.switch("--slurm", "treat it as a batch script, even with no #SBATCH lines")
    add("--idempotency-key", "KEY", "repeating the submission with this key gives the same job")


def _needs(group: _Group) -> None:
    add = group.add
    add("--gpus", "N", "how many GPUs, or a range such as 2-8 (default: 1)", type=values.gpu_counts)
    add(
        "--gpu-type",
        "TYPE",
        "types that it may use; repeat it, or separate them by commas (default: any)",
        dest="gpu_types",
        type=values.names,
        action="extend",
    )
    add(
        "--nodes",
        "N",
        "its GPUs are in equal parts on exactly N nodes, or a range such as 2-4",
        type=values.gpu_counts,
    )
    add(
        "--max-nodes",
        "N",
        "its GPUs may be in equal parts on up to N nodes (default: 1)",
        type=values.whole_number,
    )
    add(
        "--gpu-memory",
        "GB",
        "its peak on one GPU, such as 12, 12G or 500M",
        dest="gpu_memory_gb",
        type=values.memory_gb,
    )
    add(
        "--cpus",
        "N",
        "exactly this many cores on each node (default: what it needs)",
        type=values.whole_number,
    )
    add(
        "--memory",
        "GB",
        "exactly this much host memory on each node, such as 32G; holding more ends it",
        dest="memory_gb",
        type=values.memory_gb,
    )
    add(
        "--dataset-size",
        "GB",
        "the size of the data that it reads (default: as its reads show)",
        dest="dataset_gb",
        type=values.memory_gb,
    )
    group.switch(
        "--no-profile",
        "never vary its cores, and keep its GPUs' share of the node",
        dest="profile",
        const=False,
    )
    group.either(
        "--share",
        "whether it may share a GPU (default: only if checkpointable or limited to an hour)",
        dest="may_share",
    )


def _speed(group: _Group) -> None:
    add = group.add
    add("--model", "NAME", "the workload's name in the Catalog (default: worked out by GOGH)")
    add("--batch-size", "N", "default: the command's batch-size flag", type=values.whole_number)
    add("--total-work", "STEPS", "how many steps the whole job takes", type=values.amount)
    add(
        "--min-speed",
        "SPEED",
        "a floor in steps a second, or a share of its best speed such as 80%%",
        type=values.speed_floor,
    )
    add(
        "--deadline",
        "WHEN",
        "when its --total-work should be done: in 36h, say, or at 2026-03-01T14:00",
        type=values.deadline,
    )
    add("--progress-pattern", "REGEX", "reads its speed, by a group named step or rate")


def _timing(group: _Group) -> None:
    add = group.add
    add(
        "--array",
        "INDICES",
        "a task for each index, such as 0-99, 1,5,9 or 0-99:2%%10 (10 at once)",
    )
    add("--dependency", "JOBS", "wait for others, such as afterok:12:13, afterany:14 or singleton")
    add("--priority", "N", "-100 to 100; above 0 needs a grant (default: 0)", type=values.integer)
    group.either("--hold", "keep it from starting until `gogh release`", dest="held")


def _ending(group: _Group) -> None:
    add = group.add
    add(
        "--time-limit",
        "TIME",
        "such as 90s, 30m, 2h, 7d or H:M:S (default: none)",
        dest="time_limit_s",
        type=values.duration_s,
    )
    add("--warning-signal", "NAME", "a signal, such as USR1, that comes before the time limit")
    add(
        "--warning-time",
        "TIME",
        "how long before the limit (default: 60s)",
        dest="warning_s",
        type=values.grace_s,
    )
    add(
        "--warning-to",
        "WHOM",
        "all of its processes (default), the command alone, or srun's steps",
        choices=("all", "command", "steps"),
    )
    add(
        "--stop-grace",
        "TIME",
        "from TERM to KILL (default: 10s, or 30s for a batch script)",
        dest="stop_grace_s",
        type=values.grace_s,
    )
    add("--retries", "N", "run it again up to N times if it fails", type=values.whole_number)
    group.either(
        "--requeue",
        "running twice is harmless, so run it again when its node is silent; or never run it again "
        "after its node is lost (default: once its first run is known to be gone)",
        dest="requeue",
    )
    add(
        "--mail-on",
        "EVENTS",
        f"mail you at any of {', '.join(values.MAIL_EVENTS)}, separated by commas",
        type=values.mail_events,
        action="extend",
    )


def _kinds(group: _Group) -> None:
    add = group.add
    group.switch(
        "--checkpointable", "it saves its state when warned and resumes from it, so it may be moved"
    )
    add(
        "--checkpoint-dir",
        "PATH",
        "its GOGH_CHECKPOINT_DIR (default: gogh-checkpoints/ID in its directory)",
        dest="checkpoint_directory",
    )
    add("--checkpoint-signal", "NAME", "the warning: TERM (default), INT, HUP, USR1 or USR2")
    add(
        "--checkpoint-grace",
        "TIME",
        "from the warning to TERM (default: 2m)",
        dest="checkpoint_grace_s",
        type=values.grace_s,
    )
    group.switch("--service", "it has no end, and runs as replicas that each get a GOGH_PORT")
    _scale(group)
    add(
        "--health-path",
        "PATH",
        "a replica is listed once this HTTP path answers with success (default: once it listens)",
    )
    add(
        "--drain",
        "TIME",
        "the longest that a retired replica may finish its connections before TERM (default: 30s)",
        dest="drain_s",
        type=values.drain_s,
    )


def _scale(group: _Group) -> None:
    group.add(
        "--rate",
        "RATE",
        "what a service's replicas must do together, per second",
        dest="required_rate",
        type=values.amount,
    )
    group.add(
        "--max-replicas",
        "N",
        "the most replicas that a service may have (at first, 1)",
        type=values.whole_number,
    )
