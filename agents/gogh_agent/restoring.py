"""Restores the power limits of free GPUs. A supervisor runs this if its job ends with no agent.

Supervisors outlive upgrades and call `gogh_agent.restoring.main` by name, so it must not move.
"""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path

from gogh_agent.devices.discovery import open_backend
from gogh_agent.devices.power_limits import LimitRecords
from gogh_agent.devices.simulation.jobs import simulation_path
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
        return  # A free simulated GPU draws the same at any limit, until the next agent comes.
    records = LimitRecords(state_directory, open_backend())
    with records.locked():
        records.restore_all_but(_busy_cards(state_directory))
