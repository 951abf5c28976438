"""Reads the jobs with no GPU for a snapshot."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gogh_web.allocation.pools import Pools
from gogh_web.jobs.models import Part
from scheduler.allocation.model.snapshot import AccountKey, CpuJob
from scheduler.lifecycle import JobState


def read(rows: Sequence[Any], pools: Pools) -> tuple[CpuJob, ...]:
    """`rows` are theirs among the live jobs'. One whose parts have just ended is left out."""
    if not rows:
        return ()
    nodes, held_gb = defaultdict(list), defaultdict[int, float](float)
    parts = Part.objects.filter(ended_at=None, attempt__ended_at=None, attempt__gpu_type="")
    for job_id, node, peak_gb in parts.values_list("attempt__job", "node__name", "peak_memory_gb"):
        nodes[job_id].append(node)
        held_gb[job_id] = max(held_gb[job_id], peak_gb or 0.0)
    accounts = functools.cache(AccountKey.of)
    return tuple(
        CpuJob(
            id=row.id,
            cpus=row.cpus or 1,
            memory_gb=row.memory_gb,
            held_memory_gb=max(row.held_memory_gb, held_gb[row.id]),
            node_count=row.min_nodes,
            whole_nodes=row.whole_nodes,
            spans=pools.node_spans(row),
            accounts=accounts(row.user_name, row.project_name),
            priority=row.priority,
            not_before_s=row.not_before.timestamp() if row.not_before else 0.0,
            has_time_limit=row.time_limit_s is not None,
            nodes=tuple(nodes[row.id]),
        )
        for row in rows
        if row.state == JobState.QUEUED or row.id in nodes
    )
