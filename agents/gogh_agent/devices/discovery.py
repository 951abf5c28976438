"""Opens the back end for this machine's GPUs."""

from __future__ import annotations

import pkgutil
import time
from pathlib import Path

from gogh_agent.devices.backend import Backend, GpuSample, NoGpusError
from gogh_agent.devices.simulation.gpus import SimulatedGpus
from gogh_agent.devices.simulation.jobs import simulation_path
from gogh_agent.devices.simulation.truth import read_simulation
from gogh_agent.devices.vendors import VENDORS
from gogh_agent.store.state import StateDirectory

_POLL_S = 0.025


def open_backend(state: StateDirectory | None = None, simulation: Path | None = None) -> Backend:
    """The real GPUs, or those of a `simulation` file, whose counters live in the `state`."""
    if state and simulation:
        return SimulatedGpus(read_simulation(simulation), state)
    problems = []
    for vendor in VENDORS:
        try:
            backend: Backend = pkgutil.resolve_name(vendor.backend)()
        except NoGpusError as error:
            problems.append(str(error))
            continue
        if state:
            simulation_path(state.path).unlink(missing_ok=True)
        return backend
    raise NoGpusError("; ".join(problems))


def sample_once_checked(backend: Backend, patience_s: float) -> list[GpuSample]:
    """A sample after a trial of every GPU. One whose trial takes longer has that as its problem."""
    began_s = now_s = time.monotonic()
    samples = backend.sample(now_s)
    uuids = [sample.gpu.uuid for sample in samples]
    while not backend.has_checked(uuids, began_s, now_s) and now_s - began_s < patience_s:
        time.sleep(_POLL_S)
        now_s = time.monotonic()
        samples = backend.sample(now_s)
    return samples
