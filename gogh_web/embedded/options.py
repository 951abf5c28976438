"""The options of `up`. They choose the database, so they are read before Django starts."""

import os
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Mapping
from typing import Any

from django.core.management import CommandParser

from gogh_agent.devices.backend import NoGpusError
from gogh_agent.devices.discovery import open_backend
from gogh_agent.system.atomic_files import AgentError
from gogh_web.infra import home
from gogh_web.infra.console import tell
from scheduler.errors import InputError
from scheduler.hardware import parse_cluster

PURPOSE = "Run the web server, the workers and an agent on this machine, on loopback."
MOST_SIMULATED_GPUS = 512


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=_port, default=8000, help="0 picks a free one")
    parser.add_argument("--demo", action="store_true", help="simulate GPUs even if there are some")
    parser.add_argument(
        "--gpus", type=_cluster, metavar="TYPE=N,...", help="the simulated GPUs; implies --demo"
    )
    parser.add_argument("--idle", action="store_true", help="no example jobs in the demo")
    agent = parser.add_argument_group("passed on to the agent")
    agent.add_argument("--cgroup", metavar="auto|off|PATH", help="the cgroup v2 to hold jobs in")
    agent.add_argument("--storage-mb-s", metavar="N", help="how fast all jobs together can read")
    agent.add_argument(
        "--data-dir", action="append", metavar="DIRECTORY", help="where data sets are; repeatable"
    )


def for_agent(options: Mapping[str, Any]) -> list[str]:
    """The agent checks them."""
    given = [("--cgroup", options["cgroup"]), ("--storage-mb-s", options["storage_mb_s"])]
    given += [("--data-dir", directory) for directory in options["data_dir"] or ()]
    return [f"{flag}={value}" for flag, value in given if value is not None]


def choose_site(arguments: list[str]) -> None:
    parser = CommandParser(prog="gogh-server up", description=PURPOSE)
    add_arguments(parser)
    chosen, _ = parser.parse_known_args(arguments)
    demo = bool(chosen.demo or chosen.gpus) or not _has_gpus()
    os.environ[home.DEMO_VARIABLE] = str(int(demo))
    os.environ.setdefault("GOGH_REPORT_INTERVAL_S", "2")


def _has_gpus() -> bool:
    try:
        open_backend()
    except NoGpusError as error:
        cause = str(error)
        tell(f"{cause[0].upper()}{cause[1:]}, so this is a demo on simulated GPUs.")
        return False
    except AgentError as error:
        raise InputError(f"{error}. For a demo on simulated GPUs, give --demo") from None
    return True


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)


def _cluster(text: str) -> dict[str, int]:
    try:
        counts = parse_cluster(text)
    except InputError as error:
        raise ArgumentTypeError(str(error)) from None
    if sum(counts.values()) > MOST_SIMULATED_GPUS:
        raise ArgumentTypeError(f"one machine simulates at most {MOST_SIMULATED_GPUS} GPUs")
    return counts
