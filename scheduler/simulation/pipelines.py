"""What simulated hosts really do: each workload's input rate, by its share of a node."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimation.row_filter import on_any_host
from scheduler.hosts.profile import Profile
from scheduler.hosts.profiles import Profiles, tells_of_a_pipeline
from scheduler.hosts.shares import Share, share_of

_Layout = tuple[Workload, str, int]


class Pipelines:
    """One pipeline serves a workload on every GPU type, unless a type's own rows contradict it.

    `gpu_speed` is what a setting does when it never waits.
    """

    def __init__(self, rows: Sequence[Observation], gpu_speed: Callable[[Setting], float]) -> None:
        rows = [row for row in rows if tells_of_a_pipeline(row)]
        fitted = Profiles(rows, tolerance=0)
        workloads = dict.fromkeys(row.setting.workload for row in rows)
        self.profiles = {job: profile for job in workloads if (profile := fitted.of(job))}
        self._held_gb: dict[Workload, float] = defaultdict(float)
        self._exceptions: dict[_Layout, Profile | None] = {}
        by_layout: dict[_Layout, list[Observation]] = defaultdict(list)
        for row in rows:
            setting = row.setting
            by_layout[_layout(setting)].append(row)
            held_gb = (row.held_memory_gb or 0.0) / setting.gpus
            self._held_gb[setting.workload] = max(self._held_gb[setting.workload], held_gb)
        for layout, own in by_layout.items():
            limited = (self.input_rate(row.setting, [share_of(row.setting)]) for row in own)
            speeds = map(min, limited, (gpu_speed(on_any_host(row.setting)) for row in own))
            if not all(map(math.isclose, speeds, (row.throughput for row in own))):
                self._exceptions[layout] = Profiles(own, tolerance=0).of(layout[0])

    def input_rate(self, setting: Setting, shares: Sequence[Share]) -> float:
        profile = self._profile(setting)
        return profile.input_rate_in_step(shares, setting.gpus) if profile and shares else math.inf

    def with_counters(self, reading: Observation, share: Share, nodes: int) -> Observation:
        """With the share, and with what a node would count of the job's memory and reads."""
        setting, profile = reading.setting, self._profile(reading.setting)
        gpus = setting.gpus // nodes
        reading = replace(
            reading,
            setting=replace(
                setting,
                cpus=share.cpus,
                memory_gb=share.memory_gb,
                storage_mb_s=share.storage_mb_s or None,
            ),
            held_memory_gb=self._held_gb[setting.workload] * gpus or None,
            dataset_gb=profile.dataset_gb if profile else None,
        )
        if profile is None or not profile.misses:
            return reading
        cache_gb = share.memory_gb - gpus * (profile.held_gb or 0.0)
        missed = float(np.interp(cache_gb, *np.transpose(profile.misses)))
        read_mb_s = reading.throughput / nodes * profile.read_mb
        return replace(reading, read_mb_s=read_mb_s, disk_mb_s=missed * read_mb_s)

    def _profile(self, setting: Setting) -> Profile | None:
        return self._exceptions.get(_layout(setting), self.profiles.get(setting.workload))


def fastest_rows(rows: Sequence[Observation]) -> list[Observation]:
    """Of each setting, the row at the share where it ran fastest. One with watts wins a tie."""
    best: dict[Setting, Observation] = {}
    for row in rows:
        setting = on_any_host(row.setting)
        rivals = (replace(row, setting=setting), best.pop(setting, None))
        best[setting] = max(filter(None, rivals), key=lambda r: (r.throughput, bool(r.power_w)))
    return list(best.values())


def _layout(setting: Setting) -> _Layout:
    return setting.workload, setting.gpu_type, setting.gpus
