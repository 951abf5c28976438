"""The kinds of GPU that the allocator counts, and the power limits of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from operator import attrgetter
from statistics import fmean

from scheduler.allocation.model.snapshot import Gpu

LIMIT_STEP_W = 25
MAX_LIMITS = 8
# So that prices do not follow every reading of a host's idle power.
_HOST_STEP_W = 5.0
# Down to this share of the default, a limit costs most jobs a few percent of their speed.
MILD_SHARE = 2 / 3


@dataclass(frozen=True, slots=True, eq=False)
class GpuClass:
    """A kind of GPU. `limits_w` are the power limits that it may be given, below its default.

    Each GPU is of one plain class. A mixed class joins plain classes of one type, its
    `members`, for the jobs on several GPUs that may use them all. Its figures hold for each member.

    Rounds look up nearly everything by class. So equal ones are one object, which is quick to hash.
    """

    gpu_type: str
    memory_gb: float | None
    idle_power_w: float
    default_limit_w: float | None
    limits_w: tuple[float, ...]
    pool: str = ""
    is_exclusive: bool = False
    desktop_gb: float = 0.0
    members: frozenset["GpuClass"] = frozenset()
    host_w: float = 0.0

    @property
    def plain(self) -> frozenset["GpuClass"]:
        return self.members or frozenset([self])

    def in_pool(self, pool: str) -> "GpuClass":
        return _the_class(*_fields(replace(self, pool=pool)))

    def covers(self, other: "GpuClass") -> bool:
        """Whether it has all the other's GPUs."""
        return other.plain <= self.members if self.members else self == other

    def is_mild(self, limit_w: float | None) -> bool:
        return limit_w is None or limit_w >= MILD_SHARE * (self.default_limit_w or 0.0)


_the_class = lru_cache(maxsize=100_000)(GpuClass)
_fields = attrgetter(*(field.name for field in fields(GpuClass)))


def plain_class(gpus: Sequence[Gpu]) -> GpuClass:
    """Of like GPUs, whatever their pools."""
    gpu = gpus[0]
    return GpuClass(
        gpu.gpu_type,
        gpu.memory_gb,
        float(round(fmean(each.idle_power_w for each in gpus))),
        gpu.default_limit_w,
        _limits_w([gpu]),
        is_exclusive=gpu.is_exclusive,
        desktop_gb=gpu.desktop_gb,
        host_w=_host_w(gpus),
    ).in_pool("")


def mixes(variants: Sequence[GpuClass]) -> list[frozenset[GpuClass]]:
    """The ways to join these classes of one type. A mix comes after those that it contains.

    A wider mix has fewer power limits. So those with equal limits are joined, then all that take
    limits, and then all.
    """
    alike: dict[object, list[GpuClass]] = {}
    for each in variants:
        alike.setdefault((each.limits_w, each.default_limit_w), []).append(each)
    groups = [*alike.values(), [each for each in variants if each.limits_w], variants]
    return list(dict.fromkeys(frozenset(group) for group in groups if len(group) > 1))


def mixed_class(members: frozenset[GpuClass], gpus: Sequence[Gpu]) -> GpuClass:
    """With the least idle power and the highest default, no GPU's draw above idle is too low."""
    return _the_class(
        gpus[0].gpu_type,
        min((each.memory_gb for each in members if each.memory_gb is not None), default=None),
        min(each.idle_power_w for each in members),
        max(filter(None, (each.default_limit_w for each in members)), default=None),
        _limits_w(gpus),
        members=members,
        host_w=_host_w(gpus),
    )


def _host_w(gpus: Sequence[Gpu]) -> float:
    return _HOST_STEP_W * round(fmean(gpu.host_w for gpu in gpus) / _HOST_STEP_W)


def _limits_w(gpus: Sequence[Gpu]) -> tuple[float, ...]:
    """A few round figures that all the GPUs take, so that measurements gather on them."""
    if any(gpu.min_limit_w is None or gpu.default_limit_w is None for gpu in gpus):
        return ()
    least_w = max(gpu.min_limit_w or 0.0 for gpu in gpus)
    default_w = min(gpu.default_limit_w or 0.0 for gpu in gpus)
    steps = math.ceil((default_w - least_w) / (LIMIT_STEP_W * MAX_LIMITS))
    lowest_w = math.ceil(least_w / LIMIT_STEP_W) * LIMIT_STEP_W
    levels = range(lowest_w, math.ceil(default_w), LIMIT_STEP_W * max(1, steps))
    return tuple(float(level) for level in levels if level > 0)
