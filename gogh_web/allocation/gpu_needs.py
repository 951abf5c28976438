"""The GPU types and memory that each live job needs: as declared, or as past runs show it."""

import functools
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from gogh_web.allocation.live_jobs import Kind
from gogh_web.allocation.past_runs import History, PastMemory
from gogh_web.allocation.pools import Pools
from gogh_web.cluster.features import Place, place_of
from gogh_web.cluster.gpu_groups import GpuGroup, Shape
from gogh_web.cluster.models import Gpu
from scheduler.eligibility import SAME_SIZE_GB, exclusion
from scheduler.gpu_memory import Peak, need_gb
from scheduler.hardware import wanted_gpus

# Cards that are sold as one size differ by this much: an H100's 80 GB read as 79.6.
_SAME_SIZE = 0.99


class GpuNeed(NamedTuple):
    """A job's `gpu_types`, `outgrew_gpu_memory_gb`, `gpu_memory_gb` and `seen_peak` in the core."""

    gpu_types: frozenset[str]
    too_small_gb: float | None
    least_gb: float | None
    seen_peak: Peak | None = None


class GpuNeeds:
    """For these kinds of job, on the GPUs in service."""

    def __init__(
        self, gpus: Collection[Gpu], pools: Pools, history: History, kinds: Collection[Kind]
    ) -> None:
        self._gpus, self._pools, self._history, self._kinds = gpus, pools, history, kinds
        self._site_types = {gpu.gpu_type for gpu in gpus}
        self._declared = functools.cache(self._find_declared)
        self._largest: dict[object, float] = {}

    def of(self, kind: Kind, past: PastMemory | None) -> GpuNeed:
        asked = self._declared(kind.gpu_types, kind.outgrew_gpu_memory_gb, kind.gpu_memory_gb)
        if kind.gpu_memory_gb or past is None:
            return asked
        least_gb, outgrew_gb = self._shown_by(past, kind)
        # A job is tried on the largest card that it may use, and never waits for ever.
        if max(least_gb or 0.0, outgrew_gb + SAME_SIZE_GB) >= self._smallest_gb:
            largest_gb = self._largest_gb(kind, asked)
            if outgrew_gb + SAME_SIZE_GB >= largest_gb or (least_gb or 0.0) > largest_gb:
                least_gb, outgrew_gb = largest_gb, 0.0
        too_small_gb = max(outgrew_gb, asked.too_small_gb or 0.0) or None
        return GpuNeed(asked.gpu_types, too_small_gb, least_gb, past.highest)

    def _find_declared(
        self, names: tuple[str, ...], outgrew_gb: float | None, least_gb: float | None
    ) -> GpuNeed:
        return GpuNeed(*wanted_gpus(names, self._site_types, outgrew_gb), least_gb)

    def _shown_by(self, past: PastMemory, kind: Kind) -> tuple[float | None, float]:
        """The need of the job's command, and the largest card that was too small for it, or 0."""
        least_gb, finished_on_gb = past.need_gb, past.smallest_card_gb
        outgrew_gb = past.outgrew_gb if past.outgrew_gb < finished_on_gb else 0.0
        if kind.requeue is False:  # It has no second try, so it gets only a card known to do.
            return least_gb or _SAME_SIZE * finished_on_gb, outgrew_gb
        workload_ran_on_gb = self._ran_on_gb.get((kind.workload_id, kind.gpus), math.inf)
        if outgrew_gb < workload_ran_on_gb < finished_on_gb and not kind.may_be_another_model:
            least_gb = need_gb(past.peaks, workload_ran_on_gb)
        return least_gb, outgrew_gb

    @functools.cached_property
    def _smallest_gb(self) -> float:
        return min((gpu.usable_memory_gb or math.inf for gpu in self._gpus), default=math.inf)

    @functools.cached_property
    def _ran_on_gb(self) -> dict[tuple[int, int], float]:
        """Of the workloads with a command that some card is too small for."""
        seen = self._history.memory.items()
        large = {command[0] for command, past in seen if (past.need_gb or 0) > self._smallest_gb}
        large &= {kind.workload_id for kind in self._kinds if not kind.gpu_memory_gb}
        return self._history.smallest_cards_gb(frozenset(large)) if large else {}

    @functools.cached_property
    def _groups(self) -> list[tuple[Place, GpuGroup]]:
        counts = Counter((gpu.node, place_of(gpu), gpu.usable_memory_gb) for gpu in self._gpus)
        return [
            (place, GpuGroup(node.pk, place.gpu_type, memory_gb, count, node.whole))
            for (node, place, memory_gb), count in counts.items()
        ]

    def _largest_gb(self, kind: Kind, asked: GpuNeed) -> float:
        """The most memory that all of the job's cards could have. Infinite if it can have none."""
        places = self._pools.allowed(kind).places
        shape = Shape(kind.gpus, kind.max_gpus, kind.max_nodes, kind.min_nodes)
        key = places, shape, asked, kind.cpus, kind.memory_gb
        if key not in self._largest:
            job = replace(
                kind, gpu_types=tuple(asked.gpu_types), outgrew_gpu_memory_gb=asked.too_small_gb
            )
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
            self._largest[key] = next(sizes_gb, math.inf)
        return self._largest[key]
