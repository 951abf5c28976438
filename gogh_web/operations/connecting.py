"""Lets a job's owner, and nobody else, ask for a tunnel into it."""

from dataclasses import dataclass
from typing import Any

from django.db import transaction
from rest_framework import serializers, status
from rest_framework.exceptions import APIException, PermissionDenied, Throttled

from gogh_common.quantities import duration
from gogh_web.accounts.models import ApiToken
from gogh_web.cluster import access, sleep
from gogh_web.jobs import tunnels
from gogh_web.jobs.models import Job, Part
from gogh_web.jobs.request_fields import Count, Strict
from scheduler.lifecycle import JobState

MOST_PENDING_PER_USER = 32


class TunnelWanted(Strict):
    rank = Count(0, 10**6, help_text="Which of its nodes, or a service's replicas. By default, 0.")
    files = serializers.BooleanField(
        required=False, help_text="Only its files are wanted, so it may have ended."
    )


@dataclass(frozen=True)
class OpenedTunnel:
    """Give the `ticket` to /api/v1/relay/ within 20 seconds."""

    ticket: str
    attempt: int
    node: str


class NotReachableError(APIException):
    status_code = status.HTTP_409_CONFLICT


def open_tunnel(token: object, job: Job, data: Any) -> OpenedTunnel:
    wanted = TunnelWanted.read(data)
    if not isinstance(token, ApiToken):
        raise PermissionDenied("A tunnel needs an API token, and not a browser's login.")
    if token.user_id != job.user_id:
        raise PermissionDenied(f"Only its owner may get into job {job.pk}.")
    part = _part(job, wanted.get("rank", 0))
    if part.ended_at and not wanted.get("files"):
        raise NotReachableError(_not_running(job))
    if part.ended_at and part.node_id not in access.node_ids_open_to(job.user):
        raise PermissionDenied(f"Job {job.pk} ran on {part.node}, which is no longer open to you.")
    if (state := part.node.status) in ("asleep", "waking") and not part.node.drained:
        if state == "asleep" and not sleep.wake([part.node_id]):
            raise NotReachableError(f"Job {job.pk}'s node is shutting down. Try again in a minute.")
        wait = duration(part.node.wake_s or sleep.USUAL_WAKE_S)
        raise NotReachableError(
            f"Job {job.pk}'s node, {part.node}, is waking. Try again in {wait}."
        )
    if state != "online":
        raise NotReachableError(f"Job {job.pk}'s node, {part.node}, is {state}.")
    unanswered = tunnels.pending().filter(token__user=job.user).exclude(waiting_end=tunnels.BOTH)
    if unanswered.count() >= MOST_PENDING_PER_USER:
        raise Throttled(1)
    with transaction.atomic():
        tunnel = tunnels.ask(part, token)
    ticket = tunnels.ticket(tunnel.key, tunnels.USER)
    return OpenedTunnel(ticket, part.attempt.number, part.node.name)


def _part(job: Job, rank: int) -> Part:
    attempt = job.attempts.filter(replica=rank).last() if job.service else job.last_attempt
    if attempt is None and not rank:
        raise NotReachableError(_not_running(job))
    part = attempt and attempt.parts.filter(rank=0 if job.service else rank).first()
    if not part:
        raise serializers.ValidationError({"rank": [f"Job {job.pk} has no rank {rank}."]})
    return part


def _not_running(job: Job) -> str:
    if job.state == JobState.QUEUED:
        return f"Job {job.pk} is queued. {job.reason}"
    return f"Job {job.pk} has ended." if job.is_final else f"Job {job.pk} is not running there."
