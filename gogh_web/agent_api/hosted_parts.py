"""Reads the parts that a node's report is about: its live ones, and those it reports."""

from collections.abc import Collection, Mapping

from gogh_web.cluster.models import Node
from gogh_web.infra import rows
from gogh_web.jobs.models import Attempt, Job, Part

_LIVE_PARTS = f"""
    SELECT attempt."key", part.id, attempt.job_id
    FROM {Part._meta.db_table} part JOIN {Attempt._meta.db_table} attempt ON attempt.id = attempt_id
    WHERE part.node_id IN ({{}}) AND part.ended_at IS NULL
"""


def locked(node: Node, reported_keys: Collection[str]) -> list[Part]:
    """Each with its attempt, job and claims. They are read once their jobs are locked."""
    found = _live_on([node.pk])
    # A query apart, since an OR would scan all that the node has ever run.
    if other_keys := set(reported_keys) - {key for key, _, _ in found}:
        ended = node.parts.filter(attempt__key__in=other_keys).order_by()
        found += ended.values_list("attempt__key", "pk", "attempt__job")
    jobs = rows.by_id(Job, (job_id for _, _, job_id in found), lock=True)
    return _read(node, [part_id for _, part_id, _ in found], jobs)


def read_again(node: Node, parts: Collection[Part]) -> list[Part]:
    """After changes of state. Their jobs are as before in all that a node is told of them."""
    jobs = {part.attempt.job_id: part.attempt.job for part in parts}
    return _read(node, [part.pk for part in parts], jobs)


def unlocked_by_key(nodes: Collection[Node]) -> dict[tuple[int, str], Part]:
    """Locks the live parts of these nodes that nobody else has. By node id and attempt key."""
    keys = {part_id: key for key, part_id, _ in _live_on([node.pk for node in nodes])}
    parts = rows.select(Part, keys, lock=True, skip_locked=True)
    return {(part.node_id, keys[part.pk]): part for part in parts}


def _live_on(node_ids: list[int]) -> list[tuple[str, int, int]]:
    return rows.fetch(_LIVE_PARTS.format(rows.places(node_ids)), node_ids) if node_ids else []


def _read(node: Node, part_ids: Collection[int], jobs: Mapping[int, Job]) -> list[Part]:
    parts = rows.select(Part, part_ids)
    attempts = rows.by_id(Attempt, (part.attempt_id for part in parts))
    for part in parts:
        part.node, part.attempt = node, attempts[part.attempt_id]
        part.attempt.job = jobs[part.attempt.job_id]
    rows.attach(parts, "claims")
    return parts
