"""Reads the jobs with no GPU for a snapshot."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gogh_web.allocation.holdings import Holding
from gogh_web.allocation.owners import Owners
from gogh_web.allocation.pools import Pools
from gogh_web.allocation.reuse import Reused
from gogh_web.cluster.models import Node
from scheduler.allocation.model.snapshot import AccountKey, CpuJob


def read(
    rows: Sequence[Any],
    held: Collection[Holding],
    nodes: Mapping[int, Node],
    owners: Owners,
    pools: Pools,
) -> tuple[CpuJob, ...]:
    """`rows` are theirs among the live jobs'. One whose parts have just ended is left out."""
    if not rows:
        return ()
    running = {
        each.attempt.job_id: (tuple(nodes[pk].name for pk in each.node_ids), each.peak_memory_gb)
        for each in held
        if not each.gpu_ids
    }
    traits = functools.cache(lambda kind: (pools.node_spans(kind), owners.accounts(kind)))
    return tuple(
        _job.each(
            (row.id, (row, *traits(row.kind), *running.get(row.id, ((), 0.0))))
            for row in rows
            if row.is_queued or row.id in running
        )
    )


def forget_others(job_ids: Collection[int]) -> None:
    _job.trim(job_ids)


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
