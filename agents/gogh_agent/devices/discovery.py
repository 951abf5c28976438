"""Opens the back end for this machine's GPUs."""

from __future__ import annotations

import pkgutil
from pathlib import Path

from gogh_agent.devices.backend import Backend
from gogh_agent.devices.simulation.gpus import SimulatedGpus
from gogh_agent.devices.simulation.jobs import simulation_path
from gogh_agent.devices.simulation.truth import read_simulation
from gogh_agent.devices.vendors import VENDORS
from gogh_agent.store.state import StateDirectory
from gogh_agent.system.atomic_files import AgentError


def open_backend(state: StateDirectory | None = None, simulation: Path | None = None) -> Backend:
    """The real GPUs, or those of a `simulation` file, whose counters live in the `state`."""
    if state and simulation:
        return SimulatedGpus(read_simulation(simulation), state)
    problems = []
    for vendor in VENDORS:
        try:
            backend: Backend = pkgutil.resolve_name(vendor.backend)()
        except AgentError as error:
            problems.append(str(error))
            continue
        if state:
            simulation_path(state.path).unlink(missing_ok=True)
        return backend
    raise AgentError("; ".join(problems))
