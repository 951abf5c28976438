"""Filters out the Catalog rows that do not show what a GPU can do, before estimation.

Those are rows of jobs that were starved of input, and unreliable or redundant counter readings.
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


class RowFilter:
    """A Catalog's host profiles, and which of its rows pass. A later row may change that.

    Build the estimator on `passed`, give it all later rows through `add`, and ask it through
    `estimates`. `timed_on` has the workloads with a speed on each GPU type.
    """

    def __init__(self, rows: Sequence[Observation] = ()) -> None:
        self._counters = CounterSpeeds()
        self._counters.observe(rows)
        self.profiles = Profiles(filter(self._counters.counts, rows))
        self._rows: dict[Workload, list[Observation]] = defaultdict(list)
        self._is_starved: dict[Workload, list[bool]] = defaultdict(list)
        self._project_copies: dict[Workload, dict[Workload, None]] = defaultdict(dict)
        self.timed_on: dict[str, set[Workload]] = defaultdict(set)
        self.passed = self._corrected([row for row in rows if self._admit(row)])

    def estimates(self, estimator: Estimates) -> Estimates:
        return WithCounterError(estimator, self._counters)

    def add(self, estimator: "Estimator", rows: Sequence[Observation]) -> set[Workload]:
        """Pass newer rows on. Returns the workloads of which earlier rows have changed."""
        revised = self._counters.observe(rows)
        self.profiles.observe(filter(self._counters.counts, rows))
        revised |= {workload for workload in self._affected_by(rows) if self._reconsider(workload)}
        passed = [row for row in rows if self._admit(row)]
        for workload in sorted(revised):
            verdicts = zip(self._rows[workload], self._is_starved[workload], strict=True)
            own = [row for row, is_starved in verdicts if not is_starved]
            estimator.revise(workload, self._corrected(own))
        passed = [row for row in passed if row.setting.workload not in revised]
        estimator.observe(self._corrected(passed))
        return revised

    def _corrected(self, rows: Iterable[Observation]) -> list[Observation]:
        return [self._counters.corrected(row) for row in rows if self._counters.counts(row)]

    def _admit(self, row: Observation) -> bool:
        workload, is_starved = row.setting.workload, self.profiles.is_starved(row)
        if workload.scope and workload not in self._rows:
            self._project_copies[workload.site_wide][workload] = None
        self._rows[workload].append(row)
        self._is_starved[workload].append(is_starved)
        if row.throughput > 0 and self._counters.counts(row):
            self.timed_on[row.setting.gpu_type].add(workload)
        return not is_starved

    def _affected_by(self, rows: Iterable[Observation]) -> set[Workload]:
        """The workloads whose profile these rows change. A project's may use the site's."""
        own = {row.setting.workload for row in rows if row.setting.cpus}
        return own.union(*(self._project_copies.get(workload, ()) for workload in own))

    def _reconsider(self, workload: Workload) -> bool:
        before = self._is_starved[workload]
        if self.profiles.of(workload) is None and not any(before):
            return False
        rows = self._rows.get(workload, ())
        self._is_starved[workload] = [self.profiles.is_starved(row) for row in rows]
        return self._is_starved[workload] != before


def usable_rows(rows: Sequence[Observation]) -> list[Observation]:
    """The rows as the estimators are to see them."""
    return RowFilter(rows).passed


def on_any_host(setting: Setting) -> Setting:
    """The setting without its cores, memory and storage bandwidth."""
    if setting.cpus is None and setting.memory_gb is None and setting.storage_mb_s is None:
        return setting
    return replace(setting, cpus=None, memory_gb=None, storage_mb_s=None)


def on_its_host(estimate: Estimate, setting: Setting, profiles: Profiles) -> Estimate:
    """Cap the estimate at the host share's input rate. Unstated resources are ample."""
    profile = profiles.of(setting.workload)
    is_stated = setting.cpus or setting.memory_gb or setting.storage_mb_s
    if not (profile and is_stated and profile.unit == estimate.unit) or setting.spread:
        return estimate
    input_rate = profile.input_rate(share_of(setting), setting.gpus)
    return starved(estimate, input_rate, usual_idle_power_w(setting.gpu_type))
