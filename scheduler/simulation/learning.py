"""What the scheduler comes to know in a simulation: readings go in, and estimates come out.

A call to the estimator costs much the same for one setting as for fifty, and a reading moves every
estimate a little. So estimates are kept until a reading bears on them, and renewed in batches.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from scheduler.allocation.common.estimate_cache import EstimateCache
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimates import Estimate, Estimates
from scheduler.estimation.row_filter import RowFilter, on_any_host
from scheduler.hosts.shares import size_step
from scheduler.simulation.truth import DOES_NOT_RUN, exact

if TYPE_CHECKING:
    from scheduler.estimation.estimator import Estimator

READINGS_OF_A_SETTING = 3
GROWTH_THAT_RENEWS_ALL = 0.1
_FEWEST_ROWS_THAT_RENEW_ALL = 8
_MOST_PARTNERS_AHEAD = 32


class Learner:
    """Gives readings to an estimator, and keeps an estimate cache of its estimates in step.

    The estimator was built on what `row_filter` passed. `has_pair` says which pairings can be
    simulated; the others are ruled out. A learner that `is_frozen` ignores readings, which shows
    what learning is worth.
    """

    def __init__(
        self, estimator: "Estimator", row_filter: RowFilter, has_pair: Callable[[Setting], bool]
    ) -> None:
        self._estimator = estimator
        self._prefetcher = _Prefetcher(row_filter.estimates(estimator), has_pair)
        self._readings: Counter[Setting] = Counter()
        self._row_filter = row_filter
        self._seen: set[Setting] = set()
        self._rows = self._rows_at_renewal = len(row_filter.passed)
        self.profiles = row_filter.profiles
        self.estimate_cache = EstimateCache(self._prefetcher)
        self.is_frozen = False

    def note(self, readings: Sequence[Observation]) -> bool:
        """Take the readings of one setting of the GPUs, and say whether they renewed more than
        its own estimate.
        """
        fresh = []
        for reading in readings:
            place = _roughly(reading.setting)
            self._readings[place] += 1
            if self._readings[place] <= READINGS_OF_A_SETTING:
                fresh.append(reading)
        if self.is_frozen or not fresh:
            return False
        revised = self._row_filter.add(self._estimator, fresh)
        has_new_share = any(self._readings[_roughly(each.setting)] == 1 for each in fresh)
        setting = on_any_host(fresh[0].setting)
        is_first = setting not in self._seen and not all(map(self.profiles.is_starved, fresh))
        if is_first:
            self._seen.add(setting)
        for workload in revised - {setting.workload}:
            self._prefetcher.outdate(workload, keep_pairs=False)
            self.estimate_cache.forget([workload])
        return self._renew(setting, is_first, bool(revised)) or (
            has_new_share and self.profiles.of(setting.workload) is not None
        )

    def _renew(self, setting: Setting, is_first: bool, is_revised: bool) -> bool:
        self._rows += is_first
        growth = max(GROWTH_THAT_RENEWS_ALL * self._rows_at_renewal, _FEWEST_ROWS_THAT_RENEW_ALL)
        if self._rows >= self._rows_at_renewal + growth:
            self._rows_at_renewal = self._rows
            self._prefetcher.clear()
            self.estimate_cache.forget()
            return True
        is_news = is_revised or (is_first and setting.partner is None)
        if is_news:
            self._prefetcher.outdate(setting.workload, keep_pairs=setting.gpus > 1)
        self._prefetcher.renew(setting)
        self.estimate_cache.forget([setting.workload])
        return is_news


def _roughly(setting: Setting) -> Setting:
    if not setting.cpus:
        return setting
    memory_gb, storage_mb_s = size_step(setting.memory_gb), size_step(setting.storage_mb_s)
    return replace(setting, memory_gb=memory_gb, storage_mb_s=storage_mb_s)


class _Prefetcher:
    """Estimates by workload. It asks the estimator ahead for what is likely to be wanted next."""

    def __init__(self, source: Estimates, has_pair: Callable[[Setting], bool]) -> None:
        self._source = source
        self._has_pair = has_pair
        self._kept: dict[Workload, dict[Setting, Estimate]] = defaultdict(dict)
        self._ever_asked: dict[Workload, dict[Setting, None]] = defaultdict(dict)
        self._partners: dict[Workload, None] = {}

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        if missing := [each for each in settings if each not in self._kept[each.workload]]:
            for setting in missing:
                self._ever_asked[setting.workload][setting] = None
                if setting.partner and len(self._partners) < _MOST_PARTNERS_AHEAD:
                    self._partners[setting.partner] = None
            for workload in dict.fromkeys(setting.workload for setting in missing):
                missing += self._ever_asked[workload]
            missing = [each for each in missing if each not in self._kept[each.workload]]
            shared = ((s.workload, s.gpu_type, s.power_limit_w) for s in missing if s.partner)
            for workload, gpu_type, limit_w in dict.fromkeys(shared):
                missing += (
                    Setting(workload, gpu_type, partner=partner, power_limit_w=limit_w)
                    for partner in self._partners
                )
            self._fetch(each for each in missing if each not in self._kept[each.workload])
        return [self._kept[setting.workload][setting] for setting in settings]

    def renew(self, setting: Setting) -> None:
        self._fetch([setting])

    def outdate(self, workload: Workload, *, keep_pairs: bool) -> None:
        kept = self._kept.pop(workload, {})
        if keep_pairs:
            self._kept[workload] = {each: kept[each] for each in kept if each.partner}

    def clear(self) -> None:
        self._kept.clear()

    def _fetch(self, settings: Iterable[Setting]) -> None:
        asked = []
        for setting in dict.fromkeys(settings):
            if setting.partner is None or self._has_pair(setting):
                asked.append(setting)
            else:
                self._kept[setting.workload][setting] = exact(DOES_NOT_RUN, "")
        for setting, estimate in zip(asked, self._source.estimate(asked), strict=True):
            self._kept[setting.workload][setting] = estimate
