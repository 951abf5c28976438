"""The digested Catalog: every workload's history, and who may see which."""

import copy
from collections import deque
from collections.abc import Iterator, Sequence

from scheduler.catalog import Observation, Workload
from scheduler.estimation.history import Change, History
from scheduler.estimation.priors import Key, Place, Priors

SITE = ""
_METERED_PAIRS_KEPT = 48


def site_wide(workload: Workload) -> Workload:
    return Workload(workload.model, workload.batch_size) if workload.scope else workload


def seen_from(scope: str, partner: Workload) -> Workload:
    """The partner as a project knows it: another project's is only the site's workload."""
    return partner if partner.scope == scope else site_wide(partner)


def site_place(place: Place) -> Place:
    return place.with_partner(site_wide(place.partner)) if place.partner else place


class Knowledge:
    """Histories by scope, family and workload. `hidden` is treated as never seen."""

    def __init__(self, observations: Sequence[Observation]) -> None:
        self.priors = Priors(observations)
        self.hidden: frozenset[Workload] = frozenset()
        self.metered_pairs: dict[str, deque[Key]] = {}
        self._histories: dict[Workload, History] = {}
        self._families: dict[str, dict[str, list[Workload]]] = {}
        # The site's rows go first, so that a project's first row can be checked against them.
        for row in sorted(observations, key=lambda row: bool(row.setting.workload.scope)):
            self.add(row)

    def add(self, row: Observation) -> Change:
        workload = row.setting.workload
        if workload not in self._histories:
            inherited = self._histories.get(site_wide(workload))
            self._histories[workload] = History(self.priors, inherited)
            families = self._families.setdefault(workload.scope, {})
            families.setdefault(workload.model, []).append(workload)
        place = self.priors.place(row.setting)
        change = self._histories[workload].add(place, row)
        if change is Change.NEW_PLACE and place.partner and row.power_w:
            pairs = self.metered_pairs.setdefault(workload.scope, deque(maxlen=_METERED_PAIRS_KEPT))
            pairs.append((workload, place))
        return change

    def forget(self, workload: Workload) -> None:
        """Drop a workload's rows. Its history stays the same object: projects' inherit from it."""
        if history := self._histories.get(workload):
            vars(history).update(vars(History(self.priors, history.inherited)))
        pairs = self.metered_pairs.get(workload.scope, deque())
        for key in [key for key in pairs if key[0] == workload]:
            pairs.remove(key)

    def without(self, workload: Workload) -> "Knowledge":
        """A view of the same histories in which this workload has none."""
        view = copy.copy(self)
        view.hidden = frozenset((workload, site_wide(workload)))
        return view

    def history(self, workload: Workload) -> History | None:
        if self.hidden and workload in self.hidden:
            return None
        return self._histories.get(workload)

    def timed(self, workload: Workload) -> History | None:
        """The workload's own history, if it holds a speed."""
        history = self.history(workload)
        return history if history and history.unit is not None else None

    def lineage(self, workload: Workload) -> list[History]:
        """The workload's own history, then the one that it inherits from the site."""
        relatives = (workload, site_wide(workload)) if workload.scope else (workload,)
        return [history for relative in relatives if (history := self.history(relative))]

    def has_speed(self, workload: Workload) -> bool:
        return any(history.unit is not None for history in self.lineage(workload))

    def has_relatives(self, workload: Workload) -> bool:
        """Whether its family was seen at another batch size, in its project or at the site."""
        return any(
            other.batch_size != workload.batch_size and other not in self.hidden
            for scope in (SITE, workload.scope)
            for other in self._families.get(scope, {}).get(workload.model, ())
        )

    def is_empty_for(self, scope: str) -> bool:
        return not any(
            self.timed(workload) for seen in {SITE, scope} for workload, _ in self.workloads(seen)
        )

    def models(self, scope: str) -> list[str]:
        return list(self._families.get(scope, ()))

    def family(self, scope: str, model: str) -> Iterator[tuple[Workload, History]]:
        for workload in self._families.get(scope, {}).get(model, ()):
            if history := self.history(workload):
                yield workload, history

    def workloads(self, scope: str) -> Iterator[tuple[Workload, History]]:
        for model in self._families.get(scope, ()):
            yield from self.family(scope, model)
