"""Estimates read from a table, for tests that need an allocator but no networks."""

from dataclasses import replace

from scheduler.catalog import Source
from scheduler.estimates import Estimate

DEFAULT_POWER_W = 200.0


def estimate_of(throughput, power_w=DEFAULT_POWER_W, source=Source.MEASURED, spread=0.0, **fields):
    """An estimate whose interval reaches `spread` of the speed to either side."""
    low, high = throughput * (1 - spread), throughput * (1 + spread)
    fields.setdefault("fit_probability", 1.0 if throughput else 0.0)
    return Estimate(throughput, low, high, power_w, power_w, power_w, source, **fields)


UNKNOWN = estimate_of(1.0, source=Source.PRIOR, spread=0.9)


class TableEstimates:
    """Answers from `table`, else from the same setting site-wide, else with a vague prior.

    `batches` records what was asked.
    """

    def __init__(self, table=()):
        self.table = dict(table)
        self.batches = []

    @classmethod
    def from_observations(cls, observations):
        return cls(
            (
                row.setting,
                estimate_of(
                    row.throughput, row.power_w or DEFAULT_POWER_W, row.source, unit=row.unit
                ),
            )
            for row in observations
        )

    def estimate(self, settings):
        self.batches.append(list(settings))
        return [
            self.table.get(setting) or self.table.get(_site_wide(setting), UNKNOWN)
            for setting in settings
        ]


def _site_wide(setting):
    partner = replace(setting.partner, scope="") if setting.partner else None
    return replace(setting, workload=replace(setting.workload, scope=""), partner=partner)
