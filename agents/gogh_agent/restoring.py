"""Puts back the power limits of free cards. Supervisors run this while the agent is away."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from gogh_agent.devices.nvml import NvmlGpus
from gogh_agent.devices.power_limits import Lowerings
from gogh_agent.devices.simulated_jobs import simulation_path
from gogh_agent.store.attempt_folder import AttemptFolder, attempts_path
from gogh_agent.system import processes
from gogh_agent.system.atomic_files import AgentError


def _busy_cards(state_directory: Path) -> set[str]:
    busy: set[str] = set()
    for path in attempts_path(state_directory).iterdir():
        with contextlib.suppress(AgentError, OSError):
            folder = AttemptFolder(path)
            launch = folder.read_launch()
            folder.refresh()
            supervisor = folder.claim.supervisor if folder.claim else None
            if launch and not folder.end and supervisor and processes.is_alive(supervisor):
                busy.update(launch.assignment.gpu_uuids)
    return busy


def main() -> None:
    state_directory = Path(sys.argv[-1])
    if simulation_path(state_directory).exists():
        return  # A free simulated card draws the same at any limit, until the next agent comes.
    lowerings = Lowerings(state_directory, NvmlGpus())
    with lowerings.locked():
        lowerings.restore_all_but(_busy_cards(state_directory))
