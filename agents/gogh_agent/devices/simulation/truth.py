"""The simulation file: which GPUs there are, and what workloads really do on them."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gogh_agent.system.atomic_files import AgentError
from gogh_common import wire

# What a command that is not the demo workload draws, as a share of the GPU's maximum.
ORDINARY_POWER_SHARE = 0.6


@dataclass(frozen=True)
class GpuSpec:
    gpu_type: str
    memory_gb: float
    idle_power_w: float
    max_power_w: float
    min_power_limit_w: float | None = None


@dataclass(frozen=True)
class Row:
    model: str
    batch_size: int
    gpu_type: str
    throughput: float
    power_w: float
    gpus: int = 1
    partner_model: str | None = None
    partner_batch_size: int | None = None
    gpu_memory_gb: float | None = None
    power_limit_w: float | None = None
    spread: bool = False


@dataclass(frozen=True)
class Simulation:
    format: int
    gpus: list[GpuSpec]
    truth: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Workload:
    model: str
    batch_size: int
    gpus: int
    spread: bool = False


class Truth:
    """Linear between the power limits and the GPU counts that have rows, and flat outside them."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows: dict[tuple[object, ...], dict[int, list[Row]]] = {}
        self._best_per_gpu: dict[tuple[str, int], float] = {}
        for row in rows:
            name = (row.model, row.batch_size)
            best = self._best_per_gpu.get(name, 0.0)
            self._best_per_gpu[name] = max(best, row.throughput / max(1, row.gpus))
            own = (row.gpu_type, row.model, row.batch_size, row.spread)
            key = (*own, row.partner_model or None, row.partner_batch_size or 0)
            self._rows.setdefault(key, {}).setdefault(row.gpus, []).append(row)

    def share_of_best(self, workload: Workload, throughput: float) -> float:
        """This speed for each GPU, as a share of the workload's highest on any GPU."""
        best = self._best_per_gpu.get((workload.model, workload.batch_size))
        return throughput / workload.gpus / best if best else 0.0

    def row(
        self, spec: GpuSpec, limit_w: float, workload: Workload, partner: Workload | None = None
    ) -> Row | None:
        own = (spec.gpu_type, workload.model, workload.batch_size)
        other = (partner.model, partner.batch_size) if partner else (None, 0)
        by_gpus = self._rows.get((*own, workload.spread, *other))
        by_gpus = by_gpus or self._rows.get((*own, False, *other))
        if not by_gpus:
            return None
        at_limit: dict[float, Row] = {
            gpus: _between({row.power_limit_w or spec.max_power_w: row for row in rows}, limit_w)
            for gpus, rows in by_gpus.items()
        }
        return _between(at_limit, workload.gpus)


def _between(rows: Mapping[float, Row], position: float) -> Row:
    below = max((known for known in rows if known <= position), default=min(rows))
    above = min((known for known in rows if known >= position), default=max(rows))
    low, high = rows[below], rows[above]
    if below == above:
        return low
    share = (position - below) / (above - below)
    return dataclasses.replace(
        high,
        throughput=low.throughput + share * (high.throughput - low.throughput),
        power_w=low.power_w + share * (high.power_w - low.power_w),
    )


def read_simulation(path: Path) -> Simulation:
    try:
        simulation = wire.decode(Simulation, path.read_bytes())
    except OSError as error:
        raise AgentError(f"cannot read the simulation file {path}: {error.strerror}") from None
    except MemoryError:
        raise AgentError(f"{path} is too large to be a simulation file") from None
    except wire.WireError as error:
        raise AgentError(f"{path} is not a simulation file: {error}") from None
    if simulation.format != 1:
        raise AgentError(f"{path} has format {simulation.format}, and this agent reads 1")
    if not simulation.gpus:
        raise AgentError(f"{path} lists no GPUs")
    for index, spec in enumerate(simulation.gpus):
        if not spec.gpu_type or spec.memory_gb <= 0:
            raise AgentError(f"{path}: gpus[{index}] needs a gpu_type and a memory_gb above 0")
        if not 0 <= spec.idle_power_w <= spec.max_power_w:
            raise AgentError(f"{path}: gpus[{index}] needs 0 <= idle_power_w <= max_power_w")
        if (
            spec.min_power_limit_w is not None
            and not 0 < spec.min_power_limit_w <= spec.max_power_w
        ):
            raise AgentError(f"{path}: gpus[{index}] needs 0 < min_power_limit_w <= max_power_w")
    for index, row in enumerate(simulation.truth):
        if min(row.throughput, row.power_w, row.gpu_memory_gb or 0, row.power_limit_w or 0) < 0:
            raise AgentError(f"{path}: truth[{index}] has a negative number")
    return simulation


def read_for_model(path: Path, model: str) -> tuple[list[GpuSpec], Truth]:
    """The part of the agent's own checked copy that concerns one model. Quick on a large table."""
    data = json.loads(path.read_bytes())
    rows = [Row(**row) for row in data["truth"] if model in (row["model"], row["partner_model"])]
    return [GpuSpec(**spec) for spec in data["gpus"]], Truth(rows)
