"""Refuses at submission what no GPU of the cluster could ever do."""

from typing import NoReturn

from django.db.models import Max, Q
from django.utils import timezone
from rest_framework.exceptions import ValidationError

from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.models import Gpu, GpuQuerySet
from gogh_web.jobs.models import Job


def check(job: Job) -> None:
    """A cluster with no GPUs yet takes any job, which then waits for them."""
    if job.deadline and job.deadline <= timezone.now():
        _refuse("deadline", "It has already passed.")
    cards = Gpu.objects.in_service()
    known_types = cards.types()
    if not known_types:
        return
    if unknown := [name for name in job.gpu_types if name not in known_types]:
        offer = ", ".join(known_types)
        _refuse("gpu_types", f"This cluster has no {' or '.join(unknown)}. It has: {offer}.")
    if job.gpu_types:
        cards = cards.filter(gpu_type__in=job.gpu_types)
    if job.gpu_memory_gb:
        cards = _large_enough(cards, job.gpu_memory_gb)
    if not cards.types_with(job.gpus, job.max_gpus, job.max_nodes):
        _refuse("gpus", _why_no_shape(job, cards))
    if job.min_throughput and job.max_gpus in (None, job.gpus):
        _check_floor(job, job.min_throughput, cards.types())


def _why_no_shape(job: Job, cards: GpuQuerySet) -> str:
    most = cards.most_for_one_job(job.max_nodes)
    where = "on one node"
    if job.max_nodes > 1:
        where = f"in equal parts on at most {job.max_nodes} nodes"
    if job.gpus <= most:
        return f"A job's GPUs are of one type, {where}, and {job.gpus} cannot be divided so."
    would_spread = not job.service and cards.types_with(job.gpus, job.max_gpus, job.gpus)
    return (
        f"A job's GPUs are of one type, {where}, and the most that it could get is {most}, "
        f"not {job.gpus}.{' A higher max_nodes would let it run.' if would_spread else ''}"
    )


def _large_enough(cards: GpuQuerySet, memory_gb: float) -> GpuQuerySet:
    large = cards.filter(Q(memory_total_gb=None) | Q(memory_total_gb__gte=memory_gb))
    if not large.exists():
        largest_gb = cards.aggregate(largest=Max("memory_total_gb"))["largest"]
        _refuse(
            "gpu_memory_gb",
            f"It needs {memory_gb:g} GB, and the largest GPU that it may use has "
            f"{largest_gb:.4g} GB.",
        )
    return large


def _check_floor(job: Job, floor: float, gpu_types: list[str]) -> None:
    """Only speeds seen on every type refuse a floor. An estimate may be wrong."""
    rows = CatalogEntry.objects.filter(
        Q(workload=job.workload) | Q(workload__project=None),
        workload__model=job.workload.model,
        workload__batch_size=job.workload.batch_size,
        gpu_type__in=gpu_types,
        gpus=job.gpus,
        partner=None,
    )
    best = dict(rows.values_list("gpu_type").annotate(best=Max("throughput")))
    if len(best) == len(gpu_types) and max(best.values()) < floor:
        fastest = max(best, key=best.__getitem__)
        _refuse(
            "min_throughput",
            f"No GPU that it may use has reached {floor:g} per second with {job.workload}. "
            f"The best is {best[fastest]:.4g}, on {fastest}.",
        )


def _refuse(field: str, message: str) -> NoReturn:
    raise ValidationError({field: [message]})
