"""When a lack of GPU memory bars a GPU type for a workload's later jobs, and when that ends.

A bar is a row with no speed that an attempt entered. Only a job that can use no other type goes
where one stands, so a wrong one is seldom found out.
"""

from datetime import datetime, timedelta

from django.db.models import QuerySet

from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster import gpu_groups
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Job, JobEvent
from gogh_web.jobs.transitions import partners_of
from gogh_web.tasks import dispatch, registry
from scheduler.lifecycle import EndReason, JobState

# A job ends this long after its error, at most. Its partner may have left in between.
DYING = timedelta(seconds=60)


def is_sound(attempt: Attempt, at: datetime) -> bool:
    """Whether an attempt that ran out of memory shows its type too small for its workload."""
    had_company = (
        any(claim.gpu.foreign_processes for claim in attempt.claims)
        or partners_of(attempt, since=max(at - DYING, attempt.placed_at))
        or attempt.parts.filter(end_detail__contains="was free").exists()
    )
    own_gb = min(claim.gpu.usable_memory_gb or 0.0 for claim in attempt.claims)
    larger = gpu_groups.larger_than(own_gb, attempt.job, attempt.job.user) if own_gb else []
    if had_company or any(group.gpu_type == attempt.gpu_type for group in larger):
        return False
    alike = Attempt.objects.filter(job__workload=attempt.job.workload_id, gpu_type=attempt.gpu_type)
    endings = alike.exclude(job=attempt.job_id).filter(
        job__gpus=attempt.job.gpus,
        end_reason__in=[EndReason.COMPLETED, EndReason.GPU_OUT_OF_MEMORY],
    )
    # Where the last job succeeded, this one may be the odd one.
    latest = endings.order_by("-ended_at").values_list("end_reason", flat=True).first()
    return latest != EndReason.COMPLETED


def announce(attempt: Attempt) -> None:
    job = attempt.job
    _tell(
        job,
        f"Later jobs of {job.workload} will avoid {attempt.gpu_type}. "
        f"One with --gpu-type {attempt.gpu_type} tries it again.",
    )


def reconsider(attempt: Attempt) -> None:
    """Lift the bars that an ending contradicts."""
    job = attempt.job
    if not _first_bar(job.workload_id):
        return
    bars = _bars_of(job.workload_id)
    reason = Attempt.objects.values_list("end_reason", flat=True).get(pk=attempt.pk)
    if reason == EndReason.COMPLETED:
        here = bars.filter(gpu_type=attempt.gpu_type, gpus=len(attempt.claims))
        _lift(job, here, "It has succeeded there")
    elif reason == EndReason.GPU_OUT_OF_MEMORY:
        # Its owner has to change such a job, and it is the changed one that later jobs are like.
        own = bars.filter(attempt__job=job, attempt__job__state=JobState.FAILED)
        _lift(job, own, "No GPU was large enough, so the fault may be this job's own")


def _bars_of(workload_id: int) -> QuerySet[CatalogEntry]:
    seen = CatalogEntry.objects.filter(workload=workload_id, attempt__isnull=False)
    return seen.filter(throughput=0, partner=None)


@rows.prepared
def _first_bar(workload_id: int) -> QuerySet[CatalogEntry, tuple[int]]:
    return _bars_of(workload_id).order_by().values_list("pk")[:1]


def _lift(job: Job, bars: QuerySet[CatalogEntry], why: str) -> None:
    if lifted := dict(bars.values_list("pk", "gpu_type")):
        CatalogEntry.objects.filter(pk__in=lifted).delete()
        gpu_types = " and ".join(sorted(set(lifted.values())))
        _tell(job, f"{why}: jobs of {job.workload} no longer avoid {gpu_types}.")
        dispatch.request(registry.REFINE, registry.ALLOCATE)


def _tell(job: Job, message: str) -> None:
    state = Job.objects.values_list("state", flat=True).get(pk=job.pk)
    JobEvent.objects.create(job=job, state=state, message=message)
