"""Finds the families that are several times slower, or faster, on one GPU type than they should be.

A missing kernel or an old library does that. A Gaussian process would smooth such a family towards
the others and drag them along, so the gap becomes part of what is expected of that family.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean, median, median_high
from typing import TYPE_CHECKING

from scheduler.catalog import Workload
from scheduler.estimation.data.history import History

if TYPE_CHECKING:
    from scheduler.estimation.data.catalog_index import CatalogIndex, Family

# In log speed.
_OUTLIER_GAP = math.log(3)
_NOTABLE_CHANGE = 0.3
_SHARE_FOR_SIBLINGS = 0.8
# Without a rating, it takes this many families to tell an outlier from a slow card.
_FAMILIES_THAT_RATE = 3
# This many outliers, such as all FP64 families, are a pattern that the processes can learn.
_FAMILIES_OF_A_PATTERN, _SHARE_OF_A_PATTERN = 4, 0.05

Gaps = Mapping[str, float]


class Outliers:
    """Gaps in log speed by GPU type. They change only when `review` says so."""

    def __init__(self, catalog: "CatalogIndex") -> None:
        self._catalog = catalog
        self._usual: dict[str, tuple[int, Gaps]] = {}
        self._own: dict[tuple[str, Family], Gaps] = {}
        self._expected: dict[tuple[str, Family], Gaps] = {}

    def gap(self, workload: Workload, gpu_type: str) -> float:
        """The family's own gap, or 80% of its siblings' if it has not been compared."""
        scope, family = key = workload.scope, (workload.model, workload.variant)
        if key not in self._expected:
            by_type: dict[str, list[float]] = defaultdict(list)
            for seen in {"", scope}:
                for sibling in self._catalog.siblings(seen, family):
                    for each, gap in self._of(seen, sibling.family).items():
                        by_type[each].append(gap)
            borrowed = {each: _SHARE_FOR_SIBLINGS * fmean(gaps) for each, gaps in by_type.items()}
            self._expected[key] = borrowed | dict(self._of(scope, family))
        return self._expected[key].get(gpu_type, 0.0)

    def review(self, workload: Workload) -> bool:
        """Look at a family again, and say whether what is expected of it has changed."""
        scope, family = key = workload.scope, (workload.model, workload.variant)
        before, now = self._expected.get(key, {}), self._find(scope, family)
        changed = any(
            abs(gap - before.get(each, 0.0)) > _NOTABLE_CHANGE for each, gap in now.items()
        )
        if changed:
            self.forget(workload)
        self._own[key] = now
        return changed

    def forget(self, workload: Workload) -> None:
        for cache in (self._own, self._expected):
            for scope, family in list(cache):
                if family[0] == workload.model and workload.scope in ("", scope):
                    del cache[scope, family]

    def _of(self, scope: str, family: "Family") -> Gaps:
        if (scope, family) not in self._own:
            self._own[scope, family] = self._find(scope, family)
        return self._own[scope, family]

    def _find(self, scope: str, family: "Family") -> Gaps:
        """Zero for a type on which the family is as expected."""
        members = [each for seen in {"", scope} for each in self._catalog.members(seen, family)]
        gaps = self._compare(members, {})
        if all(abs(gap) < _OUTLIER_GAP for gap in gaps.values()):
            return dict.fromkeys(gaps, 0.0)
        usual = self._usual_gaps(scope)
        gaps = self._compare(members, usual) if gaps.keys() <= usual.keys() else {}
        return {each: gap * (abs(gap) >= _OUTLIER_GAP) for each, gap in gaps.items()}

    def _usual_gaps(self, scope: str) -> Gaps:
        """The median gap of all families, for each GPU type on which outliers can be told."""
        catalog = self._catalog
        generation = catalog.generation(scope) + catalog.generation("")
        if scope not in self._usual or self._usual[scope][0] != generation:
            by_type: dict[str, list[float]] = defaultdict(list)
            for seen in {"", scope}:
                for family in catalog.families(seen):
                    for each, gap in self._compare(catalog.members(seen, family), {}).items():
                        by_type[each].append(gap)
            usual = {}
            for each, gaps in by_type.items():
                middle = median([*gaps, 0.0] if len(gaps) % 2 == 0 else [*gaps, 0.0, 0.0])
                outliers = sum(abs(gap - middle) >= _OUTLIER_GAP for gap in gaps)
                is_rated = catalog.priors.gpu(each).is_rated or len(gaps) >= _FAMILIES_THAT_RATE
                pattern = max(_FAMILIES_OF_A_PATTERN, _SHARE_OF_A_PATTERN * len(gaps))
                if is_rated and outliers < pattern:
                    usual[each] = middle
            self._usual[scope] = generation, usual
        return self._usual[scope][1]

    def _compare(self, members: Iterable[tuple[Workload, History]], usual: Gaps) -> Gaps:
        """Each type's gap to the workload's median type. Of two, the slower has the gap."""
        priors = self._catalog.priors
        gaps: dict[str, list[float]] = defaultdict(list)
        for workload, history in members:
            levels: dict[str, list[float]] = defaultdict(list)
            for place in history.cells:
                if place.partner is None and (speed := history.log_speed(place)) is not None:
                    expected = priors.log_speed(place, workload) + usual.get(place.gpu_type, 0.0)
                    levels[place.gpu_type].append(speed - expected)
            if len(levels) > 1:
                middle = median_high(map(median, levels.values()))
                for gpu_type, own in levels.items():
                    gaps[gpu_type].append(median(own) - middle)
        return {gpu_type: median(own) for gpu_type, own in gaps.items()}
