"""The `gogh-agent` command: makes this machine's GPUs a node of a GOGH cluster."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from collections.abc import Sequence

from gogh_agent.cli import doctor, joining, units
from gogh_agent.cli.options import DOCTOR, JOIN, UNIT, home, parse, read_token
from gogh_agent.daemon import server_link
from gogh_agent.daemon.loop import Loop
from gogh_agent.daemon.node import Node
from gogh_agent.daemon.observing import Observer
from gogh_agent.devices.backend import NoGpusError
from gogh_agent.devices.discovery import open_backend, sample_once_checked
from gogh_agent.devices.no_gpus import NoGpus
from gogh_agent.measure.rapl import HostMeter
from gogh_agent.store.attempt_folder import Server
from gogh_agent.store.state import StateDirectory
from gogh_agent.system import permissions, temporary_disk
from gogh_agent.system.atomic_files import AgentError
from gogh_agent.system.machine import HostOptions
from gogh_common import tls

logger = logging.getLogger(__name__)

_COMMANDS = {JOIN: joining.join, UNIT: units.print_or_install, DOCTOR: doctor.doctor}
_FIRST_CHECK_S = 5.0


def _run(options: argparse.Namespace) -> None:
    state_path = options.state_dir or home() / "agent"
    permissions.guard_token(options.token_file)
    permissions.guard_state(state_path)
    link = server_link.ServerLink(options.server, read_token(options.token_file), options.ca_file)
    directory = StateDirectory(state_path)
    try:
        backend = NoGpus() if options.no_gpus else open_backend(directory, options.simulate)
    except NoGpusError as error:
        remedies = "for simulated GPUs, give --simulate FILE; for a node with none, --no-gpus"
        raise AgentError(f"{error}; {remedies}") from None
    meter, address = HostMeter(directory.state.host, backend.simulated), options.address or ""
    if options.observe:
        Loop(Observer(directory, backend), meter, link, directory.path, address).run()
        return
    if os.geteuid() == 0 and options.trust_first_admin:
        logger.warning("The agent runs as root, and so will every job of the first admin")
    scratch_parent = (
        options.scratch_dir or temporary_disk.default_parent(directory.path)
    ).resolve()
    host = HostOptions(
        scratch_parent, options.cgroup, options.storage_mb_s, options.data_dir, options.apptainer
    )
    node = Node(
        directory,
        backend,
        sets_limits=not options.no_power_limits,
        host=host,
        server=Server(link.url, str(options.ca_file.absolute()) if options.ca_file else ""),
        trust_first_admin=options.trust_first_admin,
    )
    if not backend.simulated:
        sample_once_checked(backend, _FIRST_CHECK_S)
    Loop(node, meter, link, directory.path, address).run()
    logger.info("Stopped; jobs keep running")


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    level = logging.WARNING if options.quiet else logging.INFO
    logging.basicConfig(level=level, format="%(asctime)s gogh-agent: %(message)s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if sys.platform != "linux":
            raise AgentError("the agent runs on Linux only")
        if options.server is not None:
            server_link.check(options.server, options.ca_file)
            if exposure := tls.exposure(options.server):
                logger.warning("Warning: %s, and could give this node commands to run", exposure)
        _COMMANDS.get(options.command, _run)(options)
    except (AgentError, OSError) as error:
        print(f"gogh-agent: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130 if options.command else 0
    return 0
