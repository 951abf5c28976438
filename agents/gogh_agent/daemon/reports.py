"""The parts of a report that do not depend on how the agent uses the node."""

from __future__ import annotations

import functools
import socket
import time
from collections.abc import Collection
from importlib import metadata

from gogh_agent.attempts.attempt import Attempt
from gogh_agent.store.state import StateDirectory
from gogh_agent.system.host_usage import GB, machine_memory_bytes
from gogh_common.protocol import MAX_LOG_BYTES_PER_REPORT, AttemptReport, Report


def begin(directory: StateDirectory, simulated: bool, cpus: int) -> Report:
    """Starts the next report, without GPUs or attempts, and saves its number and the counters."""
    directory.state.sequence += 1
    directory.save()
    return Report(
        state_id=directory.state.state_id,
        sequence=directory.state.sequence,
        agent_version=agent_version(),
        hostname=socket.gethostname(),
        simulated=simulated,
        cpus=cpus,
        memory_gb=machine_memory_bytes() / GB,
    )


def of_attempts(attempts: Collection[Attempt]) -> list[AttemptReport]:
    """The attempts that have output to send share the report's log bytes equally."""
    now_s = time.monotonic()
    log_bytes_left = MAX_LOG_BYTES_PER_REPORT
    log_share_bytes = log_bytes_left // max(1, sum(one.has_unsent_output() for one in attempts))
    reports = []
    for attempt in attempts:
        reports.append(attempt.report(now_s, max(0, min(log_share_bytes, log_bytes_left))))
        log_bytes_left -= len(reports[-1].log_base64) * 3 // 4
    return reports


@functools.cache
def agent_version() -> str:
    try:
        return metadata.version("gogh-node")
    except metadata.PackageNotFoundError:
        return "unknown"
