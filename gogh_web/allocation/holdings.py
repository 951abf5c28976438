"""Reads the live attempts, with their parts and GPUs.

The three tables are read apart, since Postgres would go through a site's history to join them.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet

from gogh_web.allocation.reuse import Reused
from gogh_web.infra.id_lists import among
from gogh_web.infra.mirror import Mirror
from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import HELD_SEAT, Attempt, GpuClaim, Part
from scheduler.hosts.shares import Share

_ATTEMPT_COLUMNS = (
    *("id", "job_id", "number", "replica", "gpu_type", "stop_reason", "started_at", "baseline"),
    *("power_limit_w", "too_low_limit_w", "work_done", "work_total", "unit", "clock_share"),
    *("steady_throughput", "steady_partner_id", "steady_limit_w", "steady_cpus", "profiling"),
    *("serving_since", "time_limit_s", "card_slowdown", "setting_slowdown"),
)
_PART_COLUMNS = (
    "id",
    "attempt_id",
    "node_id",
    "cpus",
    "memory_gb",
    "storage_mb_s",
    "peak_memory_gb",
)
_CLAIM_COLUMNS = ("id", "part_id", "gpu_id", "first_seat", "second_seat")

_attempts: Mirror[Any] = Mirror(lambda: Attempt.objects.filter(ended_at=None), _ATTEMPT_COLUMNS)
_parts: Mirror[Any] = Mirror(lambda: Part.objects.filter(ended_at=None), _PART_COLUMNS)
_claims: Mirror[Any] = Mirror(lambda: GpuClaim.objects.filter(HELD_SEAT), _CLAIM_COLUMNS)


@dataclass(frozen=True, slots=True, eq=False)
class Holding:
    """A live attempt's row, and what its live parts hold, by rank. Models would be too slow.

    `peak_memory_gb` is the most that any part has held. A gang of which some parts have finished
    `is_stopping` too.
    """

    attempt: Any
    node_ids: tuple[int, ...]
    shares: tuple[Share, ...]
    gpu_ids: tuple[str, ...]
    peak_memory_gb: float
    partner_id: int | None
    has_a_free_seat: bool
    is_stopping: bool

    def throughput(self, power_limit_w: float | None) -> float | None:
        """Its last steady speed, if that was with its present partner and cores, and this limit."""
        attempt = self.attempt
        then = (attempt.steady_partner_id, attempt.steady_limit_w, attempt.steady_cpus)
        now = (self.partner_id, power_limit_w, self.shares[0].cpus)
        return attempt.steady_throughput if then == now else None


@Fixed
def _ended_parts() -> QuerySet[Any, Any]:
    return Part.objects.filter(ended_at__isnull=False).order_by().values_list("attempt_id")


def read(jobs: Mapping[int, Any]) -> tuple[list[Holding], set[str]]:
    """Those of these live jobs that run, and the other GPUs that are held.

    Those have ended attempts, whose processes are not yet known to be gone.
    """
    claims, parts, live = _claims.read(), _parts.read(), _attempts.read()
    attempts = {
        pk: attempt
        for pk, attempt in live.items()
        if (job := jobs.get(attempt.job_id)) and not job.is_queued
    }
    parts_of, claims_of, sharers = defaultdict(list), defaultdict(list), defaultdict(list)
    for part in parts.values():
        parts_of[part.attempt_id].append(part)
    emptying = set()
    for claim in claims.values():
        if (part := parts.get(claim.part_id)) and part.attempt_id in attempts:
            claims_of[part.attempt_id].append(claim)
        else:
            emptying.add(str(claim.gpu_id))
        if part and not (claim.first_seat and claim.second_seat):
            sharers[claim.gpu_id].append(part.attempt_id)
    pairs = [pair for pair in sharers.values() if len(pair) == 2]
    partners = {own: other for pair in pairs for own, other in (pair, reversed(pair))}
    gangs = [pk for pk, attempt in attempts.items() if jobs[attempt.job_id].max_nodes > 1]
    broken = {pk for (pk,) in _ended_parts(among("attempt_id", gangs))} if gangs else set()
    _holding.trim(attempts)
    held = _holding.each(
        (pk, (attempt, parts_of[pk], claims_of.get(pk, ()), partners.get(pk), pk in broken))
        for pk, attempt in attempts.items()
        if pk in claims_of or (pk in parts_of and not attempt.gpu_type)
    )
    return held, emptying


@Reused
def _holding(
    attempt: Any, parts: list[Any], claims: list[Any], partner_id: int | None, is_broken: bool
) -> Holding:
    """A gang's parts and claims were made in the order of their ranks."""
    holding_ids = {claim.part_id for claim in claims}
    parts = [part for part in parts if part.id in holding_ids or not claims]
    return Holding(
        attempt,
        node_ids=tuple(part.node_id for part in parts),
        shares=tuple(Share(one.cpus, one.memory_gb, one.storage_mb_s or 0.0) for one in parts),
        gpu_ids=tuple(str(claim.gpu_id) for claim in claims),
        peak_memory_gb=max(part.peak_memory_gb or 0.0 for part in parts),
        partner_id=partner_id,
        has_a_free_seat=any(not (claim.first_seat and claim.second_seat) for claim in claims),
        is_stopping=bool(attempt.stop_reason) or is_broken,
    )
