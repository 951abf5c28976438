"""Reads the database into the core's snapshot."""

from collections import defaultdict
from datetime import datetime

from django.conf import settings
from django.db.models import Max

from gogh_web.cluster.models import Gpu
from gogh_web.jobs.models import Attempt, GpuClaim, Job
from gogh_web.jobs.transitions import HELD_SEAT
from scheduler.allocation import snapshot as core
from scheduler.hardware import find_spec
from scheduler.lifecycle import EndReason, JobState

# By default a job shares only if it has this little to lose.
SHORT_JOB_S = 3600
UNKNOWN_IDLE_POWER_W = 30.0


def gpus_by_id() -> dict[str, Gpu]:
    return {str(gpu.pk): gpu for gpu in Gpu.objects.select_related("node")}


def take(now: datetime) -> core.Snapshot:
    jobs = list(
        Job.objects.live()
        .select_related("workload__project", "project")
        .defer("command", "environment")
        .order_by("pk")
    )
    running_ids = {job.pk for job in jobs if job.state == JobState.RUNNING}
    held: dict[int, list[str]] = defaultdict(list)
    emptying: set[str] = set()
    exclusive: set[int] = set()
    work_done: dict[int, float] = {}
    for claim in GpuClaim.objects.filter(HELD_SEAT).select_related("part__attempt"):
        attempt = claim.part.attempt
        if attempt.ended_at or attempt.job_id not in running_ids:
            emptying.add(str(claim.gpu_id))
            continue
        held[attempt.job_id].append(str(claim.gpu_id))
        work_done[attempt.job_id] = attempt.work_done or 0.0
        if attempt.stop_reason or (claim.first_seat and claim.second_seat):
            exclusive.add(attempt.job_id)

    peaks_gb = _peaks_seen_gb()
    views = [
        _job(
            job,
            gpu_ids=tuple(held[job.pk]),
            work_done=work_done.get(job.pk, 0.0),
            seen_peak_gb=peaks_gb.get((job.project_id, job.command_digest)),
            sharing_group=None if job.pk in exclusive else sharing_group(job),
        )
        for job in jobs
    ]
    in_use = {gpu_id for gpu_ids in held.values() for gpu_id in gpu_ids}
    gpus = [
        gpu
        for gpu_id, gpu in gpus_by_id().items()
        if gpu_id in in_use or (gpu.present and gpu.node.token_digest)
    ]
    nodes = {gpu.node.name: gpu.node for gpu in gpus}
    return core.Snapshot(
        now_s=now.timestamp(),
        nodes=tuple(core.Node(name, node.cpus, node.memory_gb) for name, node in nodes.items()),
        gpus=tuple(_gpu(gpu, str(gpu.pk) in emptying) for gpu in gpus),
        waiting=tuple(view for view in views if view.id not in running_ids),
        running=tuple(view for view in views if view.gpu_ids),
    )


def sharing_group(job: Job) -> str | None:
    if settings.SHARING == "off" or job.may_share is False or job.must_run_alone or job.gpus > 1:
        return None
    if settings.SHARING == "site":
        return "*"  # no project has this name
    is_short = job.time_limit_s is not None and job.time_limit_s <= SHORT_JOB_S
    if job.may_share or is_short or settings.SHARING == "project":
        return job.project.name
    return None


def _peaks_seen_gb() -> dict[tuple[int, str], float]:
    """Peak memories by project and command. Only a run that finished has shown its whole peak."""
    finished = Attempt.objects.filter(
        end_reason=EndReason.COMPLETED,
        peak_gpu_memory_gb__gt=0,
        job__command_digest__in=Job.objects.live().values("command_digest"),
    )
    commands = finished.order_by().values("job__project", "job__command_digest")
    return {
        (row["job__project"], row["job__command_digest"]): row["peak_gb"]
        for row in commands.annotate(peak_gb=Max("peak_gpu_memory_gb"))
    }


def _job(
    job: Job,
    *,
    gpu_ids: tuple[str, ...],
    work_done: float,
    seen_peak_gb: float | None,
    sharing_group: str | None,
) -> core.Job:
    return core.Job(
        id=job.pk,
        workload=job.workload.as_core(),
        submitted_s=job.submitted_at.timestamp(),
        gpus=job.gpus,
        gpu_types=frozenset(job.gpu_types),
        remaining_work=max(0.0, job.total_work - work_done) if job.total_work else None,
        min_throughput=job.min_throughput,
        min_speed_share=job.min_speed_share,
        gpu_memory_gb=job.gpu_memory_gb or seen_peak_gb,
        outgrew_gpu_memory_gb=job.outgrew_gpu_memory_gb,
        sharing_group=sharing_group,
        workload_named=job.workload_named,
        not_before_s=job.not_before.timestamp() if job.not_before else 0.0,
        gpu_ids=gpu_ids,
    )


def _gpu(gpu: Gpu, emptying: bool) -> core.Gpu:
    spec = find_spec(gpu.gpu_type)
    return core.Gpu(
        id=str(gpu.pk),
        node=gpu.node.name,
        gpu_type=gpu.gpu_type,
        memory_gb=gpu.memory_total_gb,
        idle_power_w=gpu.idle_power_w or (spec.idle_power_w if spec else UNKNOWN_IDLE_POWER_W),
        unavailable=gpu.unavailable or ("an earlier job is still stopping" if emptying else ""),
    )
