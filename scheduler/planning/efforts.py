"""What each class of job takes of each lot, at each level of cores and memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from scheduler.allocation.costs.pairs import MIN_COMBINED_SPEED
from scheduler.catalog import Setting, Workload
from scheduler.formats.traces import TraceJob
from scheduler.hosts.demand import HostRequest, demand_curve
from scheduler.hosts.profile import starved_power_w
from scheduler.hosts.shares import Share, proportional
from scheduler.planning.market import Lot
from scheduler.simulation.truth import Truth, mirrored

_MOST_PARTNERS = 16
# Classes are merged where their relative speeds round alike, in steps of a logarithm from this up.
_FINEST_STEP = 0.05


class Level(IntEnum):
    LEAN = 0  # the least that is as fast as the proportional share
    MIDDLE = 1
    FULL = 2  # the least that reaches the job's peak
    SHARED = 3  # on half of a GPU and of its share


class Use(IntEnum):
    """What a class's whole work takes."""

    GPU_S = 0
    CORE_S = 1
    MEMORY_GB_S = 2
    RUNNING_S = 3
    ACTIVE_J = 4  # above idle


class JobClass(NamedTuple):
    workload: Workload
    gpus: int

    @classmethod
    def of(cls, job: TraceJob) -> "JobClass":
        return cls(job.workload, job.gpus)


class Group(NamedTuple):
    """Classes of one GPU count that go to the same lots. `uses` is by lot, `Level` and `Use`.

    It is NaN where they cannot run.
    """

    members: tuple[JobClass, ...]
    uses: np.ndarray

    @property
    def gpus(self) -> int:
        return self.members[0].gpus

    @property
    def alone_gpu_s(self) -> np.ndarray:
        """By lot, at the proportional share."""
        return self.uses[:, Level.LEAN, Use.GPU_S]

    def runs_on(self, lot: int) -> bool:
        return not math.isnan(self.alone_gpu_s[lot])


def work_by_class(jobs: Sequence[TraceJob]) -> dict[JobClass, float]:
    work: dict[JobClass, float] = defaultdict(float)
    for job in jobs:
        work[JobClass.of(job)] += job.work
    return dict(work)


def efforts(
    work: Mapping[JobClass, float],
    lots: Sequence[Lot],
    truth: Truth,
    idle_powers_w: Mapping[str, float],
) -> dict[JobClass, Group]:
    """Each class as a group of its own."""
    gains = {name: _sharing_gains(work, name, truth) for name in {lot.gpu_type for lot in lots}}
    groups = {}
    for job_class, amount in work.items():
        uses = [
            _uses(
                job_class,
                lot,
                gains[lot.gpu_type].get(job_class),
                truth,
                idle_powers_w[lot.gpu_type],
            )
            for lot in lots
        ]
        groups[job_class] = Group((job_class,), amount * np.array(uses))
    return groups


def merged(groups: Sequence[Group], most: int) -> list[Group]:
    """At most so many, unless there are more GPU counts and sets of lots to run on than that."""
    if len(groups) <= most:
        return list(groups)
    signatures = [_signature(group) for group in groups]
    step, widest = _FINEST_STEP, max(np.nanmax(np.abs(signature)) for signature in signatures)
    while True:
        alike: dict[tuple[int, bytes], list[Group]] = defaultdict(list)
        for group, signature in zip(groups, signatures, strict=True):
            rounded = np.nan_to_num(np.rint(signature / step), nan=-1e6).astype(int)
            alike[group.gpus, rounded.tobytes()].append(group)
        if len(alike) <= most or step > 2 * widest:
            return [_together(own) for own in alike.values()]
        step *= 1.25


def _signature(group: Group) -> np.ndarray:
    """Its times on each lot and level, against its usual one."""
    times = np.log(group.uses[:, :, Use.GPU_S])
    return times - np.nanmean(times[:, Level.LEAN])


def _together(groups: Sequence[Group]) -> Group:
    members = tuple(member for group in groups for member in group.members)
    return Group(members, np.sum([group.uses for group in groups], axis=0))


def _uses(
    job_class: JobClass, lot: Lot, gain: float | None, truth: Truth, idle_w: float
) -> np.ndarray:
    """Of one unit of work. A level that the class has no use for is the same as `LEAN`."""
    workload, gpus = job_class
    nodes = lot.nodes_for(gpus)
    setting = Setting(workload, lot.gpu_type, gpus, nodes > 1)
    peak, power_w, _ = truth.of(setting)
    if not peak:
        return np.full((len(Level), len(Use)), np.nan)

    def use(share: Share, speed: float, held: float) -> list[float]:
        limited = min(speed, truth.pipelines.input_rate(setting, nodes * [share]))
        active_w = max(1.0, starved_power_w(power_w, idle_w, limited / speed) - idle_w)
        rates = held, nodes * share.cpus, nodes * share.memory_gb, 1.0, held * active_w
        return [rate / limited for rate in rates]

    fair = proportional(lot.node, gpus // nodes, lot.server.gpus)
    shares = [fair] * 3
    if profile := truth.pipelines.profiles.get(workload):
        demand = demand_curve(HostRequest(lot.node, fair, gpus // nodes, profile, peak / nodes))
        levels = demand.levels
        middle = levels[(len(levels) - 1) // 2].share if levels else demand.full
        shares = [demand.least, middle, demand.full]
    alone = [use(share, peak, gpus) for share in shares]
    return np.array([*alone, use(fair.halved(), peak * gain / 2, 0.5) if gain else alone[0]])


def _sharing_gains(
    work: Mapping[JobClass, float], gpu_type: str, truth: Truth
) -> dict[JobClass, float]:
    """What a GPU does for each class and a partner, where that is enough more than for one alone.

    The allocator chooses partners, so the gain is the mean over the better half of them.
    """
    settings = {each: Setting(each.workload, gpu_type) for each in work if each.gpus == 1}
    alone = {each: speed for each in settings if (speed := truth.of(settings[each]).throughput)}
    time_s = {each: work[each] / speed for each, speed in alone.items()}
    partners = sorted(time_s, key=lambda each: -time_s[each])[:_MOST_PARTNERS]
    gains = {}
    for job_class, speed in alone.items():
        offers = []
        for partner in partners:
            pair = Setting(job_class.workload, gpu_type, partner=partner.workload)
            own, other = truth.of(pair).throughput, truth.of(mirrored(pair)).throughput
            offers.append((max(1.0, own / speed + other / alone[partner]), time_s[partner]))
        if (gain := _mean_of_better_half(offers)) >= MIN_COMBINED_SPEED:
            gains[job_class] = gain
    return gains


def _mean_of_better_half(weighted: Sequence[tuple[float, float]]) -> float:
    left = half = sum(weight for _, weight in weighted) / 2
    total = 0.0
    for value, weight in sorted(weighted, reverse=True):
        total += value * min(weight, left)
        left -= min(weight, left)
    return total / half
