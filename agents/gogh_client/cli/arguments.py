"""The command line's grammar. A subcommand names its handler in `commands` as `module:function`."""

from __future__ import annotations

import argparse
import functools
import os
import re
from collections.abc import Callable, Sequence

from gogh_client.api.references import Reference
from gogh_client.cli import job_arguments
from gogh_client.cli.parsing import Parser
from gogh_common.job_options import values
from gogh_common.job_options.table import OPTIONS

STATES = ("queued", "running", "succeeded", "failed", "cancelled")
SCALE_OPTIONS = ("required_rate", "max_replicas")
UPDATE_OPTIONS = (
    *("time_limit_s", "priority", "dependency", "begin", "name"),
    *("partition", "constraint", "nodelist", "exclude"),
)
SHELLS = ("bash", "zsh", "fish")
BREAKDOWNS = ("user", "project", "job", "node", "gpu-type", "unix-account", "day", "band")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    is_completing = "_ARGCOMPLETE" in os.environ
    # Making every command's options would take longer than most requests do.
    is_chosen = bool(argv) and argv[0] in _COMMANDS and not is_completing
    parser = _build(argv[:1] if is_chosen else list(_COMMANDS))
    if is_completing:
        from gogh_client.cli import completion

        completion.answer(parser, STATES)
    # argparse would take a second -- out of the command too.
    end = list(argv).index("--") if argv[:1] == ["exec"] and "--" in argv else len(argv)
    options, unknown = parser.parse_known_args(argv[:end])
    if argv[end:]:
        options.program += argv[end + 1 :]
    if "words" in options:
        options, unknown = job_arguments.reread(parser, list(argv), options, unknown)
    if unknown:
        options.parser.refuse(unknown[0])
    if options.version:
        options.handler = "account:version"
    if not options.handler:
        parser.error("Give a command, such as submit, run or ls")
    return options


def _build(names: Sequence[str]) -> Parser:
    parser = Parser(prog="gogh", description="Run jobs on a GOGH cluster.")
    parser.add_argument("--version", action="store_true", help="print the version")
    parser.add_argument("--json", action="store_true", help=argparse.SUPPRESS)
    parser.set_defaults(handler=None, parser=parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", prog="gogh")
    for name in names:
        handler, add_options, summary = _COMMANDS[name]
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document"
        )
        command.set_defaults(handler=handler, parser=command, command=name)
        if add_options is not None:
            add_options(command)
    return parser


def _reference(text: str) -> Reference:
    try:
        return Reference.parse(text)
    except ValueError as error:
        raise values.BadValueError(f"{error} `gogh ls` shows them.") from None


def _states(text: str) -> list[str]:
    return values.some_of(STATES, text)


def _estimate(parser: Parser) -> None:
    job_arguments.add_all(parser)
    parser.usage = "%(prog)s [options] [-- COMMAND...]"


def _shell(shell: Parser) -> None:
    job_arguments.add_all(shell)
    shell.usage = "%(prog)s [options] [-- COMMAND...]"
    shell.epilog = "Enter, ~ and . leave it running, and `gogh attach ID` goes back to it."


def _job(parser: Parser) -> None:
    parser.add_argument("job", type=_reference, metavar="ID")


def _rank(parser: Parser) -> None:
    summary = "which of its nodes, or of a service's replicas (default: 0)"
    parser.add_argument("--rank", type=values.whole_number, metavar="N", help=summary)


def _exec(parser: Parser) -> None:
    parser.usage = "%(prog)s [--rank N] ID [-- COMMAND...]"
    _rank(parser)
    _job(parser)
    parser.add_argument("program", nargs="*", help="by default, a shell")


def _forward(forward: Parser) -> None:
    _rank(forward)
    _job(forward)
    summary = "the job's port. By default, it has the same number here if that is free"
    forward.add_argument("port", type=_ports, metavar="[LOCAL:]PORT", help=summary)


def _ports(text: str) -> tuple[int | None, int]:
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([1-9][0-9]{0,4})", text)
    if not match or max(map(int, match.groups("0"))) > 65_535:
        raise values.BadValueError(
            f"{text!r} is not a port such as 8888, or a pair such as 9000:8888."
        )
    return int(match[1]) if match[1] else None, int(match[2])


def _cp(cp: Parser) -> None:
    cp.epilog = "ID:PATH is a path in a job, from its directory: `gogh cp 12:results .`"
    _rank(cp)
    cp.add_argument("sources", nargs="+", metavar="SOURCE")
    cp.add_argument("target", metavar="TARGET")


def _ssh_proxy(parser: Parser) -> None:
    parser.add_argument("host", metavar="gogh-ID")


def _ls(ls: Parser) -> None:
    ls.add_argument("--state", type=_states, action="extend", help=", ".join(STATES))
    ls.add_argument("--project", help="only this project's jobs")
    ls.add_argument("--user", help="only this user's jobs")
    ls.add_argument("--name", metavar="TEXT", help="only jobs with this in their names")
    ls.add_argument("--array", type=values.whole_number, metavar="ID", help="this array's tasks")
    _limit_option(ls, "jobs")


def _show(show: Parser) -> None:
    _job(show)
    add = show.add_mutually_exclusive_group().add_argument
    add("--script", action="store_true", help="print its stored script instead")
    add("--env", action="store_true", help="print its variables, with their values (owner only)")


def _logs(logs: Parser) -> None:
    _job(logs)
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the job ends")
    number = functools.partial(logs.add_argument, type=values.whole_number, metavar="N")
    number("-n", "--tail", help="only the last N lines so far, over all attempts")
    number("--attempt", default=1, help="begin at this attempt, such as a replica's (default: 1)")
    number("--rank", help="which node's output, if the job has several (default: 0)")


def _update(update: Parser) -> None:
    _ids(update, "+")
    update.epilog = (
        "What you do not give stays as it is. A time limit includes the time already used. "
        "--time-limit none removes the limit, and '' a dependency, partition, constraint or list "
        "of nodes. Only a queued job can change its dependency, begin time or nodes."
    )
    job_arguments.add(update, "What to change", (OPTIONS[name] for name in UPDATE_OPTIONS))


def _resubmit(resubmit: Parser) -> None:
    _ids(resubmit, "+")
    resubmit.add_argument("--state", type=_states, action="extend", help="only those in this state")
    resubmit.epilog = "If a job's environment was erased, the copy gets yours."
    add = resubmit.add_argument
    add("--unset", type=values.nonempty, action="append", metavar="NAME", help="drop a variable")
    job_arguments.add(resubmit, "The copy's variables", [OPTIONS["env"]])


def _scale(scale: Parser) -> None:
    _job(scale)
    job_arguments.add(scale, "What to change", (OPTIONS[name] for name in SCALE_OPTIONS))


def _shares(shares: Parser) -> None:
    whose = shares.add_mutually_exclusive_group()
    whose.add_argument("--user", type=values.nonempty, help="only this user's")
    whose.add_argument("--project", type=values.nonempty, help="only this project's")
    for flag, read, summary in (
        ("--shares", values.amount, "set its weight in fair share"),
        ("--max-gpus", values.quota, "set the most GPUs that it may hold, or none"),
        ("--max-priority", values.integer, "set the highest priority that it may ask for"),
    ):
        shares.add_argument(flag, type=read, help=summary, metavar="N", default=argparse.SUPPRESS)


def _drain(drain: Parser) -> None:
    drain.add_argument("--reason", required=True, metavar="TEXT", help="shown to users")
    _node_or_gpu(drain)


def _node_or_gpu(parser: Parser) -> None:
    parser.add_argument("node", type=values.nonempty, metavar="NODE")
    parser.add_argument("--gpu", type=values.whole_number, metavar="INDEX", help="only this GPU")


def _audit(audit: Parser) -> None:
    audit.add_argument("--actor", metavar="USER", help="only what this admin did")
    audit.add_argument("--action", help="such as user.map, or user for all of its kind")
    audit.add_argument("--subject", metavar="TEXT", help="only entries with this in their subject")
    for flag in ("--since", "--until"):
        summary = "a local date or time, or an age such as 7d"
        audit.add_argument(flag, type=values.moment, metavar="WHEN", help=summary)
    _limit_option(audit, "entries")


def _energy(energy: Parser) -> None:
    energy.epilog = (
        "Dates and times are in the site's zone. A date means the start of that day, "
        "so --until 2026-04-01 ends with March."
    )
    for flag, default in (("--since", "30 days before --until"), ("--until", "now")):
        summary = f"a date, a time, or an age such as 7d (default: {default})"
        energy.add_argument(flag, type=values.site_moment, metavar="WHEN", help=summary)
    energy.add_argument("--month", type=values.nonempty, help="such as 2026-03, or this or last")
    energy.add_argument("--by", choices=BREAKDOWNS, help="show this breakdown, with cost and CO2")
    energy.add_argument("--project", type=values.nonempty, help="only this project, by user or job")
    energy.add_argument("--csv", action="store_true", help="print the whole breakdown as CSV")


def _login(login: Parser) -> None:
    login.add_argument("url", metavar="URL", help="such as https://gogh.example.org")
    login.add_argument("--ca-file", metavar="FILE", help="trust this private certificate authority")


def _completion(completion: Parser) -> None:
    completion.add_argument("shell", choices=SHELLS)


def _ids(parser: Parser, nargs: str) -> None:
    summary = "a job, a whole array, or a task such as 12_3"
    parser.add_argument("jobs", type=_reference, metavar="ID", nargs=nargs, help=summary)


def _selection(parser: Parser) -> None:
    parser.epilog = "A job must match every filter. Without ID or --user, only your own jobs match."
    _ids(parser, "*")
    add = parser.add_argument
    add("--name", type=values.nonempty, help="jobs with exactly this name")
    add("--state", type=_states, action="extend", help="jobs in this state")
    add("--project", type=values.nonempty, help="jobs of this project")
    add("--user", type=values.nonempty, help="this user's jobs (admins)")
    add("--all", action="store_const", const=True, help="all of your jobs")


def _limit_option(parser: Parser, what: str) -> None:
    parser.add_argument(
        "--limit",
        type=values.whole_number,
        metavar="N",
        help=f"at most N {what}, 0 for all (default: 50, or all with --json)",
    )


# Each command's handler, the function that adds its options, and its summary.
_COMMANDS: dict[str, tuple[str, Callable[[Parser], None] | None, str]] = {
    "submit": ("submitting:submit", job_arguments.add_all, "Queue a job; print its id."),
    "run": ("running:run", job_arguments.add_all, "Run a job here, with its input and exit code."),
    "shell": ("running:shell", _shell, "Open a terminal in a new job."),
    "attach": ("running:attach", _job, "Go back to a job's terminal, or give it input."),
    "exec": ("executing:execute", _exec, "Run a command, or a shell, inside a running job."),
    "forward": ("forwarding:forward", _forward, "Bring a job's port to this machine."),
    "cp": ("copying:copy", _cp, "Copy files from a job's node, or into a running job."),
    "ssh-config": (
        "openssh:config",
        None,
        "Print the settings by which `ssh gogh-ID` reaches a job.",
    ),
    "ssh-proxy": ("openssh:proxy", _ssh_proxy, "Carry ssh's connection to a job. See ssh-config."),
    "estimate": (
        "estimates:estimate",
        _estimate,
        "Show a job's speed and energy on each GPU type, without submitting it.",
    ),
    "ls": ("listing:ls", _ls, "List jobs, newest first."),
    "show": ("jobs:show", _show, "Show a job's state, placement, speed and energy."),
    "logs": ("following:logs", _logs, "Print a job's output."),
    "cancel": ("changing:change_state", _selection, "Cancel jobs."),
    "hold": ("changing:change_state", _selection, "Keep queued jobs from starting."),
    "release": ("changing:change_state", _selection, "Let held jobs start."),
    "requeue": (
        "changing:requeue",
        functools.partial(_ids, nargs="+"),
        "Queue running or ended jobs again, under the same ids.",
    ),
    "update": ("changing:update", _update, "Change jobs' time limit, priority, nodes or name."),
    "resubmit": ("changing:resubmit", _resubmit, "Queue jobs again; print the new ids."),
    "erase-env": (
        "changing:erase_environments",
        _selection,
        "Erase the values of ended jobs' environments now.",
    ),
    "scale": ("jobs:scale", _scale, "Change a service's rate or maximum replicas."),
    "nodes": (
        "cluster:nodes",
        None,
        "List the nodes, with their GPUs, cores, memory, partitions and features.",
    ),
    "energy": ("energy:energy", _energy, "Show the GPUs' energy and its cost over a period."),
    "shares": ("site:shares", _shares, "Show fair shares, quotas and use; admins set them."),
    "drain": ("cluster:drain", _drain, "Start no more jobs on a node or GPU (admins)."),
    "resume": ("cluster:resume", _node_or_gpu, "Put a drained node or GPU back (admins)."),
    "audit": ("site:audit", _audit, "List what admins did, newest first (admins)."),
    "login": ("account:login", _login, "Save a token, from a prompt or standard input."),
    "logout": ("account:logout", None, "Forget the saved token."),
    "slurm-path": (
        "account:slurm_path",
        None,
        "Print the folder that holds sbatch, squeue and the rest, for your PATH.",
    ),
    "completion": ("account:completion", _completion, "Print a shell's completion script."),
}
