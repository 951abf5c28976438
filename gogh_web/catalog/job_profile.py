"""What the Catalog knows of one job's need for cores and memory, for its page and the API."""

import math
from dataclasses import dataclass

from gogh_web.accounts.models import User
from gogh_web.catalog import profiles
from gogh_web.cluster.models import Site
from gogh_web.jobs.models import Job
from scheduler.hosts.fitting import STARVED_BELOW, Point
from scheduler.hosts.profile import Profile
from scheduler.hosts.shares import PLENTY_OF_CORES, Share

SAMPLES = 48
# The modelled lines go on for a little past the last point of interest.
OVERHANG = 1.25


@dataclass(frozen=True)
class MeasuredSpeed:
    """The workload's latest speed alone in one setting. Cores, memory and speed are per GPU."""

    gpu_type: str
    gpus: int
    power_limit_w: float | None
    cpus: float
    memory_gb: float | None
    storage_mb_s: float | None
    throughput: float


@dataclass(frozen=True)
class SpeedByCores:
    cpus: float
    throughput: float


@dataclass(frozen=True)
class SpeedByMemory:
    memory_gb: float
    throughput: float


@dataclass(frozen=True)
class JobProfile:
    """How a workload's speed depends on its host. Cores, memory and speed are per GPU.

    `sensitive` is null until its cores have been varied. `summary` says what was found, or why
    nothing was. The demand is the least that reaches the best speed seen. `by_cores` and
    `by_memory` are modelled, each with enough of the other, and end at that speed. `by_memory` is
    at the job's latest share of storage bandwidth.
    """

    summary: str
    sensitive: bool | None
    unit: str | None
    simulated: bool
    demand_cpus: float | None
    demand_memory_gb: float | None
    dataset_gb: float | None
    measured: list[MeasuredSpeed]
    by_cores: list[SpeedByCores]
    by_memory: list[SpeedByMemory]


def describe(job: Job, viewer: User) -> JobProfile:
    """An owner who has left the job's project sees nothing of the project's other runs."""
    is_member = viewer.usable_projects().filter(pk=job.project_id).exists()
    known = profiles.load(job.workload, only_of=None if is_member else job)
    workload = job.workload.as_core()
    profile, points = known.of(workload), known.points(workload)
    simulated = Site.is_simulated()
    if profile is None or not job.gpus:
        return JobProfile(
            _why_none(job), None, None, simulated, None, None, job.dataset_gb, [], [], []
        )
    gpus, share = _present(job)
    demand_cpus = profile.by_cores[-1][0] if profile.by_cores else None
    demand_gb = profile.memory_for(profile.best_seen * gpus, share.storage_mb_s, gpus)
    measured = sorted(map(_measured, points), key=lambda point: point.cpus)
    most_cpus = max([share.cpus / gpus, *(point.cpus for point in measured)])
    most_gb = max([share.memory_gb, *((point.memory_gb or 0.0) * gpus for point in measured)])
    return JobProfile(
        summary=_verdict(profile) if profile.by_cores else _why_none(job),
        sensitive=profile.is_sensitive if profile.by_cores else None,
        unit=profile.unit,
        simulated=simulated,
        demand_cpus=demand_cpus,
        demand_memory_gb=demand_gb and demand_gb / gpus,
        dataset_gb=job.dataset_gb or profile.dataset_gb,
        measured=measured,
        by_cores=_by_cores(profile, gpus, most_cpus),
        by_memory=_by_memory(profile, gpus, share.storage_mb_s, most_gb),
    )


def _present(job: Job) -> tuple[int, Share]:
    """Its GPUs on its first node, and its share of that. Before it is placed it has none."""
    if job.last_attempt is None:
        return job.gpus, Share(0, 0.0)
    part = job.last_attempt.parts.all()[0]
    return len(part.claims.all()), part.share


def _measured(point: Point) -> MeasuredSpeed:
    series, gpus = point.series, point.series.gpus
    memory_gb = point.memory_gb and point.memory_gb / gpus
    share = (point.cpus / gpus, memory_gb, point.storage_mb_s)
    return MeasuredSpeed(
        series.gpu_type, gpus, series.power_limit_w, *share, point.throughput / gpus
    )


def _speed(profile: Profile, share: Share, gpus: int) -> float:
    return min(profile.best_seen, profile.input_rate(share, gpus) / gpus)


def _by_cores(profile: Profile, gpus: int, most_cpus: float) -> list[SpeedByCores]:
    if not profile.by_cores:
        return []
    most = math.ceil(most_cpus * gpus)
    bends = {math.ceil(cpus * gpus) for cpus, _ in profile.by_cores}
    counts = sorted({*range(1, most, math.ceil(most / SAMPLES)), *bends, most})
    return [
        SpeedByCores(cpus / gpus, _speed(profile, Share(cpus, math.inf), gpus)) for cpus in counts
    ]


def _by_memory(
    profile: Profile, gpus: int, storage_mb_s: float, most_gb: float
) -> list[SpeedByMemory]:
    """Empty unless memory was seen to matter, or the node's storage bandwidth lets us model it."""
    marks_gb = [gb * gpus for gb, _ in profile.by_memory] if len(profile.by_memory) > 1 else []
    if profile.misses and storage_mb_s:
        marks_gb += [gpus * (profile.held_gb or 0.0) + cache_gb for cache_gb, _ in profile.misses]
    if not marks_gb:
        return []
    least_gb, most_gb = min(marks_gb), max(OVERHANG * max(marks_gb), most_gb)
    even_gb = (least_gb + (most_gb - least_gb) * step / SAMPLES for step in range(SAMPLES + 1))
    return [
        SpeedByMemory(gb / gpus, _speed(profile, Share(PLENTY_OF_CORES, gb, storage_mb_s), gpus))
        for gb in sorted({*marks_gb, *even_gb})
    ]


def _verdict(profile: Profile) -> str:
    (fewest, slowest), (knee, peak) = profile.by_cores[0], profile.by_cores[-1]
    if not profile.is_sensitive:
        near = f"within {1 - STARVED_BELOW:.0%} of its best speed"
        return f"Not sensitive to cores: with {_cores(fewest)} it was {near}."
    more = " More may help further." if profile.is_open else ""
    return (
        f"Sensitive to cores: it reached its best speed with {_cores(knee)}, "
        f"and {slowest / peak:.0%} of that with {fewest:.3g}.{more}"
    )


def _cores(count: float) -> str:
    return f"{count:.3g} core{'' if count == 1 else 's'} per GPU"


def _why_none(job: Job) -> str:
    attempt = job.last_attempt
    if not job.gpus:
        return "A job with no GPU is not profiled."
    if job.service:
        return "A service is not profiled, since its speed follows its traffic."
    if not job.profile:
        return "It opted out of profiling, so its cores are never varied."
    if job.cpus:
        return "Its cores are fixed, so they are never varied."
    if attempt is None:
        return "Its workload has no profile. One is measured as it runs alone on its GPUs."
    if attempt.used_gpu is False:
        return "Not profiled: it has not used its GPU."
    if attempt.started_at and attempt.work_done is None and not _shows_speed(job):
        return (
            f"No speed has been read from its output{'' if job.is_final else ' yet'}, "
            "and a profile needs one. "
            "A progress bar or a progress pattern gives it."
        )
    if attempt.profiling:
        return "Profiling now: its node varies its cores for short windows, and reads its speed."
    if attempt.asked_to_profile:
        return "Not profiled: it did not keep a steady speed for long enough, on cores of its own."
    return (
        "Not profiled: that needs it to start alone on its GPUs, on one node, "
        "under a host policy other than proportional."
    )


def _shows_speed(job: Job) -> bool:
    return any(run.current_throughput or run.measured_throughput for run in job.attempts.all())
