"""The Catalog in memory: each workload's history, indexed by project and family."""

import copy
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scheduler.catalog import Observation, Workload
from scheduler.estimation.data.history import Change, History
from scheduler.estimation.data.names import name_vector
from scheduler.estimation.data.outliers import Outliers
from scheduler.estimation.data.priors import Key, Place, Priors, ScalingLaws

SITE = ""
_METERED_PAIRS_KEPT = 48
_MOST_SIBLINGS = 8
_GROWTH_OF_A_GENERATION = 1.15

# A model and a variant. The members of a family differ in batch size alone.
Family = tuple[str, str]


class Sibling(NamedTuple):
    """Another variant of a model. `similarity` is the share of words that the two names share."""

    scope: str
    family: Family
    similarity: float


def family_of(workload: Workload) -> Family:
    return workload.model, workload.variant


def log_batch_size(workload: Workload) -> float:
    return math.log(max(workload.batch_size, 1))


def batch_distance(one: Workload, other: Workload) -> float:
    return abs(math.log(max(one.batch_size, 1) / max(other.batch_size, 1)))


def seen_from(scope: str, partner: Workload) -> Workload:
    """The partner as a project may see it: another project's workload becomes the site's."""
    return partner if partner.scope == scope else partner.site_wide


def site_place(place: Place) -> Place:
    return place.with_partner(place.partner.site_wide) if place.partner else place


class CatalogIndex:
    """Histories by scope, family and workload. `hidden` is treated as never seen."""

    def __init__(
        self, observations: Sequence[Observation], laws: ScalingLaws | None = None
    ) -> None:
        self.priors = Priors(observations, laws)
        self.hidden: frozenset[Workload] = frozenset()
        self.metered_pairs: dict[str, deque[Key]] = {}
        self._histories: dict[Workload, History] = {}
        self._families: dict[str, dict[Family, list[Workload]]] = {}
        # By scope and model: the variants in the order they came, and a row of words for each.
        self._variants: dict[tuple[str, str], list[str]] = {}
        self._words: dict[tuple[str, str], np.ndarray] = {}
        self._changes: Counter[str] = Counter()
        self._compared: dict[str, set[Family]] = defaultdict(set)
        self.outliers = Outliers(self)
        # The site's rows go first, so that a project's first row can be checked against them.
        for row in sorted(observations, key=lambda row: bool(row.setting.workload.scope)):
            self._index_row(row)

    def add(self, row: Observation) -> Change:
        change = self._index_row(row)
        has_changed = change is not Change.NOTHING and row.setting.partner is None
        return (
            Change.SCALE if has_changed and self.outliers.review(row.setting.workload) else change
        )

    def _index_row(self, row: Observation) -> Change:
        workload = row.setting.workload
        if workload not in self._histories:
            inherited = self._histories.get(workload.site_wide)
            families = self._families.setdefault(workload.scope, {})
            relatives = families.get(family_of(workload))
            family = self._histories[relatives[0]].family if relatives else []
            self._histories[workload] = History(self.priors, inherited, family)
            family.append(self._histories[workload])
            if family_of(workload) not in families:
                program = workload.scope, workload.model
                self._variants.setdefault(program, []).append(workload.variant)
                self._words.pop(program, None)
            families.setdefault(family_of(workload), []).append(workload)
        place = self.priors.place(row.setting)
        change = self._histories[workload].add(place, row)
        self._changes[workload.scope] += change >= Change.NEW_PLACE
        if change >= Change.NEW_PLACE and family_of(workload) not in self._compared[workload.scope]:
            cells = self._histories[workload].cells.items()
            if any(other.gpu_type != place.gpu_type and cell.speeds for other, cell in cells):
                self._compared[workload.scope].add(family_of(workload))
        if change is Change.NEW_PLACE and place.partner and row.power_w:
            pairs = self.metered_pairs.setdefault(workload.scope, deque(maxlen=_METERED_PAIRS_KEPT))
            pairs.append((workload, place))
        return change

    def forget(self, workload: Workload) -> None:
        """Drop a workload's rows, but keep its `History` object, which projects inherit from."""
        if history := self._histories.get(workload):
            vars(history).update(vars(History(self.priors, history.inherited, history.family)))
        self.outliers.forget(workload)
        pairs = self.metered_pairs.get(workload.scope, deque())
        for key in [key for key in pairs if key[0] == workload]:
            pairs.remove(key)

    def without(self, workload: Workload) -> "CatalogIndex":
        """A view of the same histories in which this workload has none."""
        view = copy.copy(self)
        view.hidden = frozenset((workload, workload.site_wide))
        view.outliers = Outliers(view)
        return view

    def history(self, workload: Workload) -> History | None:
        if self.hidden and workload in self.hidden:
            return None
        return self._histories.get(workload)

    def timed(self, workload: Workload) -> History | None:
        """The workload's own history, or None if no speed of it is known."""
        history = self.history(workload)
        return history if history and history.unit is not None else None

    def lineage(self, workload: Workload) -> list[History]:
        """The workload's own history, then the one that it inherits from the site."""
        relatives = (workload, workload.site_wide) if workload.scope else (workload,)
        return [history for relative in relatives if (history := self.history(relative))]

    def has_speed(self, workload: Workload) -> bool:
        return any(history.unit is not None for history in self.lineage(workload))

    def has_relatives(self, workload: Workload) -> bool:
        """Whether its family was seen at another batch size, in its project or at the site."""
        return any(
            other.batch_size != workload.batch_size and other not in self.hidden
            for scope in (SITE, workload.scope)
            for other in self._families.get(scope, {}).get(family_of(workload), ())
        )

    def is_empty_for(self, scope: str) -> bool:
        return not any(
            self.timed(workload) for seen in {SITE, scope} for workload, _ in self.workloads(seen)
        )

    def generation(self, scope: str) -> int:
        """Rises each time a scope's cells grow by 15%. Costly summaries are redone when it does."""
        return math.ceil(math.log1p(self._changes[scope]) / math.log(_GROWTH_OF_A_GENERATION))

    def compared(self, scope: str) -> int:
        """How many families, of the site and of this project, have run on several GPU types."""
        return sum(len(self._compared.get(seen, ())) for seen in {SITE, scope})

    def expected_log_speed(self, key: Key, demand: float | None = None) -> float:
        """The prior's log speed, plus the family's gap if it is an outlier on this GPU type."""
        workload, place = key
        by_rules = self.priors.log_speed(place, workload, demand)
        return by_rules + self.outliers.gap(workload, place.gpu_type)

    def families(self, scope: str) -> list[Family]:
        return list(self._families.get(scope, ()))

    def members(self, scope: str, family: Family) -> Iterator[tuple[Workload, History]]:
        for workload in self._families.get(scope, {}).get(family, ()):
            if history := self.history(workload):
                yield workload, history

    def is_timed(self, scope: str, family: Family) -> bool:
        return any(history.unit is not None for _, history in self.members(scope, family))

    def siblings(self, scope: str, family: Family) -> list[Sibling]:
        """The model's other timed variants in this scope: the most alike, then the newest."""
        model, variant = family
        variants = self._variants.get((scope, model), [])
        if variants in ([], [variant]):
            return []
        if (scope, model) not in self._words:
            self._words[scope, model] = np.array([name_vector(each) for each in variants])
        similarity = self._words[scope, model] @ name_vector(variant)
        found: list[Sibling] = []
        for number in similarity.argsort(stable=True)[::-1]:
            other = model, variants[number]
            if other != family and self.is_timed(scope, other):
                found.append(Sibling(scope, other, float(similarity[number])))
            if len(found) == _MOST_SIBLINGS:
                break
        return found

    def workloads(self, scope: str) -> Iterator[tuple[Workload, History]]:
        for family in self._families.get(scope, ()):
            yield from self.members(scope, family)
