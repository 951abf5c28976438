"""Reads who holds which GPUs, in one query."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet

from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import HELD_SEAT, GpuClaim, Part
from scheduler.hosts.shares import Share

_ATTEMPT_COLUMNS = (
    "job_id",
    "replica",
    "power_limit_w",
    "too_low_limit_w",
    "stop_reason",
    "started_at",
    "ended_at",
    "work_done",
    "work_total",
    "steady_throughput",
    "steady_partner_id",
    "steady_limit_w",
    "steady_cpus",
    "unit",
    "clock_share",
    "profiling",
    "serving_since",
    "time_limit_s",
    "number",
)
_PART_COLUMNS = ("rank", "cpus", "memory_gb", "storage_mb_s", "peak_memory_gb")


@dataclass
class Holding:
    """An attempt's GPUs. `attempt` has its columns, as a tuple: models would be too slow.

    `shares` are by rank, and `peak_memory_gb` is the most that any of its parts has held.
    """

    attempt: Any
    gpu_ids: list[str] = field(default_factory=list)
    shares: dict[int, Share] = field(default_factory=dict)
    peak_memory_gb: float = 0.0
    partner_id: int | None = None

    @property
    def is_stopping(self) -> bool:
        """So is a gang of which some parts have finished."""
        return bool(self.attempt.stop_reason or self.attempt.has_ended_parts)

    @property
    def has_a_free_seat(self) -> bool:
        return not (self.attempt.first_seat and self.attempt.second_seat)

    def throughput(self, power_limit_w: float | None) -> float | None:
        """Its last steady speed, if that was with its present partner and cores, and this limit."""
        attempt = self.attempt
        then = (attempt.steady_partner_id, attempt.steady_limit_w, attempt.steady_cpus)
        now = (self.partner_id, power_limit_w, self.shares[min(self.shares)].cpus)
        return attempt.steady_throughput if then == now else None


@Fixed
def _claims() -> QuerySet[Any, Any]:
    ended_parts = Part.objects.filter(attempt=OuterRef("part__attempt"), ended_at__isnull=False)
    columns = {name: F(f"part__attempt__{name}") for name in _ATTEMPT_COLUMNS}
    columns |= {name: F(f"part__{name}") for name in _PART_COLUMNS}
    columns["attempt_id"] = F("part__attempt_id")
    claims: Any = GpuClaim.objects.filter(HELD_SEAT).annotate(
        **columns,
        has_ended_parts=Exists(ended_parts),
        has_baseline=Q(part__attempt__baseline__isnull=False),
    )
    flags = ("first_seat", "second_seat", "has_ended_parts", "has_baseline")
    return claims.values_list("gpu_id", *flags, *columns)


def read() -> list[Holding]:
    """Those of ended attempts too, whose processes are not yet known to be gone."""
    holdings: dict[int, Holding] = {}
    holders: dict[int, list[Holding]] = defaultdict(list)
    for claim in _claims():
        if (holding := holdings.get(claim.attempt_id)) is None:
            holding = holdings[claim.attempt_id] = Holding(claim)
        holding.gpu_ids.append(str(claim.gpu_id))
        holding.shares[claim.rank] = Share(claim.cpus, claim.memory_gb, claim.storage_mb_s or 0.0)
        holding.peak_memory_gb = max(holding.peak_memory_gb, claim.peak_memory_gb or 0.0)
        holders[claim.gpu_id].append(holding)
    for first, second in (pair for pair in holders.values() if len(pair) == 2):
        first.partner_id, second.partner_id = second.attempt.attempt_id, first.attempt.attempt_id
    return list(holdings.values())
