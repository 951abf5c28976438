"""Refuses at submission what no GPU or node that is open to the user could ever do."""

import math
from typing import NoReturn

from django.db.models import Max, Q
from django.utils import timezone
from rest_framework.exceptions import ValidationError

from gogh_web.catalog import profiles
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster.access import nodes_open_to
from gogh_web.cluster.models import Gpu, GpuQuerySet
from gogh_web.jobs.models import Job
from scheduler.catalog import TRAFFIC_UNIT


def check(job: Job) -> int:
    """Returns the fewest GPUs that it could start with, which its nodes may put above `gpus`.

    A cluster with no GPUs yet takes any job, which then waits for them.
    """
    if job.deadline and job.deadline <= timezone.now():
        _refuse("deadline", "It has already passed.")
    cards = Gpu.objects.in_service()
    known_types = cards.types()
    if not known_types:
        return max(job.gpus, job.min_nodes)
    if unknown := [name for name in job.gpu_types if name not in known_types]:
        offer = ", ".join(known_types)
        _refuse("gpu_types", f"This cluster has no {' or '.join(unknown)}. It has: {offer}.")
    if job.gpu_types:
        cards = cards.filter(gpu_type__in=job.gpu_types)
    cards = _open_to_its_user(job, cards)
    if job.gpu_memory_gb:
        cards = _large_enough(cards, job.gpu_memory_gb)
    shape = (job.gpus, job.max_gpus, job.max_nodes, job.min_nodes)
    if not (fits := cards.fits(*shape)):
        _refuse("gpus", _why_no_shape(job, cards))
    if job.cpus or job.memory_gb:
        cards = _on_large_enough_nodes(job, cards)
        fits = cards.fits(*shape)
    if job.min_throughput and job.max_gpus in (None, job.gpus):
        _check_floor(job, job.min_throughput, cards.types())
    return min(gpus for _, gpus in fits)


def _open_to_its_user(job: Job, cards: GpuQuerySet) -> GpuQuerySet:
    usable = cards.filter(node__in=nodes_open_to(job.user))
    if not usable.exists():
        _refuse("gpu_types" if job.gpu_types else "detail", _what_to_ask_for(job, cards))
    return usable


def _what_to_ask_for(job: Job, cards: GpuQuerySet) -> str:
    name, remedies = job.user.username, []
    if cards.filter(node__switches_users=True).exists():
        remedies.append(f"to map you to a Unix account (gogh-server user map {name} ACCOUNT)")
    if cards.filter(node__switches_users=False).exists():
        remedies.append(f"to allow you on a node (gogh-server node allow NODE {name})")
    which = f" with {' or '.join(job.gpu_types)}" if job.gpu_types else ""
    return f"No node{which} may run your jobs yet. Ask an admin {', or '.join(remedies)}."


def _why_no_shape(job: Job, cards: GpuQuerySet) -> str:
    if job.min_nodes > 1:
        nodes = (
            f"{job.min_nodes} to {job.max_nodes}"
            if job.max_nodes > job.min_nodes
            else job.min_nodes
        )
        return (
            f"A job's GPUs are of one type, in equal parts on {nodes} nodes, and the nodes that it "
            f"may use cannot give {job.gpus} so."
        )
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


def _on_large_enough_nodes(job: Job, cards: GpuQuerySet) -> GpuQuerySet:
    """Memory is looked for among the nodes that have the cores."""
    among = "that it may use"
    for name, wanted, unit in (("cpus", job.cpus, "cores"), ("memory_gb", job.memory_gb, "GB")):
        if not wanted:
            continue
        sizes = set(cards.values_list(f"node__{name}", flat=True))
        if not _has_shape(job, cards, name, wanted):
            most = next(size for size in sorted(sizes)[::-1] if _has_shape(job, cards, name, size))
            _refuse(
                name,
                f"It needs {wanted:.10g} {unit} on each node, and the most that the nodes {among} "
                f"could give is {math.floor(most * 100) / 100:.10g}.",
            )
        cards = cards.filter(**{f"node__{name}__gte": wanted})
        among = f"with {wanted} cores"
    return cards


def _has_shape(job: Job, cards: GpuQuerySet, resource: str, least: float) -> bool:
    large = cards.filter(**{f"node__{resource}__gte": least})
    return bool(large.types_with(job.gpus, job.max_gpus, job.max_nodes, job.min_nodes))


def _check_floor(job: Job, floor: float, gpu_types: list[str]) -> None:
    """Only speeds seen on every type refuse a floor. An estimate may be wrong.

    So may the speeds of a workload that its host can hold back, and those of a workload that
    the job is only guessed to be.
    """
    if job.workload != job.label:
        return
    rows = CatalogEntry.objects.filter(
        workload__in=job.workload.with_the_sites(),
        gpu_type__in=gpu_types,
        gpus=job.gpus,
        partner=None,
    ).exclude(unit=TRAFFIC_UNIT)
    best = dict(rows.values_list("gpu_type").annotate(best=Max("throughput")))
    if len(best) == len(gpu_types) and max(best.values()) < floor:
        profile = profiles.load(job.workload).of(job.workload.as_core())
        if profile and (profile.is_open or profile.is_sensitive):
            return
        fastest = max(best, key=best.__getitem__)
        _refuse(
            "min_throughput",
            f"No GPU that it may use has reached {floor:g} per second with {job.workload}. "
            f"The best is {best[fastest]:.4g}, on {fastest}.",
        )


def _refuse(field: str, message: str) -> NoReturn:
    raise ValidationError({field: [message]})
