"""Estimates the probability that a job, or a pair of jobs, fits in a GPU's memory.

A run of that very setting decides first, then peak memories, then a logistic regression on the
site's rows that did not run.
"""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from scheduler.catalog import Workload
from scheduler.estimation.data.catalog_index import SITE, CatalogIndex, family_of, seen_from
from scheduler.estimation.data.priors import Key, Place
from scheduler.estimation.data.workload_features import FeatureStore
from scheduler.gpu_memory import Peak, highest, need_gb

_ALMOST_CERTAIN, _VERY_UNLIKELY = 0.99, 0.02
# For a job that took more than this card has, of a larger one, but perhaps only as its share.
_IN_DOUBT = 0.6
# Log odds of not running, with no data, on a 16 GB card.
_ALONE_ODDS, _PAIR_ODDS = -4.5, -2.0
_MEMORY_SLOPE = -1.2
_EFFECT_VARIANCE = 4.0
_PASSES = 40
_MOST_CELLS = 12_000
# A row does not have its card's own size. These have ECC on by default, which takes a sixteenth.
_SMALLER_BY_ECC = frozenset(("p4", "p40", "t4", "a10", "a10g", "a40", "l4", "l40", "l40s"))

_Terms = list[tuple[Hashable, float]]


class _Need(NamedTuple):
    """What one workload asks of one GPU type. `size` is its part of the log odds of failing.

    It cannot do with less than `least_gb`, and a partner must leave it `taken_gb`. It `is_in_doubt`
    if it took more than the type has wherever it ran.
    """

    is_too_large: bool
    least_gb: float | None
    taken_gb: float | None
    is_in_doubt: bool
    size: float


def _place_terms(place: Place) -> _Terms:
    return [
        ("pair" if place.partner else "alone", 1.0),
        (("gpu", place.gpu_type, place.gpus > 1), 1.0),
    ]


class MemoryFit:
    def __init__(self, catalog: CatalogIndex, features: FeatureStore) -> None:
        self._catalog = catalog
        self._features = features
        self._needs: dict[tuple[Workload, str], _Need] = {}
        self._place_odds: dict[tuple[str, bool, bool], float] = {}
        self._outcomes: dict[Workload, dict[tuple[str, Workload | None], bool]] = {}

    @cached_property
    def _effects(self) -> dict[Hashable, float]:
        outcomes = [
            ((workload, place), cell.runs)
            for workload, history in self._catalog.workloads(SITE)
            for place, cell in history.cells.items()
        ]
        # With no failure at all, the Catalog may simply not record them.
        if all(runs for _, runs in outcomes):
            return {}
        return self._fit(outcomes[:: 1 + len(outcomes) // _MOST_CELLS])

    def without(self, catalog: CatalogIndex, features: FeatureStore) -> "MemoryFit":
        """The same model, for a view of the Catalog that hides a workload."""
        view = MemoryFit(catalog, features)
        hidden = {(family_of(job), job.batch_size) for job in catalog.hidden}
        view._effects = {
            name: effect for name, effect in self._effects.items() if name not in hidden
        }
        return view

    def warm_up(self) -> None:
        _ = self._effects

    def forget(self, workload: Workload) -> None:
        self._outcomes.pop(workload, None)
        self._needs.clear()

    def probability(self, key: Key) -> float:
        workload, place = key
        partner = place.partner and seen_from(workload.scope, place.partner)
        jobs = [workload, partner] if partner else [workload]
        ran = self._ran(workload, place.gpu_type, partner)
        if ran is None and partner:
            ran = self._ran(partner, place.gpu_type, workload)
        if ran is not None:
            return _ALMOST_CERTAIN if ran else _VERY_UNLIKELY
        needs = [self._need(job, place) for job in jobs]
        if any(need.is_too_large for need in needs):
            return _VERY_UNLIKELY
        spec = self._catalog.priors.gpu(place.gpu_type).spec
        peaks_gb = [gb for need in needs if (gb := need.taken_gb if partner else need.least_gb)]
        if spec and (len(peaks_gb) == len(jobs) or sum(peaks_gb) > spec.memory_gb):
            odds = 40 * (sum(peaks_gb) / spec.memory_gb - 0.98)
        else:
            kind = place.gpu_type, place.gpus > 1, partner is None
            if kind not in self._place_odds:
                self._place_odds[kind] = self._prior_odds(place) + self._sum(_place_terms(place))
            odds = self._place_odds[kind] + sum(need.size for need in needs)
        most = _IN_DOUBT if any(need.is_in_doubt for need in needs) else _ALMOST_CERTAIN
        return min(1 / (1 + math.exp(min(odds, 5.0))), most)

    def _sum(self, terms: _Terms) -> float:
        return sum(self._effects.get(name, 0.0) * weight for name, weight in terms)

    def _need(self, workload: Workload, place: Place) -> _Need:
        need = self._needs.get((workload, place.gpu_type))
        if need is None:
            size = self._sum(self._job_terms(workload))
            by_peaks = self._by_peaks(workload, place.gpu_type)
            need = _Need(self._is_too_large(workload, place), *by_peaks, size)
            self._needs[workload, place.gpu_type] = need
        return need

    def _outcomes_of(self, workload: Workload) -> dict[tuple[str, Workload | None], bool]:
        if workload not in self._outcomes:
            outcomes = self._outcomes[workload] = {}
            history = self._catalog.history(workload)
            for place, cell in history.cells.items() if history else ():
                # On several GPUs or under a limit, a failure may have another cause than memory.
                if cell.runs or (place.gpus == 1 and place.power_limit_w is None):
                    where = place.gpu_type, place.partner and place.partner.site_wide
                    outcomes[where] = cell.runs and outcomes.get(where, True)
                if cell.runs:
                    outcomes.setdefault((place.gpu_type, None), True)
        return self._outcomes[workload]

    def _ran(self, workload: Workload, gpu_type: str, partner: Workload | None) -> bool | None:
        where = gpu_type, partner and partner.site_wide
        ran = self._outcomes_of(workload).get(where)
        if ran is None and workload.scope:
            return self._outcomes_of(workload.site_wide).get(where)
        return ran

    def _is_too_large(self, workload: Workload, place: Place) -> bool:
        ran = self._ran(workload, place.gpu_type, None)
        if ran is not None:
            return not ran
        memory_gb = self._memory_gb(place.gpu_type) or math.inf
        larger = [
            runs
            for (gpu_type, partner), runs in self._outcomes_of(workload).items()
            if partner is None and (self._memory_gb(gpu_type) or 0) >= memory_gb
        ]
        return bool(larger) and not any(larger)

    def _memory_gb(self, gpu_type: str) -> float | None:
        spec = self._catalog.priors.gpu(gpu_type).spec
        return spec.memory_gb if spec else None

    def _by_peaks(self, workload: Workload, name: str) -> tuple[float | None, float | None, bool]:
        """The middle fields of its `_Need` of this GPU type."""
        history = next((each for each in self._catalog.lineage(workload) if each.peaks_gb), None)
        if history is None:
            return None, None, False
        peaks = [self._peak(peak_gb, each) for each, peak_gb in history.peaks_gb.items()]
        outcomes = self._outcomes_of(workload).items()
        ran_on = (each for (each, _), runs in outcomes if runs)
        smallest_gb = min(filter(None, map(self._memory_gb, ran_on)), default=math.inf)
        least_gb, card_gb = need_gb(peaks, smallest_gb), self._memory_gb(name)
        if card_gb is None:
            return least_gb, least_gb, False
        taken_gb = history.peaks_gb.get(name) or least_gb or highest(peaks).taken_of(card_gb)
        is_in_doubt = card_gb < min(smallest_gb, *(peak.gb for peak in peaks))
        failed_on = (each for (each, partner), runs in outcomes if not runs and not partner)
        if is_in_doubt and any((self._memory_gb(each) or 0) >= card_gb for each in failed_on):
            return highest(peaks).gb, taken_gb, False
        return least_gb, taken_gb, is_in_doubt

    def _peak(self, peak_gb: float, gpu_type: str) -> Peak:
        spec = self._catalog.priors.gpu(gpu_type).spec
        if spec is None:
            return Peak(peak_gb, math.inf)
        return Peak(peak_gb, spec.memory_gb * (15 / 16 if spec.name in _SMALLER_BY_ECC else 1))

    def _prior_odds(self, place: Place) -> float:
        memory_gb = self._memory_gb(place.gpu_type) or 16
        odds = _PAIR_ODDS if place.partner else _ALONE_ODDS
        return odds + _MEMORY_SLOPE * math.log(memory_gb / 16)

    def _job_terms(self, workload: Workload) -> _Terms:
        """The regression terms through which a job's size enters the log odds."""
        family, batch = family_of(workload), self._features[workload.site_wide].batch
        levels: _Terms = [((family, workload.batch_size), 1.0), (("family", family), 1.0)]
        return [*levels, (("batch",), batch), (("batch", family), batch)]

    def _fit(self, outcomes: list[tuple[Key, bool]]) -> dict[Hashable, float]:
        """Penalised logistic regression, by damped Newton steps."""
        numbers: dict[Hashable, int] = {}
        jobs = {job for (workload, place), _ in outcomes for job in (workload, place.partner)}
        terms = {job: self._job_terms(job) for job in jobs if job}
        # A job alone gets its own terms again at no weight, so that all rows are as long.
        absent = {job: [(name, 0.0) for name, _ in terms[job]] for job in terms}
        rows = [
            _place_terms(place)
            + terms[job]
            + (terms[place.partner] if place.partner else absent[job])
            for (job, place), _ in outcomes
        ]
        names = np.array(
            [[numbers.setdefault(name, len(numbers)) for name, _ in row] for row in rows]
        )
        sizes = np.array([[size for _, size in row] for row in rows])
        failed = np.array([not runs for _, runs in outcomes])
        odds = np.array([self._prior_odds(place) for (_, place), _ in outcomes])
        effects = np.zeros(len(numbers))
        for _ in range(_PASSES):
            chance = 1 / (1 + np.exp(-odds.clip(-30, 30)))
            misfit, curvature = failed - chance, chance * (1 - chance)
            slope = np.bincount(names.ravel(), (sizes * misfit[:, None]).ravel())
            # Bounding each row's curvature by its whole norm lets all the effects move at once.
            bound = np.abs(sizes) * (curvature * np.abs(sizes).sum(1))[:, None]
            curvature_bound = np.bincount(names.ravel(), bound.ravel()) + 1 / _EFFECT_VARIANCE
            step = ((slope - effects / _EFFECT_VARIANCE) / curvature_bound).clip(-0.5, 0.5)
            effects += step
            odds += (step[names] * sizes).sum(1)
        return dict(zip(numbers, effects.tolist(), strict=True))
