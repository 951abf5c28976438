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
    from scheduler.estimation.data.knowledge import Family, Knowledge

# In log speed.
_ODD = math.log(3)
_NOTABLE_CHANGE = 0.3
_SHARE_FOR_SIBLINGS = 0.8
# Without a rating, it takes this many families to tell an odd one from a slow card.
_FAMILIES_THAT_RATE = 3
# Where this many families are odd, such as all in FP64, the processes learn which others will be.
_FAMILIES_OF_A_PATTERN, _SHARE_OF_A_PATTERN = 4, 0.05

Gaps = Mapping[str, float]


class Oddities:
    """Gaps in log speed by GPU type. They change only when `review` says so."""

    def __init__(self, knowledge: "Knowledge") -> None:
        self._knowledge = knowledge
        self._usual: dict[str, tuple[int, Gaps]] = {}
        self._own: dict[tuple[str, Family], Gaps] = {}
        self._expected: dict[tuple[str, Family], Gaps] = {}

    def gap(self, workload: Workload, gpu_type: str) -> float:
        """The family's own gap, or where it has not been compared, most of its siblings'."""
        scope, family = key = workload.scope, (workload.model, workload.variant)
        if key not in self._expected:
            told: dict[str, list[float]] = defaultdict(list)
            for seen in {"", scope}:
                for sibling in self._knowledge.siblings(seen, family):
                    for each, gap in self._of(seen, sibling.family).items():
                        told[each].append(gap)
            borrowed = {each: _SHARE_FOR_SIBLINGS * fmean(gaps) for each, gaps in told.items()}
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
        members = [each for seen in {"", scope} for each in self._knowledge.members(seen, family)]
        gaps = self._compare(members, {})
        if all(abs(gap) < _ODD for gap in gaps.values()):
            return dict.fromkeys(gaps, 0.0)
        usual = self._usual_gaps(scope)
        gaps = self._compare(members, usual) if gaps.keys() <= usual.keys() else {}
        return {each: gap * (abs(gap) >= _ODD) for each, gap in gaps.items()}

    def _usual_gaps(self, scope: str) -> Gaps:
        """What most families and the rating agree on, for each type on which one can be odd."""
        knowledge = self._knowledge
        generation = knowledge.generation(scope) + knowledge.generation("")
        if scope not in self._usual or self._usual[scope][0] != generation:
            told: dict[str, list[float]] = defaultdict(list)
            for seen in {"", scope}:
                for family in knowledge.families(seen):
                    for each, gap in self._compare(knowledge.members(seen, family), {}).items():
                        told[each].append(gap)
            usual = {}
            for each, gaps in told.items():
                middle = median([*gaps, 0.0] if len(gaps) % 2 == 0 else [*gaps, 0.0, 0.0])
                odd = sum(abs(gap - middle) >= _ODD for gap in gaps)
                is_rated = knowledge.priors.gpu(each).is_rated or len(gaps) >= _FAMILIES_THAT_RATE
                if is_rated and odd < max(_FAMILIES_OF_A_PATTERN, _SHARE_OF_A_PATTERN * len(gaps)):
                    usual[each] = middle
            self._usual[scope] = generation, usual
        return self._usual[scope][1]

    def _compare(self, members: Iterable[tuple[Workload, History]], usual: Gaps) -> Gaps:
        """Each type against a workload's middle one. Of two types, the slower is the odd one."""
        priors = self._knowledge.priors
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
