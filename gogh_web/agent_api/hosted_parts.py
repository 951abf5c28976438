"""Reads the parts that one exchange with a node is about: its live ones, and those it reports."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from gogh_web.cluster.models import Node
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, GpuClaim, Job, Part

_LIVE_PARTS = f"""
    SELECT attempt."key", part.id, attempt.job_id
    FROM {Part._meta.db_table} part JOIN {Attempt._meta.db_table} attempt ON attempt.id = attempt_id
    WHERE part.node_id = %s AND part.ended_at IS NULL
"""


@dataclass(frozen=True, eq=False)
class Guest:
    """A part with its attempt, its job and its claims, all read."""

    part: Part
    claims: list[GpuClaim] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.part.attempt.key


def locked(node: Node, reported_keys: Collection[str]) -> list[Guest]:
    """They are read once their jobs are locked."""
    found = rows.fetch(_LIVE_PARTS, [node.pk])
    # A query apart, since an OR would scan all that the node has ever run.
    if other_keys := set(reported_keys) - {key for key, _, _ in found}:
        ended = node.parts.filter(attempt__key__in=other_keys).order_by()
        found += ended.values_list("attempt__key", "pk", "attempt__job")
    jobs = rows.by_id(Job, (job_id for _, _, job_id in found), lock=True)
    return _read(node, [part_id for _, part_id, _ in found], jobs)


def read_again(node: Node, guests: Collection[Guest]) -> list[Guest]:
    """After changes of state. Their jobs are as before in all that a node is told of them."""
    jobs = {guest.part.attempt.job_id: guest.part.attempt.job for guest in guests}
    return _read(node, [guest.part.pk for guest in guests], jobs)


def _read(node: Node, part_ids: Collection[int], jobs: Mapping[int, Job]) -> list[Guest]:
    parts = rows.select(Part, part_ids)
    attempts = rows.by_id(Attempt, (part.attempt_id for part in parts))
    for part in parts:
        part.node, part.attempt = node, attempts[part.attempt_id]
        part.attempt.job = jobs[part.attempt.job_id]
    guests = {part.pk: Guest(part) for part in parts}
    for claim in rows.select(GpuClaim, part_ids, "part_id"):
        guest = guests[claim.part_id]
        claim.part = guest.part
        guest.claims.append(claim)
    return list(guests.values())
