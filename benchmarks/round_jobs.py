"""Jobs for timing rounds: Gavel's speeds and pairs, with modelled watts and power limits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.simulations import datasets
from scheduler.allocation.placement.job_kinds import Array, Indices
from scheduler.catalog import Observation, Setting, Source, Workload
from scheduler.estimates import Estimate
from scheduler.formats.catalog_files import read_catalog
from scheduler.hosts.profile import Profile
from scheduler.hosts.profiles import Profiles

GPU_TYPES = ("v100", "p100", "k80")
IDLE_W, LOWEST_LIMIT_W, DEFAULT_LIMIT_W = 30.0, 100.0, 250.0
# Under a limit, speed goes with this power of the watts above idle.
_LIMIT_EXPONENT = 0.4
# How far, in log units, a workload that is made from one of Gavel's departs from it.
_VARIETY = 0.2
# As in Synergy's mix of jobs.
_HUNGRY = 0.3


class Workloads:
    """Gavel's 26 one-GPU workloads, or `variants` different ones that are drawn around them.

    It answers as `Estimates` and keeps its answers, so a second round finds them cached.
    """

    def __init__(self, variants: int | None, rng: np.random.Generator) -> None:
        speeds, self._shares = _gavel()
        count = variants or len(speeds)
        self._parent = rng.integers(len(speeds), size=count) if variants else np.arange(count)
        variety = _VARIETY if variants else 0.0
        by_type = (count, len(GPU_TYPES))
        self.speed = speeds[self._parent] * rng.lognormal(0, variety, by_type)
        self._sensitivity = rng.lognormal(0, variety, count)
        # A job that is slowed much by its like keeps the GPU busy, and so draws much.
        alike = np.einsum("iit->it", self._shares)[self._parent]
        busy = np.clip(1.4 - np.where(alike > 0, alike, 0.5), 0.3, 1.0)
        self._active_w = np.minimum(busy * rng.lognormal(0, variety, by_type), 1.0) * (
            DEFAULT_LIMIT_W - IDLE_W
        )
        self.all = [Workload("net", number + 1) for number in range(count)]
        self._cache: dict[Setting, Estimate] = {}

    def profiles(self, rng: np.random.Generator) -> list[Profile | None]:
        """Three in ten need 4 to 12 cores for their best speed, and read a large data set."""
        rows = []
        for workload, best in zip(self.all, self.speed.max(axis=1).tolist(), strict=True):
            is_hungry = rng.random() < _HUNGRY
            knee = rng.uniform(4, 12) if is_hungry else 1.0
            dataset_gb = rng.uniform(50, 200) if is_hungry else rng.uniform(0, 10)
            held_gb, read_mb = rng.uniform(2, 16), rng.uniform(100, 400) / best
            for cpus in (1, 2, 4, 8, 16):
                speed = best * min(1.0, cpus / knee)
                setting = Setting(workload, GPU_TYPES[0], cpus=cpus)
                row = Observation(setting, speed, held_memory_gb=held_gb, dataset_gb=dataset_gb)
                rows.append(replace(row, read_mb_s=speed * read_mb))
        return list(map(Profiles(rows).of, self.all))

    def figures(
        self, own: Indices, partner: Indices | None, gpu_type: Indices | int, limit_w: Array | float
    ) -> tuple[Array, Array]:
        """The speed of `own`, and the GPU's watts above idle. The arguments are broadcast."""
        speed, wanted_w = self.speed[own, gpu_type], self._active_w[own, gpu_type]
        if partner is not None:
            share = self._shares[self._parent[own], self._parent[partner], gpu_type]
            speed = speed * share ** self._sensitivity[own]
            other_w = self._active_w[partner, gpu_type]
            wanted_w = wanted_w + other_w - wanted_w * other_w / (DEFAULT_LIMIT_W - IDLE_W)
        active_w = np.minimum(wanted_w, limit_w - IDLE_W)
        return speed * (active_w / wanted_w) ** _LIMIT_EXPONENT, active_w

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        try:
            return [self._cache[setting] for setting in settings]
        except KeyError:
            self._work_out([setting for setting in settings if setting.partner is None])
            self._work_out([setting for setting in settings if setting.partner])
            return [self._cache[setting] for setting in settings]

    def _work_out(self, settings: Sequence[Setting]) -> None:
        if not settings:
            return
        own = np.array([setting.workload.batch_size - 1 for setting in settings])
        partners = [setting.partner.batch_size - 1 for setting in settings if setting.partner]
        gpu_types = np.array([GPU_TYPES.index(setting.gpu_type) for setting in settings])
        limits_w = np.array([setting.power_limit_w or DEFAULT_LIMIT_W for setting in settings])
        figures = self.figures(own, np.array(partners) if partners else None, gpu_types, limits_w)
        for setting, speed, active_w in zip(settings, *(f.tolist() for f in figures), strict=True):
            watts = (active_w + IDLE_W,) * 3
            self._cache[setting] = Estimate(speed, speed, speed, *watts, Source.IMPORTED)


def _gavel() -> tuple[Array, Array]:
    """Speeds by workload and type, and the share of them that is left beside each partner."""
    rows = read_catalog(datasets() / "gavel/simulation_throughputs.json")
    speed_of = {row.setting: row.throughput for row in rows if row.setting.gpus == 1}
    names = sorted({setting.workload for setting in speed_of})

    def speeds(own: Workload, partner: Workload | None) -> list[float]:
        return [speed_of.get(Setting(own, each, partner=partner), 0.0) for each in GPU_TYPES]

    alone = np.array([speeds(own, None) for own in names])
    shared = np.array([[speeds(own, partner) for partner in names] for own in names])
    return alone, shared / np.maximum(alone, 1e-12)[:, None, :]
