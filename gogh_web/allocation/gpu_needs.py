"""The GPU memory that each live job needs: as declared, or as its command's past runs show it."""

import functools
import math
from collections.abc import Collection
from typing import Any, NamedTuple

from gogh_web.allocation import past_runs
from gogh_web.allocation.pools import Pools
from gogh_web.cluster import gpu_groups
from gogh_web.cluster.gpu_groups import GpuGroup, Shape
from gogh_web.cluster.models import Gpu
from scheduler.eligibility import exclusion
from scheduler.gpu_memory import Peak, highest, need_gb

# Cards that are sold as one size differ by this much: an H100's 80 GB read as 79.6.
_SAME_SIZE = 0.99


class GpuNeed(NamedTuple):
    """The core's `gpu_memory_gb`, `outgrew_gpu_memory_gb` and `seen_peak` of a job."""

    least_gb: float | None
    outgrew_gb: float | None
    seen_peak: Peak | None = None


def of(rows: Collection[Any], gpus: Collection[Gpu], pools: Pools) -> dict[int, GpuNeed]:
    """By job id, for the rows of a snapshot."""
    seen = past_runs.memory()
    needs = {row.id: GpuNeed(row.gpu_memory_gb, row.outgrew_gpu_memory_gb) for row in rows}
    undeclared = (row for row in rows if not row.gpu_memory_gb) if seen else ()
    repeats = [(row, past) for row in undeclared if (past := seen.get(past_runs.command_of(row)))]
    if not repeats:
        return needs
    smallest_gb = min((gpu.memory_total_gb or math.inf for gpu in gpus), default=math.inf)
    large = {row.workload_id for row, past in repeats if (past.need_gb or 0) > smallest_gb}
    ran_on_gb = past_runs.smallest_cards_gb(large) if large else {}
    cards = _Cards(pools)
    for row, past in repeats:
        least_gb, outgrew_gb = _shown_by(past, row, ran_on_gb)
        # A job is tried on the largest card that it may use, and never waits for ever.
        if max(least_gb or 0.0, outgrew_gb) >= smallest_gb:
            largest_gb = cards.largest_gb(row)
            if outgrew_gb >= largest_gb or (least_gb or 0.0) > largest_gb:
                least_gb, outgrew_gb = largest_gb, 0.0
        outgrew_gb = max(outgrew_gb, row.outgrew_gpu_memory_gb or 0.0)
        needs[row.id] = GpuNeed(least_gb, outgrew_gb or None, highest(past.peaks))
    return needs


def _shown_by(
    past: past_runs.PastMemory, row: Any, ran_on_gb: dict[tuple[int, int], float]
) -> tuple[float | None, float]:
    """The need of the job's command, and the largest card that was too small for it, or 0."""
    least_gb, finished_on_gb = past.need_gb, past.smallest_card_gb
    outgrew_gb = past.outgrew_gb if past.outgrew_gb < finished_on_gb else 0.0
    if row.requeue is False:  # It has no second try, so it gets only a card that is known to do.
        return least_gb or _SAME_SIZE * finished_on_gb, outgrew_gb
    may_be_another_model = row.array_index is not None and not row.workload_named
    workload_ran_on_gb = ran_on_gb.get((row.workload_id, row.gpus), math.inf)
    if outgrew_gb < workload_ran_on_gb < finished_on_gb and not may_be_another_model:
        least_gb = need_gb(past.peaks, workload_ran_on_gb)
    return least_gb, outgrew_gb


class _Cards:
    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._largest_gb: dict[object, float] = {}

    @functools.cached_property
    def _groups(self) -> list[GpuGroup]:
        return gpu_groups.read()

    def largest_gb(self, row: Any) -> float:
        """Of the cards that the job may use, and could get enough of. Infinite if there is none."""
        pools = self._pools.open_to[row.user_id]
        shape = Shape(row.gpus, row.max_gpus, row.max_nodes, row.min_nodes)
        key = pools, shape, tuple(row.gpu_types), row.outgrew_gpu_memory_gb, row.cpus, row.memory_gb
        if key not in self._largest_gb:
            by_size: dict[float, list[GpuGroup]] = {}
            for group in self._groups:
                is_open = pools is None or self._pools.of_node.get(group.node_id) in pools
                if exclusion(row, group.gpu_type, group.memory_gb, is_open, [group.host]) is None:
                    by_size.setdefault(group.memory_gb or math.inf, []).append(group)
            sizes_gb = (size_gb for size_gb, groups in by_size.items() if shape.fits(groups))
            self._largest_gb[key] = max(sizes_gb, default=math.inf)
        return self._largest_gb[key]
