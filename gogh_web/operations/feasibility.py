"""Refuses at submission what no GPU or node that is open to the user could ever do."""

import math
from typing import NoReturn

from django.db.models import Max
from django.utils import timezone
from rest_framework.exceptions import ValidationError

from gogh_web.catalog import profiles
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster import gpu_groups
from gogh_web.cluster.gpu_groups import GpuGroup
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Job
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.eligibility import Exclusion
from scheduler.hardware import variants


def check(job: Job) -> int:
    """Returns the fewest GPUs that it could start with, which its nodes may put above `gpus`.

    A cluster with no GPUs yet takes any job, which then waits for them.
    """
    if job.deadline and job.deadline <= timezone.now():
        _refuse("deadline", "It has already passed.")
    exclusions = gpu_groups.exclusions(job, job.user)
    if not exclusions:
        return max(job.gpus, job.min_nodes)
    known_types = sorted({group.gpu_type for group in exclusions})
    if unknown := [name for name in job.gpu_types if not variants(name, known_types)]:
        offer = ", ".join(known_types)
        _refuse("gpu_types", f"This cluster has no {' or '.join(unknown)}. It has: {offer}.")
    usable = [group for group, why in exclusions.items() if why is None]
    if not (fits := job.shape.fits(usable)):
        _explain(job, exclusions)
    if job.min_throughput and job.max_gpus in (None, job.gpus):
        _check_floor(job, job.min_throughput, {group.gpu_type for group in usable})
    return min(gpus for _, gpus in fits)


def _explain(job: Job, exclusions: dict[GpuGroup, Exclusion | None]) -> NoReturn:
    """Name the check that ruled out the GPUs which came closest."""
    closest = max(why or Exclusion.HOST for why in exclusions.values())
    groups = [group for group, why in exclusions.items() if why in (closest, None)]
    if closest == Exclusion.ACCESS:
        _refuse("gpu_types" if job.gpu_types else "detail", _what_to_ask_for(job, groups))
    if closest == Exclusion.GPU_MEMORY:
        largest_gb = max(group.memory_gb or 0 for group in groups)
        if (job.gpu_memory_gb or 0) <= largest_gb:
            names = " or ".join(job.gpu_types)
            _refuse(
                "gpu_types", f"This cluster has no {names}: the largest has {largest_gb:.4g} GB."
            )
        _refuse(
            "gpu_memory_gb",
            f"It needs {job.gpu_memory_gb:g} GB, and the largest GPU that it may use has "
            f"{largest_gb:.4g} GB.",
        )
    if not job.shape.fits(groups):
        _refuse("gpus", _why_no_shape(job, groups))
    with_cores = [group for group in groups if group.host.cpus >= (job.cpus or 0)]
    if not job.shape.fits(with_cores):
        _refuse_host(job, groups, "cpus", "cores", "that it may use")
    among = f"with {job.cpus} cores" if job.cpus else "that it may use"
    _refuse_host(job, with_cores, "memory_gb", "GB", among)


def _refuse_host(job: Job, groups: list[GpuGroup], field: str, unit: str, among: str) -> NoReturn:
    sizes = {group: getattr(group.host, field) for group in groups}
    most = max(
        least
        for least in set(sizes.values())
        if job.shape.fits(group for group, size in sizes.items() if size >= least)
    )
    _refuse(
        field,
        f"It needs {getattr(job, field):.10g} {unit} on each node, and the most that the nodes "
        f"{among} could give is {math.floor(most * 100) / 100:.10g}.",
    )


def _what_to_ask_for(job: Job, groups: list[GpuGroup]) -> str:
    name, remedies = job.user.username, []
    nodes = Node.objects.filter(pk__in={group.node_id for group in groups})
    if nodes.filter(switches_users=True).exists():
        remedies.append(f"to map you to a Unix account (gogh-server user map {name} ACCOUNT)")
    if nodes.filter(switches_users=False).exists():
        remedies.append(f"to allow you on a node (gogh-server node allow NODE {name})")
    which = f" with {' or '.join(job.gpu_types)}" if job.gpu_types else ""
    return f"No node{which} may run your jobs yet. Ask an admin {', or '.join(remedies)}."


def _why_no_shape(job: Job, groups: list[GpuGroup]) -> str:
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
    most = job.shape.most_gpus(groups)
    where = "on one node"
    if job.max_nodes > 1:
        where = f"in equal parts on at most {job.max_nodes} nodes"
    if job.gpus <= most:
        return f"A job's GPUs are of one type, {where}, and {job.gpus} cannot be divided so."
    would_spread = not job.service and job.shape._replace(max_nodes=job.gpus).fits(groups)
    return (
        f"A job's GPUs are of one type, {where}, and the most that it could get is {most}, "
        f"not {job.gpus}.{' A higher max_nodes would let it run.' if would_spread else ''}"
    )


def _check_floor(job: Job, floor: float, gpu_types: set[str]) -> None:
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
