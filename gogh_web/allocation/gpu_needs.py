"""The GPU types and memory that each live job needs: as declared, or as past runs show it."""

import functools
import math
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

from gogh_web.allocation import past_runs
from gogh_web.allocation.pools import Pools
from gogh_web.cluster.features import Place, place_of
from gogh_web.cluster.gpu_groups import GpuGroup, Shape
from gogh_web.cluster.models import Gpu
from scheduler.eligibility import SAME_SIZE_GB, exclusion
from scheduler.gpu_memory import Peak, highest, need_gb
from scheduler.hardware import wanted_gpus

# Cards that are sold as one size differ by this much: an H100's 80 GB read as 79.6.
_SAME_SIZE = 0.99


class GpuNeed(NamedTuple):
    """A job's `gpu_types`, `outgrew_gpu_memory_gb`, `gpu_memory_gb` and `seen_peak` in the core."""

    gpu_types: frozenset[str]
    too_small_gb: float | None
    least_gb: float | None
    seen_peak: Peak | None = None


def of(rows: Collection[Any], gpus: Collection[Gpu], pools: Pools) -> dict[int, GpuNeed]:
    """By job id, for the rows of a snapshot and the GPUs in service."""
    seen = past_runs.memory(rows)
    site_types = {gpu.gpu_type for gpu in gpus}

    @functools.cache
    def declared(names: tuple[str, ...], outgrew_gb: float | None, gb: float | None) -> GpuNeed:
        return GpuNeed(*wanted_gpus(names, site_types, outgrew_gb), gb)

    needs = {
        row.id: declared(tuple(row.gpu_types), row.outgrew_gpu_memory_gb, row.gpu_memory_gb)
        for row in rows
    }
    undeclared = (row for row in rows if not row.gpu_memory_gb) if seen else ()
    repeats = [(row, past) for row in undeclared if (past := seen.get(past_runs.command_of(row)))]
    if not repeats:
        return needs
    smallest_gb = min((gpu.usable_memory_gb or math.inf for gpu in gpus), default=math.inf)
    large = {row.workload_id for row, past in repeats if (past.need_gb or 0) > smallest_gb}
    ran_on_gb = past_runs.smallest_cards_gb(large) if large else {}
    cards = _Cards(gpus, pools)
    for row, past in repeats:
        asked = needs[row.id]
        least_gb, outgrew_gb = _shown_by(past, row, ran_on_gb)
        # A job is tried on the largest card that it may use, and never waits for ever.
        if max(least_gb or 0.0, outgrew_gb + SAME_SIZE_GB) >= smallest_gb:
            largest_gb = cards.largest_gb(row, asked)
            if outgrew_gb + SAME_SIZE_GB >= largest_gb or (least_gb or 0.0) > largest_gb:
                least_gb, outgrew_gb = largest_gb, 0.0
        too_small_gb = max(outgrew_gb, asked.too_small_gb or 0.0) or None
        needs[row.id] = GpuNeed(asked.gpu_types, too_small_gb, least_gb, highest(past.peaks))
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
    def __init__(self, gpus: Collection[Gpu], pools: Pools) -> None:
        self._gpus, self._pools = gpus, pools
        self._largest_gb: dict[object, float] = {}

    @functools.cached_property
    def _groups(self) -> list[tuple[Place, GpuGroup]]:
        counts = Counter((gpu.node, place_of(gpu), gpu.usable_memory_gb) for gpu in self._gpus)
        return [
            (place, GpuGroup(node.pk, place.gpu_type, memory_gb, count, node.whole))
            for (node, place, memory_gb), count in counts.items()
        ]

    def largest_gb(self, row: Any, asked: GpuNeed) -> float:
        """The most memory that all of the job's cards could have. Infinite if it can have none."""
        places = self._pools.allowed(row).places
        shape = Shape(row.gpus, row.max_gpus, row.max_nodes, row.min_nodes)
        key = places, shape, asked, row.cpus, row.memory_gb
        if key not in self._largest_gb:
            job = row._replace(gpu_types=asked.gpu_types, outgrew_gpu_memory_gb=asked.too_small_gb)
            usable = [
                (group.memory_gb or math.inf, group)
                for place, group in self._groups
                if (places is None or place in places)
                and not exclusion(job, group.gpu_type, group.memory_gb, True, [group.host])
            ]
            sizes_gb = (
                least_gb
                for least_gb in sorted({size_gb for size_gb, _ in usable}, reverse=True)
                if shape.fits(group for size_gb, group in usable if size_gb >= least_gb)
            )
            self._largest_gb[key] = next(sizes_gb, math.inf)
        return self._largest_gb[key]
