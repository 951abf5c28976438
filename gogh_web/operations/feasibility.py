"""Refuses at submission what no GPU or node that is open to the user could ever do."""

import functools
import math
from collections.abc import Collection
from typing import NoReturn

from django.db.models import Max
from django.utils import timezone

from gogh_web.catalog import profiles
from gogh_web.catalog.models import CatalogEntry
from gogh_web.cluster import access, gpu_groups
from gogh_web.cluster.features import Features, Places
from gogh_web.cluster.gpu_groups import GpuGroup
from gogh_web.cluster.models import Node
from gogh_web.cluster.placement_rules import PlacementRules
from gogh_web.jobs.models import Job
from gogh_web.operations import placement
from gogh_web.operations.placement import refuse
from scheduler.catalog import TRAFFIC_UNIT
from scheduler.eligibility import PART_WITHOUT_GPUS, Exclusion, fixed_share, room_without_gpus
from scheduler.hardware import variants


def check(job: Job, rules: PlacementRules) -> int:
    """Returns the fewest GPUs that it could start with, which its nodes may put above `gpus`.

    A cluster with no GPUs yet takes any job, which then waits for them.
    """
    if job.deadline and job.deadline <= timezone.now():
        refuse("deadline", "It has already passed.")
    if not job.gpus:
        _check_without_gpus(job, rules)
        return 0
    exclusions = gpu_groups.exclusions(job, job.user)
    if not exclusions:
        return max(job.gpus, job.min_nodes)
    known_types = sorted({group.gpu_type for group in exclusions})
    if unknown := [name for name in job.gpu_types if not variants(name, known_types)]:
        offer = ", ".join(known_types)
        refuse("gpu_types", f"This cluster has no {' or '.join(unknown)}. It has: {offer}.")
    usable = [group for group, why in exclusions.items() if why is None]
    if not (fits := job.shape.fits(usable)):
        _explain(job, exclusions)
    if rules.partitions or any(rules.where(job, job.project.name)):
        fits_in = functools.partial(_fits, job, usable, rules.features)
        spans = placement.usable_spans(job, rules, fits_in)
        fits = {fit for span in spans for fit in fits_in(span, job.whole_nodes)}
    if job.min_throughput and job.max_gpus in (None, job.gpus):
        _check_floor(job, job.min_throughput, {gpu_type for gpu_type, _ in fits})
    return min(gpus for _, gpus in fits)


def _fits(
    job: Job, usable: list[GpuGroup], features: Features, span: Places, is_whole: bool
) -> set[tuple[str, int]]:
    """As `Shape.fits` gives them. With whole nodes, those of a span are all of one size."""
    groups, shape = [group for group in usable if group.place in span], job.shape
    if is_whole and groups:
        size = features.gpus_on(groups[0].node_id)
        gpus = size * max(job.min_nodes, math.ceil(job.gpus / size))
        shape = shape._replace(gpus=gpus)
    return shape.fits(groups)


def _check_without_gpus(job: Job, rules: PlacementRules) -> None:
    features = rules.features
    if not features.nodes:
        return
    open_ids = access.node_ids_open_to(job.user)
    rooms = {
        pk: room_without_gpus(node.whole, bool(features.gpus_on(pk)))
        for pk, node in features.nodes.items()
        if pk in open_ids
    }
    if not rooms:
        refuse("detail", _what_to_ask_for(job, features.nodes))
    if len(rooms) < job.min_nodes:
        refuse("min_nodes", f"It needs {job.min_nodes} nodes, and may use {len(rooms)}.")
    cores = sorted((room.cpus for room in rooms.values()), reverse=True)[job.min_nodes - 1]
    if (job.cpus or 0) > cores:
        refuse("cpus", f"It needs {job.cpus} cores on each node, and the most is {cores} cores.")
    large = {pk for pk, room in rooms.items() if fixed_share(job).fits(room)}
    if len(large) < job.min_nodes:
        sizes_gb = sorted(room.memory_gb for room in rooms.values() if room.cpus >= (job.cpus or 0))
        refuse(
            "memory_gb",
            f"It needs {job.memory_gb:.10g} GB on each node, and the most is "
            f"{math.floor(sizes_gb[-job.min_nodes] * 100) / 100:.10g} GB. A node with GPUs "
            f"gives {PART_WITHOUT_GPUS:.0%} of its memory to jobs with none.",
        )

    def fits(span: Places, is_whole: bool) -> bool:
        places = (place for place in span if not (is_whole and place.gpu_type))
        return len(large.intersection(place.node_id for place in places)) >= job.min_nodes

    placement.usable_spans(job, rules, fits)


def _explain(job: Job, exclusions: dict[GpuGroup, Exclusion | None]) -> NoReturn:
    """Name the check that ruled out the GPUs which came closest."""
    closest = max(why or Exclusion.HOST for why in exclusions.values())
    groups = [group for group, why in exclusions.items() if why in (closest, None)]
    if closest == Exclusion.ACCESS:
        node_ids = {group.node_id for group in groups}
        refuse("gpu_types" if job.gpu_types else "detail", _what_to_ask_for(job, node_ids))
    if closest == Exclusion.GPU_MEMORY:
        largest_gb = max(group.memory_gb or 0 for group in groups)
        if (job.gpu_memory_gb or 0) <= largest_gb:
            names = " or ".join(job.gpu_types)
            refuse(
                "gpu_types", f"This cluster has no {names}: the largest has {largest_gb:.4g} GB."
            )
        refuse(
            "gpu_memory_gb",
            f"It needs {job.gpu_memory_gb:g} GB, and the largest GPU that it may use has "
            f"{largest_gb:.4g} GB.",
        )
    if not job.shape.fits(groups):
        refuse("gpus", _why_no_shape(job, groups))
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
    refuse(
        field,
        f"It needs {getattr(job, field):.10g} {unit} on each node, and the most that the nodes "
        f"{among} could give is {math.floor(most * 100) / 100:.10g} {unit}.",
    )


def _what_to_ask_for(job: Job, node_ids: Collection[int]) -> str:
    name, remedies = job.user.username, []
    nodes = Node.objects.filter(pk__in=list(node_ids))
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
        refuse(
            "min_throughput",
            f"No GPU that it may use has reached {floor:g} per second with {job.workload}. "
            f"The best is {best[fastest]:.4g} per second, on {fastest}.",
        )
