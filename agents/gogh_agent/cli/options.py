"""The command line of `gogh-agent`, and of its commands `join`, `unit` and `doctor`."""

from __future__ import annotations

import argparse
import contextlib
import ipaddress
import math
import os
import pwd
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from gogh_agent.daemon.reports import agent_version
from gogh_agent.system import apptainer
from gogh_agent.system.atomic_files import AgentError
from gogh_agent.system.cgroup_delegation import AUTO

JOIN, UNIT, DOCTOR = "join", "unit", "doctor"

_PURPOSES = {
    "": "Make this machine's GPUs a node of a GOGH cluster.",
    JOIN: "Trade an invitation from `gogh-server node invite` for this node's token.",
    UNIT: "Print a systemd unit that runs the agent with these options.",
    DOCTOR: "Check that an agent with these options could run GPU jobs here. It changes nothing.",
}
_COMMANDS = (
    "`gogh-agent doctor` checks this machine, `gogh-agent join` gets a node its token, and "
    "`gogh-agent unit` prints a systemd unit."
)
_SYSTEM_TOKEN_FILE = Path("/etc/gogh/node-token")
_LONGEST_TOKEN_FILE = 2**16


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see --help)\n")


def home() -> Path:
    return Path(os.environ.get("GOGH_HOME") or "~/.gogh").expanduser()


def read_token(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_LONGEST_TOKEN_FILE + 1)
    except OSError as error:
        raise AgentError(f"cannot read the token file {path}: {error.strerror}") from None
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    token = content.decode(encoding, errors="replace").strip()
    if len(content) > _LONGEST_TOKEN_FILE or not re.fullmatch(r"[!-~]+", token):
        raise AgentError(f"the token file {path} must hold the node's token and nothing else")
    return token


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """`command` is JOIN, UNIT, DOCTOR, or empty for the agent itself."""
    command = arguments[0] if arguments and arguments[0] in (JOIN, UNIT, DOCTOR) else ""
    parser = _Parser(
        prog=f"gogh-agent {command}".strip(),
        description=_PURPOSES[command],
        epilog=None if command else _COMMANDS,
    )
    parser.add_argument(
        "--server", required=command != DOCTOR, metavar="URL", help="the server's address"
    )
    parser.add_argument(
        "--ca-file", type=Path, metavar="FILE", help="trust this private certificate authority"
    )
    if command == DOCTOR:
        parser.add_argument("--token-file", type=Path, metavar="FILE", help="a token to check too")
        parser.add_argument(
            "--json", action="store_true", help="print a report that is fit for a bug"
        )
    elif command:
        _add_setup_options(parser, command)
    else:
        _add_running_options(parser)
    _add_node_options(parser)
    options = parser.parse_args(arguments[bool(command) :], argparse.Namespace(command=command))
    if options.data_dir and options.storage_mb_s is None:
        parser.error("--data-dir needs --storage-mb-s")
    if options.observe and (options.cgroup not in (AUTO, "off") or options.storage_mb_s):
        parser.error("--observe runs no jobs, so it takes neither --cgroup nor --storage-mb-s")
    if options.no_gpus and (options.observe or options.simulate):
        parser.error("--no-gpus goes with neither --observe nor --simulate")
    if command == JOIN and options.account and not options.install:
        parser.error("--account needs --install")
    return options


def to_run(options: argparse.Namespace) -> list[str]:
    """The arguments that start the agent as `join` or `unit` was asked to, from any directory."""
    cgroup = options.cgroup if options.cgroup in (AUTO, "off") else Path(options.cgroup)
    valued = [
        ("--server", options.server),
        ("--ca-file", options.ca_file),
        ("--token-file", options.token_file),
        ("--state-dir", options.state_dir),
        ("--scratch-dir", options.scratch_dir),
        ("--apptainer", options.apptainer),
        ("--simulate", options.simulate),
        ("--address", options.address),
        ("--cgroup", None if cgroup == AUTO else cgroup),
        ("--storage-mb-s", options.storage_mb_s),
        *(("--data-dir", directory) for directory in options.data_dir),
    ]
    switches = {
        "--observe": options.observe,
        "--no-gpus": options.no_gpus,
        "--no-power-limits": options.no_power_limits,
        "--quiet": options.quiet,
    }
    words = [
        f"{flag}={value.absolute() if isinstance(value, Path) else value}"
        for flag, value in valued
        if value is not None
    ]
    return words + [flag for flag, is_on in switches.items() if is_on]


def _add_running_options(parser: _Parser) -> None:
    parser.add_argument("--version", action="version", version=f"gogh-agent {agent_version()}")
    parser.add_argument(
        "--token-file", required=True, type=Path, metavar="FILE", help="holds this node's token"
    )
    parser.add_argument(
        "--trust-first-admin",
        action="store_true",
        help="run the first admin's jobs as the agent, even as root (for `gogh-server up`)",
    )


def _add_setup_options(parser: _Parser, command: str) -> None:
    if command == JOIN:
        parser.add_argument("--token", required=True, type=_token, help="the invitation's")
    parser.add_argument(
        "--token-file",
        type=Path,
        default=_SYSTEM_TOKEN_FILE if os.geteuid() == 0 else home() / "node-token",
        metavar="FILE",
        help="where this node's token is kept (default: %(default)s)",
    )
    parser.add_argument(
        "--install", action="store_true", help="install the unit, enable it and start it"
    )
    parser.add_argument(
        "--account",
        type=_account,
        metavar="NAME",
        help="the Unix account that the unit runs as (default: root)",
    )


def _add_node_options(parser: _Parser) -> None:
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIRECTORY",
        help="default: $GOGH_HOME/agent, and in a unit /var/lib/gogh-agent",
    )
    parser.add_argument(
        "--scratch-dir",
        type=_directory,
        metavar="DIRECTORY",
        help="where jobs get their TMPDIR (default: /tmp, or /var/tmp if /tmp is in memory)",
    )
    parser.add_argument(
        "--apptainer",
        type=_apptainer,
        metavar="PROGRAM",
        help="runs the jobs that have an image (default: `apptainer`, if it is on PATH)",
    )
    parser.add_argument(
        "--no-gpus", action="store_true", help="offer no GPU, and run only jobs that need none"
    )
    parser.add_argument(
        "--observe", action="store_true", help="only meter the GPUs, by Unix user; run no jobs"
    )
    parser.add_argument(
        "--simulate", type=Path, metavar="FILE", help="use the simulated GPUs that FILE describes"
    )
    parser.add_argument(
        "--address",
        type=_address,
        metavar="HOST",
        help="how other machines reach this one (default: its address on the way to the server)",
    )
    parser.add_argument(
        "--no-power-limits", action="store_true", help="leave the GPUs' power limits alone"
    )
    parser.add_argument(
        "--cgroup",
        default=AUTO,
        metavar="auto|off|PATH",
        help="the cgroup v2 that holds jobs (default: auto; off also lets jobs open all GPUs)",
    )
    parser.add_argument(
        "--storage-mb-s",
        type=_bandwidth,
        metavar="N",
        help="how fast all jobs together can read their data (default: it is not shared out)",
    )
    parser.add_argument(
        "--data-dir",
        type=_directory,
        action="append",
        default=[],
        metavar="DIRECTORY",
        help="where data sets are: reading from its disk is capped. May be repeated",
    )
    parser.add_argument("--quiet", action="store_true", help="log warnings only")


def _address(text: str) -> str:
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address(text.strip("[]")))
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a host name or IP address, without port")
    return text


def _apptainer(text: str) -> Path:
    if runtime := apptainer.find(Path(text)):
        return Path(runtime.path)
    raise argparse.ArgumentTypeError(f"{text!r} is not Apptainer, or cannot be run")


def _bandwidth(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 1 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of MB/s, 1 or more, without unit")


def _directory(text: str) -> Path:
    with contextlib.suppress(OSError):
        if text and Path(text).is_dir():
            return Path(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a directory that the agent can see")


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise argparse.ArgumentTypeError("it is empty, or has spaces or other stray characters")
    return text


def _account(text: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(text)
    except (KeyError, ValueError):
        raise argparse.ArgumentTypeError(f"this machine has no account {text!r}") from None
