"""Priors for speed and power: what GPU specifications suggest before any measurement.

Everything here is modelled. The Gaussian processes learn how the Catalog departs from it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.catalog import DEFAULT_UNIT, Observation, Setting, Workload
from scheduler.estimation.data.names import USUAL_TENSOR_SHARE, tensor_share
from scheduler.hardware import GpuSpec, find_spec, similar_spec

TYPICAL_LOG_SPEED = math.log(5.0)
TYPICAL_LOG_SPEED_SPREAD = 1.5
TYPICAL_LOG_SLOWDOWN = math.log(0.6)
# What a job draws if nothing holds it back, as a share of the card's default limit.
USUAL_DEMAND = 0.72

_UNKNOWN_LIMIT_W = 250.0
_IDLE_SHARE = 0.12
# How sharply the draw bends from what a job wants to what its limit allows.
_BEND = 6
# The first watts cost little speed, since they come off the voltage.
LOSS_PER_LOG_WATT = 0.15
# A card without tensor cores counts as if they were this much faster than FP32. A V100's are 8.
_TENSOR_GAIN_WITHOUT = 4


class Place(NamedTuple):
    """The part of a setting that estimates tell apart. No power limit is the card's default."""

    gpu_type: str
    gpus: int = 1
    spread: bool = False
    power_limit_w: float | None = None
    partner: Workload | None = None

    def with_partner(self, partner: Workload | None) -> "Place":
        return Place(self.gpu_type, self.gpus, self.spread, self.power_limit_w, partner)


Key = tuple[Workload, Place]


@dataclass(frozen=True, slots=True)
class ScalingLaws:
    """The priors' coefficients. The defaults are reasoned, and a starting model's are fitted.

    A card's speed is a product of powers of its arithmetic throughput, memory bandwidth and TDP.
    Log speed under a limit falls with the square of the fall in log watts, times `throttling`.
    `width` scales the interval for another GPU type, at a site that has compared no types yet.
    """

    compute: float = 0.45
    bandwidth: float = 0.5
    tdp: float = 0.0
    throttling: float = 0.8
    width: float = 1.0


@dataclass(frozen=True, slots=True)
class Gpu:
    """The logs are of ratios to a V100, and are zero for a card that nothing is known of."""

    spec: GpuSpec | None
    default_limit_w: float
    idle_w: float
    is_rated: bool = False
    log_fp32: float = 0.0
    log_tensor: float = 0.0
    log_bandwidth: float = 0.0
    log_tdp: float = 0.0

    def ratings(self, tensor_share: float) -> tuple[float, float, float]:
        """Log compute, bandwidth and TDP, for a workload with this share on tensor cores."""
        compute = tensor_share * self.log_tensor + (1 - tensor_share) * self.log_fp32
        return compute, self.log_bandwidth, self.log_tdp


class Priors:
    """Prior speed and power. Each type's default power limit is inferred from the site's rows."""

    def __init__(
        self, observations: Iterable[Observation], laws: ScalingLaws | None = None
    ) -> None:
        self.laws = laws or ScalingLaws()
        self._gpus: dict[str, Gpu] = {}
        self._highest_limit_w: dict[str, float] = {}
        self._unlimited_draw_w: dict[str, float] = {}
        for row in observations:
            setting = row.setting
            if setting.workload.scope:
                continue
            limit_w = positive(setting.power_limit_w)
            highest = self._highest_limit_w if limit_w else self._unlimited_draw_w
            watts = limit_w or positive(row.power_w) or 0.0
            highest[setting.gpu_type] = max(highest.get(setting.gpu_type, 0.0), watts)

    def gpu(self, gpu_type: str) -> Gpu:
        if gpu_type not in self._gpus:
            spec = find_spec(gpu_type)
            limit_w = self._default_limit_w(gpu_type, spec)
            idle_w = spec.idle_power_w if spec else _IDLE_SHARE * limit_w
            self._gpus[gpu_type] = Gpu(spec, limit_w, idle_w, *_ratings_of(gpu_type))
        return self._gpus[gpu_type]

    def _default_limit_w(self, gpu_type: str, spec: GpuSpec | None) -> float:
        highest_w = self._highest_limit_w.get(gpu_type, 0.0)
        # A sweep with no row at "the default" ends there, unless it stops far below the TDP.
        is_sweep = highest_w > 0 and gpu_type not in self._unlimited_draw_w
        if spec:
            return highest_w if is_sweep and highest_w >= 0.8 * spec.tdp_w else spec.tdp_w
        if is_sweep:
            return highest_w
        return max(highest_w, self._unlimited_draw_w.get(gpu_type, 0.0)) or _UNKNOWN_LIMIT_W

    def place(self, setting: Setting) -> Place:
        limit_w = positive(setting.power_limit_w)
        if limit_w and abs(limit_w - self.gpu(setting.gpu_type).default_limit_w) < 0.5:
            limit_w = None
        gpus = max(setting.gpus, 1)
        return Place(setting.gpu_type, gpus, setting.spread and gpus > 1, limit_w, setting.partner)

    def limit_w(self, place: Place) -> float:
        return place.power_limit_w or self.gpu(place.gpu_type).default_limit_w

    def throttle(self, place: Place) -> float:
        """How far the power limit is below the default, as a log ratio."""
        if place.power_limit_w is None:
            return 0.0
        ratio = self.gpu(place.gpu_type).default_limit_w / place.power_limit_w
        return min(math.log(max(ratio, 1.0)), 2.0)

    def distance(self, one: Place, other: Place) -> float:
        """How far apart two places on one GPU type are, in GPUs and in power limit."""
        gpus = abs(math.log(one.gpus / other.gpus)) + (one.spread != other.spread)
        return 2 * gpus + abs(self.throttle(one) - self.throttle(other))

    def log_card_speed(self, gpu: Gpu, share: float = USUAL_TENSOR_SHARE) -> float:
        compute, bandwidth, tdp = gpu.ratings(share)
        return self.laws.compute * compute + self.laws.bandwidth * bandwidth + self.laws.tdp * tdp

    def log_speed(
        self, place: Place, workload: Workload | None = None, demand: float | None = None
    ) -> float:
        """Log speed alone, relative to one V100 at its default limit."""
        share = tensor_share(workload.name) if workload else USUAL_TENSOR_SHARE
        scaling = 0.8 * math.log(place.gpus) - 0.5 * place.spread
        card = self.log_card_speed(self.gpu(place.gpu_type), share)
        return card + scaling - self.log_loss(place, demand)

    def log_loss(self, place: Place, demand: float | None) -> float:
        """The log speed that a power limit costs: none until it holds back the job's draw."""
        cut = self.log_cut(place, demand)
        return LOSS_PER_LOG_WATT * cut + self.laws.throttling * min(cut, 1.0) * cut

    def log_cut(self, place: Place, demand: float | None) -> float:
        """The log watts that a power limit takes off the draw."""
        if place.power_limit_w is None:
            return 0.0
        demand = demand or USUAL_DEMAND
        return _log_draw(demand, 1.0) - _log_draw(demand, math.exp(-self.throttle(place)))

    def log_power_w(self, place: Place, demand: float | None = None) -> float:
        """Log draw of a usual job alone. `demand` changes only what a limit takes off it."""
        default_w = self.gpu(place.gpu_type).default_limit_w
        if demand is None:
            return _log_draw(USUAL_DEMAND * default_w, self.limit_w(place))
        return _log_draw(USUAL_DEMAND * default_w, default_w) - self.log_cut(place, demand)

    def demand(self, place: Place, power_w: float) -> float:
        """Invert `_log_draw`: the share of the default limit that a job with this draw wants."""
        used = min(power_w / self.limit_w(place), 0.97)
        wanted_w = power_w / (1 - used**_BEND) ** (1 / _BEND)
        return min(max(wanted_w / self.gpu(place.gpu_type).default_limit_w, 0.05), 1.4)

    def shared_power_w(self, place: Place, own_w: float, partner_w: float) -> float:
        """The draw of two jobs on a GPU that is busy whenever either would keep it busy."""
        idle_w = min(self.gpu(place.gpu_type).idle_w, own_w, partner_w)
        range_w = max(self.limit_w(place), own_w, partner_w, idle_w + 1) - idle_w
        unused = (1 - (own_w - idle_w) / range_w) * (1 - (partner_w - idle_w) / range_w)
        return idle_w + range_w * (1 - unused)


def batch_slope(unit: str) -> float:
    """How log speed moves with log batch size: a larger batch makes a step longer."""
    return -0.6 if unit == DEFAULT_UNIT else 0.0


def positive(value: float | None) -> float | None:
    """The value if it is a usable reading, else None."""
    return value if value is not None and 0 < value < math.inf else None


def _log_draw(wanted: float, limit: float) -> float:
    """The lesser of the two, with a smooth bend between them."""
    lower, higher = sorted((wanted, limit))
    return math.log(lower) - math.log1p((lower / higher) ** _BEND) / _BEND


def _ratings_of(gpu_type: str) -> tuple[bool, float, float, float, float]:
    spec = similar_spec(gpu_type)
    if spec is None:
        return False, 0.0, 0.0, 0.0, 0.0
    tensor_tflops = spec.fp16_tensor_tflops or _TENSOR_GAIN_WITHOUT * spec.fp32_tflops
    return (
        True,
        math.log(spec.fp32_tflops / 14),
        math.log(tensor_tflops / 112),
        math.log(spec.mem_bandwidth_gb_s / 900),
        math.log(spec.tdp_w / 250),
    )
