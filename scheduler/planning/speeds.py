"""The truth to plan with: the measurements, and estimates for what was never run."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimates import Estimate
from scheduler.estimation.row_filter import usable_rows
from scheduler.hardware import find_spec
from scheduler.simulation.truth import Truth, renamed

if TYPE_CHECKING:
    from scheduler.estimation.model import Model

ModelOf = Callable[[Sequence[Observation]], "Model | None"]

# Only the commonest workloads' pairs are estimated, since those grow as the square.
_MOST_SHARING_WORKLOADS = 40
# Of a new type's rated power, for the workloads that were measured under limits.
_LIMIT_SHARES = (0.6, 0.8)
_LIKELY = 0.5


@dataclass(frozen=True)
class Speeds:
    """`new_types` have no row at all. `estimates` are what stands in for missing rows."""

    rows: Sequence[Observation]
    estimates: dict[Setting, Estimate]
    new_types: list[str]
    rename: Callable[[Workload], Workload]

    @cached_property
    def truth(self) -> Truth:
        return self._truth(lambda estimate: estimate.throughput)

    @cached_property
    def at_low_end(self) -> Truth:
        return self._truth(lambda estimate: estimate.low)

    def is_estimated(self, setting: Setting) -> bool:
        """A GPU count with no row of its own is scaled from another, which may be an estimate."""
        layout = setting.workload, setting.gpu_type
        return layout not in self._measured or replace(setting, power_limit_w=None) in self._guessed

    @cached_property
    def _guessed(self) -> set[Setting]:
        unseen = (one for one, own in self.estimates.items() if not own.source.is_observed)
        return {renamed(setting, self.rename) for setting in unseen}

    @cached_property
    def _measured(self) -> set[tuple[Workload, str]]:
        borrowed = (one for one, own in self.estimates.items() if own.source.is_observed)
        settings = (*(row.setting for row in self.rows), *borrowed)
        return {(self.rename(setting.workload), setting.gpu_type) for setting in settings}

    def _truth(self, speed_of: Callable[[Estimate], float]) -> Truth:
        guesses = [
            Observation(setting, speed_of(own), own.unit, own.power_w)
            if own.fit_probability >= _LIKELY
            else Observation(setting, 0.0, own.unit)
            for setting, own in self.estimates.items()
        ]
        rows = (*self.rows, *guesses)
        return Truth(replace(row, setting=renamed(row.setting, self.rename)) for row in rows)


def estimate_missing(
    rows: Sequence[Observation],
    demand: Counter[tuple[Workload, int]],
    gpu_types: Collection[str],
    fills_gaps: bool,
    model_of: ModelOf,
) -> dict[Setting, Estimate]:
    """For a type with no rows, every setting that the jobs' workloads have on some other type.

    `demand` counts the jobs by workload and GPUs. If it `fills_gaps`, that goes for every type, and
    for workloads with no rows too. Only then is `model_of` asked. Training takes long, and does not
    make the speeds on a type that was never seen any more accurate.
    """
    wanted = list(_missing(rows, demand, gpu_types, fills_gaps))
    if not wanted:
        return {}
    # Torch takes seconds to load, and a plan over measured types does without it.
    from scheduler.estimation.estimator import Estimator

    evidence = usable_rows(rows)
    estimator = Estimator(model_of(evidence) if fills_gaps else None, evidence)
    return dict(zip(wanted, estimator.estimate(wanted), strict=True))


def trained(rows: Sequence[Observation]) -> "Model | None":
    from scheduler.estimation.training.fitting import train_apart

    return train_apart(rows) if rows else None


def _missing(
    rows: Sequence[Observation],
    demand: Counter[tuple[Workload, int]],
    gpu_types: Collection[str],
    fills_gaps: bool,
) -> Iterator[Setting]:
    present = dict.fromkeys(_layout(row.setting) for row in rows)
    measured_types = {setting.gpu_type for setting in present}
    limited = {row.setting.workload for row in rows if row.setting.power_limit_w}
    workloads = {workload for workload, _ in demand}
    alone = [workload for (workload, gpus), _ in demand.most_common() if gpus == 1]
    sharers = set(alone[:_MOST_SHARING_WORKLOADS])
    layouts = dict.fromkeys(
        replace(setting, gpu_type="")
        for setting in present
        if setting.workload in workloads
        and (setting.partner is None or {setting.workload, setting.partner} <= sharers)
    )
    if fills_gaps:
        layouts |= dict.fromkeys(Setting(workload, "", gpus) for workload, gpus in demand)
    for gpu_type in gpu_types:
        is_new, spec = gpu_type not in measured_types, find_spec(gpu_type)
        for layout in layouts if is_new or fills_gaps else ():
            setting = replace(layout, gpu_type=gpu_type)
            if setting in present:
                continue
            yield setting
            if is_new and spec and setting.workload in limited and setting.partner is None:
                for share in _LIMIT_SHARES:
                    yield replace(setting, power_limit_w=round(share * spec.tdp_w))


def _layout(setting: Setting) -> Setting:
    place = setting.gpu_type, setting.gpus, setting.spread
    return Setting(setting.workload, *place, setting.partner)
