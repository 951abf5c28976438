"""Runs policies on one scenario, each knowing what it is allowed to."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from scheduler.allocation.model.plan import HostPolicy, Policy
from scheduler.catalog import Observation, Setting
from scheduler.estimation.row_filter import RowFilter, usable_rows
from scheduler.simulation.engine import Scenario, simulate
from scheduler.simulation.jobs import BASELINES
from scheduler.simulation.learning import Learner
from scheduler.simulation.outcome import Outcome
from scheduler.simulation.truth import unscoped

if TYPE_CHECKING:
    from scheduler.estimation.model import Model


class StartingCatalog:
    """What the scheduler knows at the start. It is trained on once, when first needed."""

    def __init__(self, rows: Sequence[Observation], seed: int = 0) -> None:
        self._rows = [unscoped(row) for row in rows]
        self._seed = seed

    @cached_property
    def model(self) -> "Model | None":
        from scheduler.estimation.training.fitting import train

        return train(usable_rows(self._rows), self._seed) if self._rows else None

    def learner(self, scenario: Scenario) -> Learner:
        # Torch takes seconds to load, and the oracle and the baselines do without it.
        from scheduler.estimation.estimator import Estimator

        row_filter = RowFilter(self._rows)

        def has_pair(setting: Setting) -> bool:
            """The truth has no key for what is known by its command. Such a pair is tried."""
            assert setting.partner is not None
            is_labelled = bool(setting.workload.scope or setting.partner.scope)
            return is_labelled or scenario.fleet.truth.has_pair(setting)

        return Learner(Estimator(self.model, row_filter.passed), row_filter, has_pair)


def reads_truth(policy: Policy, catalog: StartingCatalog | None) -> bool:
    return catalog is None or policy.name in BASELINES


def run(scenario: Scenario, policy: Policy, catalog: StartingCatalog | None) -> Outcome:
    """No Catalog means the oracle. The baselines read the truth in any case.

    OPT is a yardstick, and has each GPU type's nodes as one.
    """
    if policy.hosts is HostPolicy.OPT:
        scenario = replace(scenario, fleet=scenario.fleet.pooled())
    if catalog is None or reads_truth(policy, catalog):
        return simulate(scenario, policy)
    return simulate(scenario, policy, catalog.learner(scenario))
