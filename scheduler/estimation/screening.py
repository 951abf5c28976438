"""Keeps from the estimators the rows that do not show what a GPU can do.

Those are rows that a host held back, and counter readings that are not to be trusted or needed.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from scheduler.catalog import Observation, Setting, Workload
from scheduler.counter_speeds import CounterSpeeds, WithCounterError
from scheduler.estimates import Estimate, Estimates
from scheduler.hardware import usual_idle_power_w
from scheduler.hosts.profile import starved
from scheduler.hosts.profiles import Profiles
from scheduler.hosts.shares import share_of

if TYPE_CHECKING:
    from scheduler.estimation.estimator import Estimator


class Screen:
    """A Catalog's profiles, and the verdict on each of its rows. A later row may reverse one.

    Build the estimator on `passed`, give it all later rows through `feed`, and ask it through
    `estimates`.
    """

    def __init__(self, rows: Sequence[Observation] = ()) -> None:
        self._counters = CounterSpeeds()
        self._counters.observe(rows)
        self.profiles = Profiles(filter(self._counters.counts, rows))
        self._rows: dict[Workload, list[Observation]] = defaultdict(list)
        self._is_starved: dict[Workload, list[bool]] = defaultdict(list)
        self._namesakes: dict[Workload, dict[Workload, None]] = defaultdict(dict)
        self.passed = self._believed([row for row in rows if self._admit(row)])

    def estimates(self, estimator: Estimates) -> Estimates:
        return WithCounterError(estimator, self._counters)

    def feed(self, estimator: "Estimator", rows: Sequence[Observation]) -> set[Workload]:
        """Pass newer rows on. Returns the workloads of which earlier rows have changed."""
        revised = self._counters.observe(rows)
        self.profiles.observe(filter(self._counters.counts, rows))
        revised |= {workload for workload in self._borne_on(rows) if self._reconsider(workload)}
        passed = [row for row in rows if self._admit(row)]
        for workload in sorted(revised):
            verdicts = zip(self._rows[workload], self._is_starved[workload], strict=True)
            own = [row for row, is_starved in verdicts if not is_starved]
            estimator.revise(workload, self._believed(own))
        passed = [row for row in passed if row.setting.workload not in revised]
        estimator.observe(self._believed(passed))
        return revised

    def _believed(self, rows: Iterable[Observation]) -> list[Observation]:
        return [self._counters.corrected(row) for row in rows if self._counters.counts(row)]

    def _admit(self, row: Observation) -> bool:
        workload, is_starved = row.setting.workload, self.profiles.is_starved(row)
        if workload.scope and workload not in self._rows:
            self._namesakes[workload.site_wide][workload] = None
        self._rows[workload].append(row)
        self._is_starved[workload].append(is_starved)
        return not is_starved

    def _borne_on(self, rows: Iterable[Observation]) -> set[Workload]:
        """A project's workload may go by the site's profile."""
        own = {row.setting.workload for row in rows if row.setting.cpus}
        return own.union(*(self._namesakes.get(workload, ()) for workload in own))

    def _reconsider(self, workload: Workload) -> bool:
        before = self._is_starved[workload]
        if self.profiles.of(workload) is None and not any(before):
            return False
        self._is_starved[workload] = list(
            map(self.profiles.is_starved, self._rows.get(workload, ()))
        )
        return self._is_starved[workload] != before


def unstarved(rows: Sequence[Observation]) -> list[Observation]:
    """The rows as the estimators are to see them."""
    return Screen(rows).passed


def on_any_host(setting: Setting) -> Setting:
    """The GPUs' side of a setting."""
    if setting.cpus is None and setting.memory_gb is None and setting.storage_mb_s is None:
        return setting
    return replace(setting, cpus=None, memory_gb=None, storage_mb_s=None)


def on_its_host(estimate: Estimate, setting: Setting, profiles: Profiles) -> Estimate:
    """The estimate, held to what the setting's share can feed. What it leaves out is plentiful."""
    profile = profiles.of(setting.workload)
    is_stated = setting.cpus or setting.memory_gb or setting.storage_mb_s
    if not (profile and is_stated and profile.unit == estimate.unit) or setting.spread:
        return estimate
    feed = profile.feed(share_of(setting), setting.gpus)
    return starved(estimate, feed, usual_idle_power_w(setting.gpu_type))
