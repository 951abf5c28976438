"""What the rest of the agent needs from a set of GPUs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from gogh_agent.devices.findings import Finding
from gogh_agent.devices.vendors import Vendor
from gogh_agent.system.atomic_files import AgentError
from gogh_common.protocol import GpuReport

# A GPU's problem until its first trial has ended.
BEING_CHECKED = "GOGH is checking that jobs can start on it"


@dataclass(frozen=True)
class GpuProcess:
    """`pid` may belong to another pid namespace, so it is never signalled."""

    pid: int
    memory_gb: float | None = None
    utilization_percent: float | None = None
    is_graphics: bool = False  # it only draws, and does not compute


@dataclass(frozen=True)
class GpuSample:
    """One GPU at one moment. The meter fills in the energy fields of `gpu`.

    Memory traffic below `least_traffic_gb_s` is too low to give a speed.
    """

    gpu: GpuReport
    counter_mj: int | None = None
    processes: tuple[GpuProcess, ...] = ()
    least_traffic_gb_s: float = 0.0


class NoGpusError(AgentError):
    """The machine has no GPU of this vendor, or no driver for one."""


class LimitError(Exception):
    """A GPU's power limit cannot be read or set. Says why."""


class Backend(Protocol):
    """One vendor's GPUs. The constructor raises NoGpusError, or AgentError for a broken driver."""

    simulated: bool
    vendor: Vendor

    def sample(self, now_s: float) -> list[GpuSample]:
        """Every GPU, in the order of its index."""

    def has_checked(self, uuids: Collection[str], since_s: float, now_s: float) -> bool:
        """Whether the last sample's problems rest on a trial of these GPUs from after `since_s`.

        If not, a trial begins. It shows whether a job could start to compute on them.
        """

    def examine(self, runs_jobs: bool) -> list[Finding]:
        """The doctor's findings on what only this vendor has. Call it after a sample."""

    def near_cores(self) -> dict[str, frozenset[int]]:
        """Each GPU, in the same order, with the cores on its socket, if these are known."""

    def device_numbers(self) -> dict[str, tuple[int, int]]:
        """The major and minor number of each GPU's device file. Empty unless all are known."""

    def power_limit_w(self, uuid: str) -> float:
        """The limit that the GPU was last given. It may enforce a lower one."""

    def min_power_limit_w(self, uuid: str) -> float: ...

    def set_power_limit(self, uuid: str, limit_w: float) -> None: ...
