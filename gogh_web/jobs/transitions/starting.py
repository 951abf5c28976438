"""From the queue to a running command. A plan's starts take a few statements per batch."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from gogh_web.cluster.models import Node
from gogh_web.infra import rows
from gogh_web.infra.id_lists import among
from gogh_web.jobs.models import Attempt, GpuClaim, Job, JobEvent, Part
from gogh_web.jobs.time_limits import allowed_s
from gogh_web.jobs.transitions.steps import (
    NO_PLACE,
    StateChangedError,
    batches,
    follow_up,
    lock,
    notify_nodes_of,
)
from gogh_web.jobs.wording import about
from scheduler.allocation.model.plan import CpuStart, Start
from scheduler.lifecycle import JobState


@rows.Fixed
def _open_to_starts() -> QuerySet[Any, Any]:
    return Job.objects.open_to_starts().values_list("id")


def explain(reasons: Mapping[int, str]) -> None:
    """Say why these jobs wait, or how these services stand. They must be locked."""
    found = _open_to_starts(among("id", reasons)) if reasons else []
    rows.update_by_id(Job, {pk: {"reason": reasons[pk]} for (pk,) in found})


@transaction.atomic(savepoint=False)
def start(
    starts: Sequence[Start | CpuStart],
    node_ids: Mapping[str, int],
    sharers: Collection[int],
    unprofiled: Collection[int],
) -> None:
    """Give locked jobs and replicas their places.

    On one GPU, a job in `sharers` leaves a seat free. One in `unprofiled` is profiled if it may be,
    and starts alone on its GPUs on one node.
    """
    if not starts:
        return
    for batch in batches(starts):
        job_ids = {planned.job_id for planned in batch}
        if len(_open_to_starts(among("id", job_ids))) < len(job_ids):
            raise StateChangedError("a job of the plan is no longer waiting")
        attempts = _create_attempts(batch, rows.by_id(Job, job_ids), unprofiled)
        _claim_gpus(dict(zip(attempts, batch, strict=True)), node_ids, sharers)
        _mark_running(attempts)
    Node.notify(list({node_ids[place.node] for planned in starts for place in planned.placements}))


@transaction.atomic
def let_gang_go(attempt: Attempt) -> None:
    """Once every part is ready, and rank 0 has chosen the port on which they meet."""
    lock(attempt.job_id)
    if attempt.parts.filter(Q(ready=False) | Q(rank=0, port=None)).exists():
        return
    held_back = Attempt.objects.filter(pk=attempt.pk, go=False, ended_at=None, stop_reason="")
    if held_back.update(go=True):
        message = "All of its nodes are ready."
        JobEvent.objects.create(job_id=attempt.job_id, state=JobState.RUNNING, message=message)
        notify_nodes_of(attempt)


def mark_started(attempt: Attempt, at: datetime, note: str) -> None:
    """The caller has read the attempt and its job under the job's lock, and saves the attempt."""
    job = attempt.job
    if attempt.started_at or attempt.ended_at:
        return
    attempt.started_at = at
    if job.started_at is None:
        job.started_at = at
        rows.update(Job, [job], ["started_at"])
        follow_up(job)
    job.add_event(about(attempt, f"The command started. {note}".rstrip()))


@rows.Fixed
def _attempts() -> QuerySet[Any, Any]:
    return Attempt.objects.order_by().values_list("job_id")


def _create_attempts(
    starts: Sequence[Start | CpuStart], jobs: Mapping[int, Job], unprofiled: Collection[int]
) -> list[Attempt]:
    counts = Counter(job_id for (job_id,) in _attempts(among("job_id", jobs)))
    attempts = []
    for planned in starts:
        job = jobs[planned.job_id]
        counts[job.pk] += 1
        attempt = Attempt(
            job=job,
            number=counts[job.pk],
            placement_reason=planned.reason,
            share_reason=planned.share_reason,
            time_limit_s=allowed_s(job.time_limit_s, job.spent_s),
            go=len(planned.placements) == 1,
            work_done=job.saved_work or None,
            work_total=job.shown_total_work,
        )
        if isinstance(planned, Start):
            attempt.replica, attempt.is_backfill = planned.replica, planned.is_backfill
            attempt.gpu_type = planned.setting.gpu_type
            attempt.power_limit_w = planned.setting.power_limit_w
            is_alone = attempt.go and planned.partner_job_id is None
            may_vary = job.profile and not (job.cpus or job.service or planned.is_backfill)
            profiles = job.pk in unprofiled and is_alone and may_vary
            attempt.asked_to_profile = attempt.profiling = profiles
        attempts.append(attempt)
    rows.insert(attempts)
    return attempts


@rows.Fixed
def _first_seats() -> QuerySet[Any, Any]:
    return GpuClaim.objects.filter(first_seat=True).order_by().values_list("gpu_id")


def _claim_gpus(
    starts: Mapping[Attempt, Start | CpuStart],
    node_ids: Mapping[str, int],
    sharers: Collection[int],
) -> None:
    parts: list[Part] = []
    wanted: list[tuple[Part, int, bool]] = []
    for attempt, planned in starts.items():
        shares = planned.job_id in sharers and sum(len(p.gpu_ids) for p in planned.placements) == 1
        for rank, place in enumerate(planned.placements):
            part = Part(
                attempt=attempt,
                node_id=node_ids[place.node],
                rank=rank,
                cpus=place.cpus,
                memory_gb=place.memory_gb,
                storage_mb_s=place.storage_mb_s or None,
            )
            parts.append(part)
            wanted += [(part, int(gpu_id), shares) for gpu_id in place.gpu_ids]
    rows.insert(parts)

    shared_ids = [gpu_id for _, gpu_id, shares in wanted if shares]
    taken = {pk for (pk,) in _first_seats(among("gpu_id", shared_ids))} if shared_ids else set()
    claims = []
    for part, gpu_id, shares in wanted:
        first = not (shares and gpu_id in taken)
        taken.add(gpu_id)
        claims.append(
            GpuClaim(part=part, gpu_id=gpu_id, first_seat=first, second_seat=not (shares and first))
        )
    rows.insert(claims)


def _mark_running(attempts: Sequence[Attempt]) -> None:
    running = {"state": JobState.RUNNING, "not_before": None, **NO_PLACE}
    for attempt in attempts:
        vars(attempt.job).update(running, reason=attempt.placement_reason)
    rows.update(Job, list({attempt.job for attempt in attempts}), [*running, "reason"])
    rows.insert(
        [
            JobEvent(
                job_id=one.job_id, state=one.job.state, message=about(one, one.placement_reason)
            )
            for one in attempts
        ]
    )
