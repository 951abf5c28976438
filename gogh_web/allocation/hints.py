"""Finds each job's hint among those that an admin has adopted from a plan."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gogh_web.allocation.models import Adoption
from gogh_web.infra import rows
from scheduler.allocation.model.snapshot import Hint
from scheduler.catalog import Workload
from scheduler.hardware import type_named, variants
from scheduler.planning.wording import hinted_workload


@functools.lru_cache(maxsize=1024)
def _site_names(name: str, site_types: frozenset[str]) -> list[str]:
    return variants(name, site_types) or [type_named(name, site_types)]


def in_force() -> Adoption | None:
    return rows.by_id(Adoption, [Adoption.THE_ROW]).get(Adoption.THE_ROW)


class Hints:
    """Adopted hints, with GPU types under the names that the site's nodes give them."""

    def __init__(self, adoption: Adoption | None, gpu_types: Iterable[str]) -> None:
        self._gpu_types = frozenset(gpu_types)
        self._by_workload: dict[Workload, list[dict[str, Any]]] = defaultdict(list)
        for stored in adoption.hints if adoption else ():
            self._by_workload[hinted_workload(stored)].append(stored)
        self.of = functools.cache(self._nearest)

    def _nearest(self, workload: Workload, gpus: int) -> Hint | None:
        """Its project's hint before that for any project, and then by the number of GPUs."""
        anyones = workload.site_wide
        if not (own := self._by_workload.get(workload) or self._by_workload.get(anyones)):
            return None
        stored = min(own, key=lambda hint: (abs(hint["gpus"] - gpus), hint["gpus"]))
        return Hint(
            frozenset().union(
                *(_site_names(name, self._gpu_types) for name in stored["gpu_types"])
            ),
            stored["cpus_per_gpu"],
            stored["memory_gb_per_gpu"],
        )
