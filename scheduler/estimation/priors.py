"""What to expect before any measurement: GPU types, and rules of thumb for speed and power.

Everything here is modelled. The Gaussian processes learn how the Catalog departs from it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from scheduler.catalog import DEFAULT_UNIT, Observation, Setting, Workload
from scheduler.hardware import GpuSpec, find_spec

TYPICAL_LOG_SPEED = math.log(5.0)
TYPICAL_LOG_SPEED_SPREAD = 1.5
TYPICAL_LOG_SLOWDOWN = math.log(0.6)

_UNKNOWN_LIMIT_W = 250.0
_IDLE_SHARE = 0.12
_BUSY_SHARE = 0.72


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
class Gpu:
    spec: GpuSpec | None
    default_limit_w: float
    idle_w: float
    log_speed: float


class Priors:
    """The rules of thumb, with each type's default power limit read off the site's rows."""

    def __init__(self, observations: Iterable[Observation]) -> None:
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
            self._gpus[gpu_type] = Gpu(spec, limit_w, idle_w, _log_speed_of(spec))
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

    def log_speed(self, place: Place) -> float:
        """Log speed alone, relative to one V100 at its default limit."""
        throttle = self.throttle(place)
        scaling = 0.8 * math.log(place.gpus) - 0.5 * place.spread
        return self.gpu(place.gpu_type).log_speed + scaling - 0.05 * throttle - 0.45 * throttle**2

    def log_power_w(self, place: Place) -> float:
        """Log draw of a job alone: a share of the default limit, bent smoothly under a limit."""
        demand_w = _BUSY_SHARE * self.gpu(place.gpu_type).default_limit_w
        lower_w, higher_w = sorted((demand_w, self.limit_w(place)))
        return math.log(lower_w) - math.log1p((lower_w / higher_w) ** 6) / 6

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


def _log_speed_of(spec: GpuSpec | None) -> float:
    if spec is None:
        return 0.0
    compute = 0.45 * math.log(spec.fp32_tflops / 14)
    bandwidth = 0.5 * math.log(spec.mem_bandwidth_gb_s / 900)
    return compute + bandwidth - (0.0 if spec.fp16_tensor_tflops else 0.1)
