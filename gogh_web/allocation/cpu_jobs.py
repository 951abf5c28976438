"""Reads the jobs with no GPU for a snapshot."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from django.db.models import F, QuerySet

from gogh_web.allocation.owners import Owners
from gogh_web.allocation.pools import Pools
from gogh_web.allocation.reuse import Reused
from gogh_web.infra.rows import Fixed
from gogh_web.jobs.models import Part
from scheduler.allocation.model.snapshot import AccountKey, CpuJob


@Fixed
def _live_parts() -> QuerySet[Any, Any]:
    parts: Any = Part.objects.filter(ended_at=None, attempt__ended_at=None, attempt__gpu_type="")
    named = parts.annotate(job_id=F("attempt__job"), name=F("node__name"))
    return named.values_list("job_id", "name", "peak_memory_gb")


def read(
    rows: Sequence[Any], owners: Owners, pools: Pools, live_ids: Collection[int]
) -> tuple[CpuJob, ...]:
    """`rows` are theirs among the live jobs'. One whose parts have just ended is left out."""
    _job.trim(live_ids)
    if not rows:
        return ()
    nodes, held_gb = defaultdict[int, tuple[str, ...]](tuple), defaultdict[int, float](float)
    for job_id, node, peak_gb in _live_parts():
        nodes[job_id] += (node,)
        held_gb[job_id] = max(held_gb[job_id], peak_gb or 0.0)
    traits = functools.cache(lambda kind: (pools.node_spans(kind), owners.accounts(kind)))
    return tuple(
        _job.each(
            (row.id, (row, *traits(row.kind), nodes.get(row.id, ()), held_gb.get(row.id, 0.0)))
            for row in rows
            if row.is_queued or row.id in nodes
        )
    )


@Reused
def _job(
    row: Any,
    spans: tuple[frozenset[str], ...] | None,
    accounts: tuple[AccountKey, AccountKey],
    nodes: tuple[str, ...],
    held_gb: float,
) -> CpuJob:
    return CpuJob(
        id=row.id,
        cpus=row.cpus or 1,
        memory_gb=row.memory_gb,
        held_memory_gb=max(row.held_memory_gb, held_gb),
        node_count=row.min_nodes,
        whole_nodes=row.whole_nodes,
        spans=spans,
        accounts=accounts,
        priority=row.priority,
        not_before_s=row.not_before.timestamp() if row.not_before else 0.0,
        has_time_limit=row.time_limit_s is not None,
        nodes=nodes,
    )
