"""Works a workload's profile out from its speeds at several shares of the host.

A speed is the lesser of what the GPU and the pipeline allow. So speeds are compared only within a
series, in which the GPU's side was the same, and a series tells of the pipeline only while it
rises.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from scheduler.hosts.profile import Curve, Profile

# A job is starved where it runs at less than this share of its speed elsewhere.
STARVED_BELOW = 0.9
# A job that reads this share of its bandwidth is waiting for storage.
_SATURATED = 0.8
# A margin for the memory that a job holds to grow.
HELD_MARGIN = 1.2


class Series(NamedTuple):
    """A job that `is_cold` may be filling its cache, and so be slowed by the disk."""

    gpu_type: str
    gpus: int
    power_limit_w: float | None
    is_cold: bool = False


class Point(NamedTuple):
    """The whole job's speed alone on its GPUs, on one node. The last two are in MB/s."""

    series: Series
    cpus: float
    memory_gb: float | None
    storage_mb_s: float | None
    throughput: float
    read_mb_s: float | None = None
    disk_mb_s: float | None = None

    @property
    def waits_for_storage(self) -> bool:
        return (self.disk_mb_s or 0.0) >= _SATURATED * (self.storage_mb_s or math.inf)


def fit(
    points: Sequence[Point],
    unit: str,
    held_gb: float | None,
    dataset_gb: float | None,
    tolerance: float,
) -> Profile | None:
    """`held_gb` is per GPU. Speeds within `tolerance` of a series' best count as its best."""
    by_series: dict[Series, list[Point]] = defaultdict(list)
    for point in points:
        by_series[point.series].append(point)
    sweep_of = {
        series: _envelope((p.cpus / series.gpus, p.throughput / series.gpus) for p in own)
        for series, own in by_series.items()
    }
    sweeps = list(sweep_of.values())
    is_sensitive = any(sweep[0][1] < STARVED_BELOW * sweep[-1][1] for sweep in sweeps)
    warm = [sweep for series, sweep in sweep_of.items() if not series.is_cold]
    by_cores = _rise(sweeps, tolerance) if is_sensitive else _plateau(warm, tolerance)
    by_memory = _by_memory(by_series, has_model=held_gb is not None)
    has_model = held_gb is not None and dataset_gb is not None
    if not (by_cores or by_memory or has_model):
        return None
    best = max(points, key=lambda point: point.throughput / point.series.gpus)
    best_seen = best.throughput / best.series.gpus
    most_cores = max(sweep[-1][0] for sweep in sweeps if sweep[-1][1] >= STARVED_BELOW * best_seen)
    held_gb = held_gb and held_gb * HELD_MARGIN
    read_mb = _read_mb(points) if has_model and dataset_gb else 0.0
    return Profile(
        unit=unit,
        by_cores=by_cores,
        is_sensitive=is_sensitive,
        is_open=best.waits_for_storage or (is_sensitive and _still_rises(by_cores, most_cores)),
        best_seen=best_seen,
        by_memory=by_memory,
        held_gb=held_gb,
        dataset_gb=dataset_gb,
        read_mb=read_mb,
        misses=_misses(points, held_gb or 0.0, dataset_gb or 0.0, read_mb) if read_mb else (),
    )


def _envelope(pairs: Iterable[tuple[float, float]]) -> Curve:
    """At each x, the highest y seen there or before: more of a resource never hurts."""
    highest, curve = -math.inf, {}
    for x, y in sorted(pairs):
        curve[x] = highest = max(highest, y)
    return tuple(curve.items())


def _to_knee(sweep: Curve, tolerance: float) -> Curve:
    peak = sweep[-1][1]
    rising = [point for point in sweep if point[1] < peak * (1 - tolerance)]
    return (*rising, (sweep[len(rising)][0], peak))


def _plateau(sweeps: Sequence[Curve], tolerance: float) -> Curve:
    varied = [sweep for sweep in sweeps if len(sweep) > 1]
    fastest = max(varied, key=lambda sweep: sweep[-1][1], default=())
    # With no clear rise anywhere, a slight one is the more likely to be noise.
    return _to_knee(fastest, 2 * tolerance) if fastest else ()


def _rise(sweeps: Sequence[Curve], tolerance: float) -> Curve:
    # Where a slow GPU levelled off says only that the pipeline can do at least as much.
    rising = {point for sweep in sweeps for point in _to_knee(sweep, tolerance)}
    curve: list[tuple[float, float]] = []
    for point in _envelope(rising):
        if not curve or point[1] > curve[-1][1]:
            curve.append(point)
    return _to_knee(tuple(curve), tolerance)


def _still_rises(by_cores: Curve, most_cores: float) -> bool:
    """Whether the last cores that it was tried with gave over half of their proportional gain."""
    if len(by_cores) < 2 or most_cores > by_cores[-1][0]:
        return False
    (fewer, slower), (knee, peak) = by_cores[-2:]
    return peak / slower - 1 > (knee / fewer - 1) / 2


def _by_memory(by_series: Mapping[Series, Sequence[Point]], has_model: bool) -> Curve:
    """Memory is to blame only where the same job ran faster with more of it and no more cores."""
    speeds, short_gb, is_varied = [], 0.0, False
    for series, points in by_series.items():
        if series.is_cold:
            continue
        known = [(point.memory_gb, point) for point in points if point.memory_gb]
        speeds += [(gb / series.gpus, point.throughput / series.gpus) for gb, point in known]
        for gb, point in known:
            richer = [p.throughput for more, p in known if more > gb and p.cpus <= point.cpus]
            is_varied = is_varied or bool(richer)
            if (
                point.throughput < STARVED_BELOW * max(richer, default=0)
                and not point.waits_for_storage
            ):
                short_gb = max(short_gb, gb / series.gpus)
    curve = _envelope(speeds)
    enough = next((number for number, (gb, _) in enumerate(curve) if gb > short_gb), 0)
    if short_gb and curve[enough - 1][1] < STARVED_BELOW * curve[-1][1]:
        return curve[: enough + 1]
    return curve[enough : enough + 1] if is_varied and not has_model else ()


def _read_mb(points: Sequence[Point]) -> float:
    reads = [max(p.read_mb_s or 0.0, p.disk_mb_s or 0.0) / p.throughput for p in points]
    return median([read_mb for read_mb in reads if read_mb] or [0.0])


def _misses(points: Sequence[Point], held_gb: float, dataset_gb: float, read_mb: float) -> Curve:
    """Reads with the whole set in reach are a first epoch's, and say nothing of the hit rate."""
    measured: dict[float, list[float]] = defaultdict(list)
    for point in points:
        cache_gb = (point.memory_gb or 0.0) - held_gb * point.series.gpus
        if point.disk_mb_s is not None and 0 < cache_gb < dataset_gb:
            measured[cache_gb].append(min(1.0, point.disk_mb_s / point.throughput / read_mb))
    hits = [(0.0, -1.0), *((gb, -median(parts)) for gb, parts in measured.items()), (dataset_gb, 0)]
    return tuple((cache_gb, -part) for cache_gb, part in _envelope(hits))
