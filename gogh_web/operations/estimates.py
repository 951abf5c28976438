"""A job's speed, time and energy on each GPU type. Web processes get the speeds from a worker."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rest_framework import status
from rest_framework.exceptions import APIException

from gogh_web.accounts.models import User
from gogh_web.catalog import labelling, profiles, store
from gogh_web.catalog.models import EstimateCache, ModelVersion
from gogh_web.cluster import gpu_groups
from gogh_web.cluster.models import Gpu, GpuQuerySet, Node, Site
from gogh_web.cluster.placement_rules import PlacementRules
from gogh_web.jobs.models import Attempt, Job, Workload
from gogh_web.jobs.requests import WorkRequest
from gogh_web.operations import feasibility, placement
from gogh_web.operations.submission import project_of
from gogh_web.tasks import dispatch, registry
from scheduler.catalog import TRAFFIC_UNIT, Source
from scheduler.estimates import Estimate
from scheduler.hosts.profile import Profile
from scheduler.hosts.shares import Share, proportional
from scheduler.lifecycle import EndReason

WORKER_PATIENCE_S = 20.0
POLL_S = 0.02
JOULES_PER_KWH = 3.6e6
_DECIDING = {
    *("gpus", "min_nodes", "max_nodes", "gpu_types", "cpus", "memory_gb"),
    *("partition", "constraint", "nodelist", "exclude", "image"),
}


class NoWorkerError(APIException):
    status_code = status.HTTP_503_SERVICE_UNAVAILABLE
    default_detail = "No worker answered in time. Is `gogh-server worker` running?"


@dataclass(frozen=True)
class Range:
    """An expected value and its 80% interval."""

    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Outlook:
    """A job alone on one GPU type. Power is one GPU's, energy all of the job's.

    One that is `held_back` would wait for its input pipeline, with its GPUs' share of a node or
    what it fixed. The figures allow for that.
    """

    gpu_type: str
    source: str
    unit: str
    fit_probability: float
    throughput: Range
    power_w: Range
    duration_s: Range | None
    energy_kwh: Range | None
    held_back: bool


@dataclass(frozen=True)
class JobEstimate:
    model: str
    variant: str
    batch_size: int
    gpus: int
    total_work: float | None
    simulated: bool
    gpu_types: list[Outlook]


def estimate_job(user: User, data: Any) -> JobEstimate:
    """What a request would do on each GPU type that could run it, least energy first."""
    fields = WorkRequest.read(data)
    project = project_of(user, fields.get("project"))
    workload = labelling.expected(labelling.label_for(project, fields))
    asked = {name: fields[name] for name in fields.keys() & _DECIDING}
    # It has no time limit yet, so it is taken to be short enough for every partition.
    job = Job(user=user, project=project, workload=workload, time_limit_s=1.0, **asked)
    rules = PlacementRules()
    placement.settle(job, rules, gave_gpus="gpus" in data)
    feasibility.check(job, rules)

    gpus = job.gpus
    groups = gpu_groups.usable_by(job, user) if gpus else []
    usable = {gpu_type for gpu_type, _ in job.shape.fits(groups)}
    usable_gpus = Gpu.objects.in_service().filter(node__in={group.node_id for group in groups})
    cached = _cached(workload, gpus) if gpus else {}
    unconstrained = {name: value for name, value in cached.items() if name in usable}
    estimates = _on_hosts(job, unconstrained, usable_gpus)
    total_work = _total_work(workload, fields, {each.unit for each in estimates.values()})
    ranked = sorted(estimates, key=lambda name: _energy_per_unit_j(estimates[name]))
    return JobEstimate(
        model=workload.model,
        variant=workload.variant,
        batch_size=workload.batch_size,
        gpus=gpus,
        total_work=total_work,
        simulated=Site.is_simulated(),
        gpu_types=[
            _outlook(name, estimates[name], unconstrained[name], gpus, total_work)
            for name in ranked
        ],
    )


def _total_work(workload: Workload, fields: dict[str, Any], units: set[str]) -> float | None:
    """What was declared, or else what the project's last finished run of the very command did."""
    if fields.get("total_work") and TRAFFIC_UNIT not in units:
        return fields["total_work"]
    command = fields.get("command", [])
    same = Job.objects.filter(workload=workload, command=command, gpus=fields["gpus"])
    finished = Attempt.objects.filter(
        job__in=same, end_reason=EndReason.COMPLETED, work_done__gt=0, unit__in=units
    )
    return finished.order_by("-pk").values_list("work_done", flat=True).first()


def _cached(workload: Workload, gpus: int) -> dict[str, Estimate]:
    cache, _ = EstimateCache.objects.get_or_create(workload=workload, gpus=gpus)
    gpu_types = Gpu.objects.in_service().types()
    if cache.basis != store.basis_of(ModelVersion.serving_id(), store.extent(), gpu_types):
        EstimateCache.objects.filter(pk=cache.pk).update(wanted=True)
        dispatch.request(registry.ESTIMATE)
        deadline = time.monotonic() + WORKER_PATIENCE_S
        while EstimateCache.objects.filter(pk=cache.pk, wanted=True).exists():
            if time.monotonic() > deadline:
                raise NoWorkerError
            time.sleep(POLL_S)
        cache.refresh_from_db()
    return {
        gpu_type: Estimate(**{**stored, "source": Source(stored["source"])})
        for gpu_type, stored in cache.by_gpu_type.items()
    }


def _on_hosts(
    job: Job, estimates: dict[str, Estimate], usable_gpus: GpuQuerySet
) -> dict[str, Estimate]:
    """Each estimate on the poorest node that the job could get, so that it is what is promised."""
    profile = profiles.load(job.workload).of(job.workload.as_core())
    if profile is None:
        return estimates
    on_node: dict[Node, list[Gpu]] = defaultdict(list)
    for gpu in usable_gpus.select_related("node"):
        on_node[gpu.node].append(gpu)
    fed = dict(estimates)
    for gpu_type, estimate in estimates.items():
        of_type = {
            node: [gpu for gpu in own if gpu.gpu_type == gpu_type] for node, own in on_node.items()
        }
        widest = max(of_type.values(), key=len)
        gpus = min(job.gpus, len(widest))
        shares = {
            proportional(node.whole, gpus, len(on_node[node]))
            for node, own in of_type.items()
            if len(own) >= gpus
        }
        input_rate = min(_input_rate(job, profile, estimate.unit, share, gpus) for share in shares)
        fed[gpu_type] = profiles.at_input_rate(
            estimate, input_rate, widest[0].expected_idle_power_w
        )
    return fed


def _input_rate(job: Job, profile: Profile, unit: str, fair: Share, gpus_per_node: int) -> float:
    share = Share(job.cpus or fair.cpus, job.memory_gb or fair.memory_gb, fair.storage_mb_s)
    return profiles.input_rate_of(profile, unit, [share], gpus_per_node) * job.gpus / gpus_per_node


def _energy_per_unit_j(estimate: Estimate) -> float:
    return estimate.power_w / estimate.throughput if estimate.throughput else float("inf")


def _outlook(
    gpu_type: str, estimate: Estimate, unconstrained: Estimate, gpus: int, total_work: float | None
) -> Outlook:
    duration_s = energy_kwh = None
    if total_work and estimate.low:
        speeds = (estimate.throughput, estimate.high, estimate.low)
        duration_s = Range(*(total_work / speed for speed in speeds))
        # The interval is the duration's. Power is known far better, and rises with speed.
        kwh_per_s = gpus * estimate.power_w / JOULES_PER_KWH
        energy_kwh = Range(*(total_work / speed * kwh_per_s for speed in speeds))
    return Outlook(
        gpu_type=gpu_type,
        source=estimate.source,
        unit=estimate.unit,
        fit_probability=estimate.fit_probability,
        throughput=Range(estimate.throughput, estimate.low, estimate.high),
        power_w=Range(estimate.power_w, estimate.power_low_w, estimate.power_high_w),
        duration_s=duration_s,
        energy_kwh=energy_kwh,
        held_back=estimate.throughput < unconstrained.throughput,
    )
