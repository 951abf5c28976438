"""What one job needs of one node, and how much faster each larger share would make it."""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from scheduler.hosts.fitting import HELD_MARGIN, STARVED_BELOW
from scheduler.hosts.profile import Profile
from scheduler.hosts.shares import NOTHING, Share

_MOST_CORE_COUNTS = 12
_STORAGE_STEPS = 6
# Even a cached job reads something: a checkpoint, or its first epoch.
_LEAST_OF_FAIR_STORAGE = 0.25
# If its host may have limited a job's best speed, it gets input for this many times that speed.
_REACH = 2.0
_ROUNDING = 1e-9


class HostRequest(NamedTuple):
    """A job's part on a node. `fair` is its GPUs' share, and `cpus` and `memory_gb` are fixed.

    `gpu_speed` is what those GPUs could do if they never waited, and None if that is unknown.
    `hinted` is what a plan expects it to have a use for.
    """

    node: Share
    fair: Share
    gpus: int = 1
    profile: Profile | None = None
    gpu_speed: float | None = None
    cpus: int | None = None
    memory_gb: float | None = None
    held_gb: float = 0.0
    floor: float = 0.0
    hinted: Share = NOTHING


class Level(NamedTuple):
    share: Share
    speed: float


class DemandCurve:
    """`base` is the proportional share, but for what is fixed and what the job holds.

    `least` is as fast as `base` and no larger, and the job is never given less. `full` is the
    least that reaches its peak on this node.
    """

    def __init__(self, request: HostRequest) -> None:
        self.request = request
        self._held_gb = held_gb(request)
        self.base = self.least = self.full = base_share(request)
        self.base_speed = self.peak_speed = self._target = 1.0
        if profile := request.profile:
            self._target = _target(profile, request)
            self.base_speed = self.peak_speed = self.speed(self.base)
            leanest = self._cheapest(self.base_speed, self.base)
            self.least = self.full = leanest or self.base
            if self._target > self.base_speed:
                self._find_full_demand()
        self.is_oversize = not self.least.fits(request.fair)

    def speed(self, share: Share) -> float:
        profile = self.request.profile
        return min(self._target, profile.input_rate(share, self.request.gpus)) if profile else 1.0

    def input_rate(self, share: Share) -> float:
        """The speed that this share allows: infinite if it reaches its peak, and 0 if unknown."""
        if self.request.gpu_speed is None:
            return 0.0
        speed = self.speed(share)
        return math.inf if speed >= self._target * (1 - _ROUNDING) else speed

    @property
    def whole_set_gb(self) -> float:
        """The memory that would cache all of its data, if that is known and for us to give."""
        profile = self.request.profile
        if profile is None or self.request.memory_gb or not profile.dataset_gb:
            return 0.0
        return self._held_gb + profile.dataset_gb

    @cached_property
    def levels(self) -> list[Level]:
        """The shares that are faster than `least` and fit the node, slowest first."""
        node = self.request.node
        levels = {level for speed in self._steps() for level in self._ways(speed, node)}
        faster = [level for level in levels if level.speed > self.base_speed * (1 + _ROUNDING)]
        return sorted(faster, key=lambda level: (level.speed, -self._cost(level), level.share))

    def is_kept_by(self, share: Share) -> bool:
        """Whether a share with the cores that it is due keeps the guarantee."""
        if self.request.profile is None or self.request.memory_gb:
            return self.least.fits(share) and self.request.memory_gb in (None, share.memory_gb)
        return share.memory_gb >= self._held_gb and self.speed(share) >= self.base_speed

    def best_within(self, available: Share) -> Share:
        if self.full is self.least or self.full.fits(available):
            return self.full
        fitting = (share for share, _ in reversed(self.levels) if share.fits(available))
        return next(fitting, self.least)

    def _find_full_demand(self) -> None:
        if whole := self._cheapest(self._target, self.request.node):
            self.full, self.peak_speed = whole, self._target
        elif self.levels:
            self.full, self.peak_speed = self.levels[-1]

    def _cheapest(self, speed: float, available: Share) -> Share | None:
        ways = list(self._ways(speed, available))
        if len(ways) > 1:
            return min(ways, key=self._cost).share
        return ways[0].share if ways else None

    def _cost(self, level: Level) -> float:
        """In GPUs' shares, summed over the resources."""
        (cpus, memory_gb, storage_mb_s), fair = level.share, self.request.fair
        return cpus / fair[0] + memory_gb / (fair[1] or 1.0) + storage_mb_s / (fair[2] or 1.0)

    def _ways(self, speed: float, available: Share) -> Iterator[Level]:
        """Cache and bandwidth stand in for each other, so a speed can be had in several ways."""
        profile, gpus, base = self.request.profile, self.request.gpus, self.base
        assert profile is not None
        cpus = self.request.cpus or max(1, profile.cores_for(speed, gpus) or base.cpus)
        if not (profile.is_sensitive and speed > self.base_speed):
            # Nothing shows that it has a use for more than its share, or than it was tried with.
            tried = profile.cores_for(profile.best_seen * gpus, gpus) or 0
            cpus = min(cpus, max(base.cpus, tried if speed > self.base_speed else 0))
        for memory_gb in self._memories_gb(profile, speed, available):
            storage_mb_s = base.storage_mb_s
            if storage_mb_s and (needed := profile.storage_for(speed, memory_gb, gpus)) is not None:
                storage_mb_s = max(needed, _LEAST_OF_FAIR_STORAGE * storage_mb_s)
            share = Share(cpus, memory_gb, storage_mb_s)
            if share.fits(available) and (reached := self.speed(share)) >= speed * (1 - _ROUNDING):
                yield Level(share, reached)

    def _memories_gb(self, profile: Profile, speed: float, available: Share) -> set[float]:
        base, gpus = self.base, self.request.gpus
        if profile.misses and not profile.by_memory and 0 < self.whole_set_gb < base.memory_gb / 2:
            return {self.whole_set_gb}  # So small a cache is not worth trading.
        lean_gb = profile.memory_for(speed, base.storage_mb_s, gpus)
        if self.request.memory_gb or lean_gb is None:
            return {base.memory_gb}
        if not (profile.misses and base.storage_mb_s):
            measured_gb = profile.measured_memory_for(speed, gpus) or 0.0
            least_gb = max(min(lean_gb, base.memory_gb), measured_gb, self._held_gb)
            return {least_gb, min(least_gb, base.memory_gb)}
        cached_gb = max(self.whole_set_gb, lean_gb)
        options = (lean_gb, min(cached_gb, base.memory_gb), min(cached_gb, available.memory_gb))
        return {max(memory_gb, self._held_gb) for memory_gb in options}

    def _steps(self) -> set[float]:
        """The speeds at which the job needs more of something."""
        profile, gpus, node = self.request.profile, self.request.gpus, self.request.node
        if profile is None:
            return set()
        top = self.speed(node._replace(cpus=self.request.cpus or node.cpus))
        most = min(node.cpus, profile.cores_for(top, gpus) or 0)
        stride = max(1, math.ceil((most - self.base.cpus) / _MOST_CORE_COUNTS))
        counts = range(self.base.cpus, most, stride)
        speeds = {top, *(self.speed(node._replace(cpus=cpus)) for cpus in counts)}
        speeds.update(speed * gpus for _, speed in profile.by_memory)
        if profile.misses and self.speed(self.base._replace(cpus=node.cpus)) < top:
            ratio = (top / self.base_speed) ** (1 / _STORAGE_STEPS)
            speeds.update(self.base_speed * ratio**step for step in range(1, _STORAGE_STEPS))
        return {speed for speed in speeds if self.base_speed < speed <= top}


@lru_cache(maxsize=50_000)
def demand_curve(request: HostRequest) -> DemandCurve:
    return DemandCurve(request)


def held_gb(request: HostRequest) -> float:
    """The memory that cannot be traded: what this job has held, or others of its workload."""
    usual_gb = request.gpus * (request.profile.held_gb or 0.0) if request.profile else 0.0
    if usual_gb > request.fair.memory_gb:  # The margin alone is no reason to keep a GPU idle.
        usual_gb = max(request.fair.memory_gb, usual_gb / HELD_MARGIN)
    return min(max(request.held_gb, usual_gb), request.node.memory_gb)


def base_share(request: HostRequest) -> Share:
    cpus, fair_gb, storage_mb_s = request.fair
    memory_gb = request.memory_gb or max(fair_gb, held_gb(request))
    return Share(request.cpus or cpus, memory_gb, storage_mb_s)


def _target(profile: Profile, request: HostRequest) -> float:
    best_seen = profile.best_seen * request.gpus
    speed = request.gpu_speed or best_seen
    is_doubtful = profile.is_open and speed >= STARVED_BELOW * best_seen
    return max(speed, _REACH * best_seen) if is_doubtful else speed
