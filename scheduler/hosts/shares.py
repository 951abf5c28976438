"""A part of one node's cores, memory and storage bandwidth."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from scheduler.catalog import Setting

PLENTY_OF_CORES = 1_000_000
_ROUNDING = 1e-6
_SAME_SIZE = 1.1


class Share(NamedTuple):
    """`storage_mb_s` is 0 on a node whose bandwidth is unknown, and so is not shared out."""

    cpus: int
    memory_gb: float
    storage_mb_s: float = 0.0

    def plus(self, other: "Share") -> "Share":
        return Share(self[0] + other[0], self[1] + other[1], self[2] + other[2])

    def minus(self, other: "Share") -> "Share":
        return Share(self[0] - other[0], self[1] - other[1], self[2] - other[2])

    def times(self, count: int) -> "Share":
        return Share(self[0] * count, self[1] * count, self[2] * count)

    def at_most(self, other: "Share") -> "Share":
        return Share(min(self[0], other[0]), min(self[1], other[1]), min(self[2], other[2]))

    def at_least(self, other: "Share") -> "Share":
        return Share(max(self[0], other[0]), max(self[1], other[1]), max(self[2], other[2]))

    def fits(self, other: "Share") -> bool:
        return (
            self[0] <= other[0]
            and self[1] <= other[1] + _ROUNDING
            and self[2] <= other[2] + _ROUNDING
        )

    def halved(self) -> "Share":
        """Each partner's part of a GPU's share."""
        return Share(max(1, self.cpus // 2), self.memory_gb / 2, self.storage_mb_s / 2)


NOTHING = Share(0, 0.0, 0.0)


def total(shares: Iterable[Share]) -> Share:
    cpus, memory_gb, storage_mb_s = NOTHING
    for share in shares:
        cpus += share[0]
        memory_gb += share[1]
        storage_mb_s += share[2]
    return Share(cpus, memory_gb, storage_mb_s)


def proportional(node: Share, gpus: int, node_gpus: int) -> Share:
    """The share of so many of a node's GPUs. It has a core even where cores are fewer than GPUs."""
    part = gpus / node_gpus
    cpus = max(1, node.cpus * gpus // node_gpus)
    return Share(cpus, node.memory_gb * part, node.storage_mb_s * part)


def share_of(setting: Setting) -> Share:
    """What the setting leaves out is plentiful."""
    cpus = max(1, round(setting.cpus)) if setting.cpus else PLENTY_OF_CORES
    return Share(cpus, setting.memory_gb or math.inf, setting.storage_mb_s or 0.0)


def size_step(size: float | None) -> int | None:
    """Memory and bandwidth come in any amount, and those within a tenth count as the same."""
    return round(math.log(size, _SAME_SIZE)) if size else None
