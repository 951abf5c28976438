"""Rounds whose plan the test dictates, to see how the server carries one out."""

from unittest import mock

from django.utils import timezone

from gogh_web.allocation import rounds, snapshots
from gogh_web.jobs.models import Job
from scheduler.allocation.model.plan import (
    LimitChange,
    Placement,
    Plan,
    ShareChange,
    SolverStatus,
    Start,
    Stop,
    Wait,
)
from scheduler.catalog import Setting, Source
from scheduler.estimates import Estimate
from tests.support.scripted_node import allocate

ESTIMATE = Estimate(10, 9, 11, 150, 140, 160, Source.MEASURED)


def snapshot():
    return snapshots.take(timezone.now()).snapshot


def gpu_ids(node, *indices):
    cards = node.row.gpus.filter(index__in=indices or [0])
    return tuple(str(pk) for pk in cards.values_list("pk", flat=True))


def setting(job_id, partner=None, **fields):
    workloads = {job.pk: job.workload.as_core() for job in Job.objects.all()}
    return Setting(workloads[job_id], "v100", partner=workloads.get(partner), **fields)


def start(job_id, *nodes, gpus=(0,), partner=None, limit_w=None, replica=0):
    """On the V100s of these indices, on each of the nodes."""
    return Start(
        job_id,
        tuple(Placement(node.row.name, gpu_ids(node, *gpus), 2, 8) for node in nodes),
        setting(
            job_id,
            partner,
            gpus=len(nodes) * len(gpus),
            spread=len(nodes) > 1,
            power_limit_w=limit_w,
        ),
        ESTIMATE,
        "As the test says.",
        partner_job_id=partner,
        partner_estimate=ESTIMATE if partner else None,
        replica=replica,
    )


def limit(job_id, limit_w, partner=None):
    changed = setting(job_id, partner, power_limit_w=limit_w)
    return LimitChange(job_id, changed, ESTIMATE, f"Now at {limit_w} W.")


def reshare(job_id, node, cpus, memory_gb=8, gpus=(0,)):
    placement = Placement(node.row.name, gpu_ids(node, *gpus), cpus, memory_gb)
    return ShareChange(job_id, (placement,), f"Now {cpus} cores and {memory_gb} GB.")


def carry_out(*actions, meanwhile=lambda: None):
    """Run a round that decides on these starts, limits, shares, stops and waits, and no more."""

    def of_kind(kind):
        return tuple(action for action in actions if isinstance(action, kind))

    def decide(*_):
        meanwhile()
        return Plan(
            of_kind(Start),
            of_kind(Wait),
            SolverStatus.OPTIMAL,
            of_kind(Stop),
            of_kind(LimitChange),
            shares=of_kind(ShareChange),
        )

    with mock.patch.object(rounds, "decide", decide):
        allocate()
