"""Refuses at submission what no GPU of the cluster could ever do."""

from typing import NoReturn

from django.db.models import Max, Q
from rest_framework.exceptions import ValidationError

from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.models import Gpu, GpuQuerySet
from gogh_web.jobs.models import Job


def check(job: Job) -> None:
    """A cluster with no GPUs yet takes any job, which then waits for them."""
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
    if job.gpus > (most := cards.most_on_one_node()):
        _refuse(
            "gpus",
            f"A job's GPUs are of one type on one node, and the most that it could get is {most}, "
            f"not {job.gpus}.",
        )
    if job.min_throughput:
        _check_floor(job, job.min_throughput, cards.types())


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
