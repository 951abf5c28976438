"""The command line's grammar. A subcommand names its handler as `module:function`."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from gogh_client.cli import values
from gogh_client.cli.errors import UsageError

_JOB_USAGE = "%(prog)s [options] -- COMMAND...\n       %(prog)s [options] SCRIPT [ARGUMENT...]"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        self.flags: list[str] = []
        # An abbreviation that works today would break when a later release adds an option.
        super().__init__(allow_abbrev=False, **options)

    def add_argument(self, *names: Any, **options: Any) -> argparse.Action:
        self.flags += [name for name in names if name.startswith("--")]
        return super().add_argument(*names, **options)

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").rstrip(".")
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def refuse(self, word: str) -> NoReturn:
        if not word.startswith("-"):
            self.error(f"Unexpected argument {word!r}")
        import difflib

        flag = word.partition("=")[0]
        longer = [known for known in self.flags if known.startswith(flag)]
        similar = longer or difflib.get_close_matches(flag, self.flags, n=1)
        hint = f" (did you mean {' or '.join(similar[:3])}?)" if similar else ""
        self.error(f"No such option: {flag}{hint}")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _build()
    options, unknown = parser.parse_known_args(argv)
    if unknown:
        options.parser.refuse(unknown[0])
    if options.version:
        options.handler = "account:version"
    if not options.handler:
        parser.error("Give a command, such as submit, run or ls")
    return options


def _build() -> _Parser:
    parser = _Parser(prog="gogh", description="Run jobs on a GOGH cluster.")
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(handler=None, parser=parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", prog="gogh")

    def command(name: str, handler: str, summary: str, usage: str | None = None) -> _Parser:
        added = commands.add_parser(name, help=summary, description=summary, usage=usage)
        added.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document"
        )
        added.set_defaults(handler=handler, parser=added)
        return added

    _job_options(command("submit", "submitting:submit", "Queue a job; print its id.", _JOB_USAGE))
    _job_options(
        command("run", "running:run", "Submit, follow the log, exit with its code.", _JOB_USAGE)
    )
    _job_options(
        command(
            "estimate",
            "estimates:estimate",
            "Show a job's speed and energy on each GPU type, without submitting it.",
            "%(prog)s [options] [-- COMMAND...]",
        )
    )
    _list_options(command("ls", "jobs:ls", "List jobs, newest first."))

    show = command("show", "jobs:show", "Show a job's state, placement, speed and energy.")
    show.add_argument("id", type=values.job_id, metavar="ID")

    logs = command("logs", "following:logs", "Print a job's output.")
    logs.add_argument("id", type=values.job_id, metavar="ID")
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    logs.add_argument(
        "--attempt",
        type=values.whole_number,
        default=1,
        metavar="N",
        help="begin at this attempt, such as another replica's (default: 1)",
    )
    logs.add_argument(
        "--rank",
        type=values.whole_number,
        metavar="N",
        help="which node's output, of a job on several (default: 0)",
    )

    scale = command("scale", "jobs:scale", "Change a service's rate or its most replicas.")
    scale.add_argument("id", type=values.job_id, metavar="ID")
    _scale_options(scale)

    cancel = command("cancel", "jobs:cancel", "Cancel jobs.")
    cancel.add_argument("ids", type=values.job_id, metavar="ID", nargs="+")

    command(
        "nodes",
        "cluster:nodes",
        "List the nodes, their GPUs, and how their cores and memory are shared.",
    )

    energy = command("energy", "cluster:energy", "Show the GPUs' energy over a period.")
    for flag, default in (("--since", "30 days before --until"), ("--until", "now")):
        summary = f"a date, a time, or an age such as 7d (default: {default})"
        energy.add_argument(flag, type=values.moment, metavar="WHEN", help=summary)

    login = command("login", "account:login", "Save a token, from a prompt or standard input.")
    login.add_argument("url", metavar="URL", help="such as https://gogh.example.org")
    command("logout", "account:logout", "Forget the saved token.")
    return parser


def _list_options(parser: _Parser) -> None:
    add = parser.add_argument
    add("--state", type=values.states, action="extend", help=", ".join(values.STATES))
    add("--project", help="only this project's jobs")
    add("--user", help="only this user's jobs")
    add(
        "--limit",
        type=values.whole_number,
        metavar="N",
        help="at most N jobs, 0 for all (default: 50, or all with --json)",
    )


def _job_options(parser: _Parser) -> None:
    def add(flag: str, metavar: str, summary: str, **options: Any) -> None:
        parser.add_argument(flag, metavar=metavar, help=summary, **options)

    add("--name", "NAME", "shown in lists (default: the workload's)")
    add("--project", "NAME", "default: your default project")
    add("--gpus", "N", "how many GPUs, or a range such as 2-8 (default: 1)", type=values.gpu_counts)
    add(
        "--max-nodes",
        "N",
        "its GPUs may be in equal parts on up to N nodes (default: 1)",
        type=values.whole_number,
    )
    add(
        "--gpu-type",
        "TYPE",
        "types that it may use; repeat it, or separate them by commas (default: any)",
        dest="gpu_types",
        type=values.names,
        action="extend",
    )
    add("--model", "NAME", "the workload's name in the Catalog (default: the script's name)")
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
    add(
        "--time-limit",
        "TIME",
        "such as 90s, 30m, 2h, 7d or H:M:S (default: none)",
        dest="time_limit_s",
        type=values.duration_s,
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
    parser.add_argument(
        "--no-profile",
        dest="profile",
        action="store_const",
        const=False,
        help="never vary its cores, and keep its GPUs' share of the node",
    )
    parser.add_argument(
        "--share",
        dest="may_share",
        action=argparse.BooleanOptionalAction,
        help="whether it may share a GPU (default: only if checkpointable or limited to an hour)",
    )
    add("--directory", "PATH", "where it runs (default: here)")
    add("--env", "NAME=VALUE", "set a variable; repeatable", type=values.variable, action="append")
    parser.add_argument("--clean-env", action="store_true", help="do not pass on your environment")
    add(
        "--stop-grace",
        "TIME",
        "from TERM to KILL (default: 10s)",
        dest="stop_grace_s",
        type=values.grace_s,
    )
    add("--progress-pattern", "REGEX", "reads its speed, by a group named step or rate")
    add("--idempotency-key", "KEY", "repeating the submission with this key gives the same job")
    parser.add_argument(
        "--checkpointable",
        action="store_const",
        const=True,
        help="it saves its state when warned and resumes from it, so it may be moved",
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
    parser.add_argument(
        "--service",
        action="store_const",
        const=True,
        help="it has no end, and runs as replicas that each get a GOGH_PORT",
    )
    _scale_options(parser)
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _scale_options(parser: _Parser) -> None:
    parser.add_argument(
        "--rate",
        dest="required_rate",
        type=values.amount,
        metavar="RATE",
        help="what a service's replicas must do together, per second",
    )
    parser.add_argument(
        "--max-replicas",
        type=values.whole_number,
        metavar="N",
        help="the most replicas that a service may have (at first, 1)",
    )
