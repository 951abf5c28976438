"""What the rest of the agent needs from a set of GPUs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from gogh_agent.devices.vendors import Vendor
from gogh_common.protocol import GpuReport


@dataclass(frozen=True)
class GpuProcess:
    """`pid` may belong to another pid namespace, so it is never signalled."""

    pid: int
    memory_gb: float | None = None
    utilization_percent: float | None = None


@dataclass(frozen=True)
class GpuSample:
    """One GPU at one moment. The meter fills in the energy fields of `gpu`.

    Memory traffic below `least_traffic_gb_s` is too low to give a speed.
    """

    gpu: GpuReport
    counter_mj: int | None = None
    processes: tuple[GpuProcess, ...] = ()
    least_traffic_gb_s: float = 0.0


class LimitError(Exception):
    """A GPU's power limit cannot be read or set. Says why."""


class Backend(Protocol):
    """One vendor's GPUs. The constructor raises AgentError if the machine has none."""

    simulated: bool
    vendor: Vendor

    def sample(self, now_s: float) -> list[GpuSample]:
        """Every GPU, in the order of its index."""

    def near_cores(self) -> dict[str, frozenset[int]]:
        """Each GPU, in the same order, with the cores on its socket, if these are known."""

    def device_numbers(self) -> dict[str, tuple[int, int]]:
        """The major and minor number of each GPU's device file. Empty unless all are known."""

    def power_limit_w(self, uuid: str) -> float:
        """The limit that the GPU was last given. It may enforce a lower one."""

    def min_power_limit_w(self, uuid: str) -> float: ...

    def set_power_limit(self, uuid: str, limit_w: float) -> None: ...
