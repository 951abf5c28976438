"""Estimates the energy that work which has been done would have taken under default placement.

Default placement runs a job alone, at the default power limit, on as many GPUs, picked at random
from the free ones that it may use. That never ran, so the answer has a range, and it claims little
for a GPU type that the job's workload was never measured on.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from scheduler.allocation.common.hardware import Hardware
from scheduler.allocation.costs.power_curves import has_speed
from scheduler.allocation.model.snapshot import Job, Snapshot
from scheduler.catalog import Setting, Workload
from scheduler.eligibility import Exclusion
from scheduler.estimates import Estimate, Estimates, Range
from scheduler.hosts.profile import starved
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import Share

_LIKELY_TO_RUN = 0.5
# With this many other workloads measured on a GPU type, an estimate for it is half believed.
_WORKLOADS_FOR_HALF_TRUST = 5
_SAME = Range(1.0, 1.0, 1.0)


class Alternative(NamedTuple):
    """So many GPUs that default placement could have picked, on several nodes if `spread`."""

    gpu_type: str
    spread: bool
    idle_power_w: float
    gpus: int


class DefaultPlacement(NamedTuple):
    """The GPUs that a job could have had when it started, of which `busy_share` were in use."""

    alternatives: Sequence[Alternative]
    busy_share: float


@dataclass(frozen=True, slots=True)
class Stint:
    """The time that a job spent in one setting, for which it was charged `energy_j`.

    `gpu_energy_j` includes its partner's part, so that the sum for two partners holds however their
    GPU's energy was split. The GPUs were unused for `unused_share` of it, as they would have been
    anywhere. `restart_share` went on starting again after a move, which default placement spares.
    """

    setting: Setting
    default: DefaultPlacement
    energy_j: float
    gpu_energy_j: float
    idle_power_w: float
    shares: Sequence[Share] = ()
    unused_share: float = 0.0
    restart_share: float = 0.0


def default_placements(
    jobs: Sequence[tuple[Job, int]], snapshot: Snapshot, hardware: Hardware
) -> list[DefaultPlacement]:
    """For each job on so many GPUs. A class of GPUs counts in its shape with the fewest nodes."""
    held = {gpu_id for job in snapshot.running for gpu_id in job.gpu_ids}
    busy = Counter(map(hardware.class_of.get, held - hardware.unavailable_ids))
    in_service = {
        gpu_class: sum(map(len, hardware.gpus_by_class[gpu_class].values())) - closed.total()
        for gpu_class, closed in hardware.unavailability.items()
    }
    found = []
    for job, gpus in jobs:
        counts, busy_gpus = Counter[tuple[str, bool, float]](), 0
        for gpu_class, count in in_service.items():
            if count and hardware.exclusion(job, gpu_class) in (None, Exclusion.HOST):
                for shape in hardware.shapes(gpu_class, gpus, job)[:1]:
                    counts[shape.gpu_type, shape.nodes > 1, gpu_class.idle_power_w] += count
                    busy_gpus += busy[gpu_class]
        alternatives = [Alternative(*kind, count) for kind, count in counts.items()]
        found.append(DefaultPlacement(alternatives, busy_gpus / max(1, counts.total())))
    return found


def default_energies_j(
    stints: Sequence[Stint],
    estimates: Estimates,
    profiles: Profiles,
    timed_on: Mapping[str, Collection[Workload]],
) -> list[Range | None]:
    """For each stint. None if its workload has never had a speed, so that all would be a guess.

    `timed_on` has the workloads with a speed on each GPU type.
    """

    @cache
    def witnesses(scope: str, gpu_type: str) -> int:
        return sum(each.scope in ("", scope) for each in timed_on.get(gpu_type, ()))

    def trust(workload: Workload, gpu_type: str) -> float:
        if any(name in timed_on.get(gpu_type, ()) for name in (workload, workload.site_wide)):
            return 1.0
        others = witnesses(workload.scope, gpu_type)
        return others**2 / (others**2 + _WORKLOADS_FOR_HALF_TRUST**2)

    settings = dict.fromkeys(setting for stint in stints for setting in _settings(stint))
    known = dict(zip(settings, estimates.estimate(list(settings)), strict=True))
    return [
        _default_energy_j(
            stint,
            known,
            profiles,
            [trust(stint.setting.workload, each.gpu_type) for each in stint.default.alternatives],
        )
        for stint in stints
    ]


def _settings(stint: Stint) -> list[Setting]:
    """Its own, its own with no partner or power limit, and then each alternative's."""
    own = stint.setting
    places = [(own.gpu_type, own.spread), *(each[:2] for each in stint.default.alternatives)]
    return [own, *(Setting(own.workload, name, own.gpus, spread) for name, spread in places)]


def _default_energy_j(
    stint: Stint, known: Mapping[Setting, Estimate], profiles: Profiles, trusts: Sequence[float]
) -> Range | None:
    """Both placements are held to the input rate of the job's share of its nodes."""
    setting, plain, *others = _settings(stint)
    profile, input_rate = profiles.of(setting.workload), math.inf
    if profile and profile.unit == known[setting].unit and stint.shares:
        input_rate = profile.input_rate_in_step(stint.shares, setting.gpus)
    if not (has_speed(known[setting]) and _runs(known[setting]) and input_rate > 0):
        return None
    own = starved(known[setting], input_rate, stint.idle_power_w)
    on_own_type = own
    if _runs(known[plain]):
        on_own_type = starved(known[plain], input_rate, stint.idle_power_w)
    weighted = []
    for alternative, other, trust in zip(stint.default.alternatives, others, trusts, strict=True):
        if _runs(known[other]):
            default = starved(known[other], input_rate, alternative.idle_power_w)
            # In a busy cluster, fast GPUs come free more often, and so take more of the jobs.
            chance = (default.throughput / own.throughput) ** stint.default.busy_share
            ratio = _SAME if other == setting else _claim(default, own, on_own_type, trust)
            weighted.append((alternative.gpus * chance, ratio))
    if not (whole := sum(weight for weight, _ in weighted)):
        return None
    unused_j = stint.energy_j * stint.unused_share
    working_j = stint.gpu_energy_j * max(0.0, 1 - stint.unused_share - stint.restart_share)
    summed = Range.total((weight / whole, ratio) for weight, ratio in weighted)
    found = Range.total([(unused_j, _SAME), (working_j, summed)])
    return found if math.isfinite(found.high) else None


def _runs(estimate: Estimate) -> bool:
    is_known = min(estimate.low, estimate.power_low_w) > 0
    return is_known and estimate.fit_probability >= _LIKELY_TO_RUN


def _energy_ratio(default: Estimate, own: Estimate) -> float:
    """The energy for a unit of work by default, over that in the job's own setting."""
    return (default.power_w / own.power_w) * (own.throughput / default.throughput)


def _claim(default: Estimate, own: Estimate, on_own_type: Estimate, trust: float) -> Range:
    """A type that was never measured is claimed to be worse only as far as its estimate is trusted.

    It may be no worse at all, or even as fast at a lower draw, as it is for a job that its host
    holds back.
    """
    expected = _energy_ratio(default, own)
    low, high = expected / _margin(default, own), expected * _margin(own, default)
    if trust == 1:
        return Range(expected, low, high)
    no_worse = _energy_ratio(on_own_type, own)
    as_fast = no_worse * default.power_low_w / on_own_type.power_w
    claimed = min(expected, expected**trust * no_worse ** (1 - trust))
    return Range(claimed, min(low, claimed, as_fast, 1.0), high)


def _margin(better: Estimate, worse: Estimate) -> float:
    """The factor by which one may need less energy than expected, while the other needs more."""
    errors = (
        better.high / better.throughput,
        better.power_w / better.power_low_w,
        worse.throughput / worse.low,
        worse.power_high_w / worse.power_w,
    )
    return math.exp(min(math.hypot(*map(math.log, errors)), 100.0))
