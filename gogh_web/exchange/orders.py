"""What a node should be running, and how much of what it sent is stored."""

from django.conf import settings

from gogh_agent.protocol import Assignment, Orders, Receipt
from gogh_web.cluster.models import Node
from gogh_web.jobs.models import Part


def orders_for(node: Node, reported_keys: list[str]) -> Orders:
    """`node.revision` was read before the assignments, so no change can hide behind it."""
    wanted = node.parts.filter(ended_at=None, attempt__ended_at=None, attempt__stop_reason="")
    wanted = wanted.select_related("attempt__job").prefetch_related("claims__gpu")
    reported = node.parts.filter(attempt__key__in=reported_keys).select_related("attempt")
    known = {part.attempt.key: part for part in reported}
    return Orders(
        revision=node.revision,
        assignments=[_assignment(part) for part in wanted],
        receipts=[_receipt(key, known.get(key)) for key in reported_keys],
        report_interval_s=settings.REPORT_INTERVAL_S,
    )


def _assignment(part: Part) -> Assignment:
    job = part.attempt.job
    return Assignment(
        key=part.attempt.key,
        job_id=job.pk,
        command=job.command,
        gpu_uuids=[claim.gpu.uuid for claim in part.claims.all()],
        cpus=part.cpus,
        directory=job.directory,
        environment=job.environment,
        time_limit_s=job.time_limit_s,
        stop_grace_s=job.stop_grace_s,
        progress_pattern=job.progress_pattern,
    )


def _receipt(key: str, part: Part | None) -> Receipt:
    if part is None:
        # Not this node's, as after a restored backup: it is to be stopped and forgotten.
        return Receipt(key, log_offset=0, stretches=0, complete=True)
    complete = part.ended_at is not None and part.log_end >= part.log_size
    return Receipt(key, part.log_end, part.stretches, complete)
