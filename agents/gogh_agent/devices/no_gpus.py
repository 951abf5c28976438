"""The back end of a node that offers no GPU.

An admin asks for it with --no-gpus. It is never a fallback, since a broken driver must be noticed.
"""

from __future__ import annotations

from collections.abc import Collection

from gogh_agent.devices.backend import GpuSample, LimitError
from gogh_agent.devices.findings import Finding
from gogh_agent.devices.vendors import NVIDIA

_ABSENT = "the agent runs with --no-gpus"


class NoGpus:
    simulated = False
    vendor = NVIDIA

    def sample(self, now_s: float) -> list[GpuSample]:
        return []

    def has_checked(self, uuids: Collection[str], since_s: float, now_s: float) -> bool:
        return True

    def examine(self, runs_jobs: bool) -> list[Finding]:
        return []

    def near_cores(self) -> dict[str, frozenset[int]]:
        return {}

    def device_numbers(self) -> dict[str, tuple[int, int]]:
        return {}

    def power_limit_w(self, uuid: str) -> float:
        raise LimitError(_ABSENT)

    def min_power_limit_w(self, uuid: str) -> float:
        raise LimitError(_ABSENT)

    def set_power_limit(self, uuid: str, limit_w: float) -> None:
        raise LimitError(_ABSENT)
