"""How far a GPU's memory traffic can be trusted as a speed, by the site's own jobs.

A step moves the same bytes on any card and at any power limit. A job that prints its progress has
both figures, so whatever difference it shows in bytes per step is the counter's error.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median, stdev

from scheduler.catalog import TRAFFIC_UNIT, Observation, Workload

# Errors are standard deviations of a logarithm, so 0.1 is about 10%.
ASSUMED_ERROR = 0.15
LARGEST_USABLE_ERROR = 0.5
LARGEST_USABLE_LIMIT_ERROR = 0.15
WORKLOADS_THAT_TURN_IT_OFF = 5
# The assumed error, and an offset of zero, each count as much as this many workloads.
_ASSUMPTION_WEIGHT = 2
# A workload may be two that were taken for one. It counts as at most this many errors off.
_OUTLIER = 2.5
_READINGS_KEPT = 5
_FITTING_PASSES = 20

# The log of a workload's bytes per step, by GPU type.
_Levels = Mapping[str, float]


@dataclass(frozen=True, slots=True)
class CounterCheck:
    """One GPU type's counter. The defaults are those of a type that nothing has checked.

    `workloads` printed their progress on this type and on another. This type's counter reads
    `factor` times the others' for the same work, which is corrected, and `error` is what is left.
    `limit_workloads` printed their progress at several of its power limits, and `limit_error` is
    the counter's typical error between those. An error with no workload behind it is None.
    """

    workloads: int = 0
    error: float | None = None
    factor: float = 1.0
    limit_workloads: int = 0
    limit_error: float | None = None

    @property
    def in_use(self) -> bool:
        return not (
            _is_too_large(self.error, LARGEST_USABLE_ERROR, self.workloads)
            or _is_too_large(self.limit_error, LARGEST_USABLE_LIMIT_ERROR, self.limit_workloads)
        )

    @property
    def expected_error(self) -> float:
        """The error to allow for: the assumed one, until workloads outweigh it."""
        return math.sqrt(_with_assumption(self.workloads * (self.error or 0) ** 2, self.workloads))


def check_counters(rows: Iterable[Observation]) -> dict[str, dict[str, CounterCheck]]:
    """For the site and each project among the rows, a check of each GPU type that has a reading."""
    checker = CounterChecker()
    scopes = {""}
    for row in rows:
        checker.add(row)
        scopes.add(row.setting.workload.scope)
    return {scope: checker.checks(scope) for scope in sorted(scopes)}


class CounterChecker:
    """Takes rows one at a time, oldest first."""

    def __init__(self) -> None:
        self._gpu_types: dict[str, set[str]] = defaultdict(set)
        self._readings: dict[
            tuple[Workload, str, int], dict[str, dict[float | None, deque[float]]]
        ] = defaultdict(lambda: defaultdict(dict))

    def add(self, row: Observation) -> bool:
        """Say whether the row is the first to check the counter in its setting."""
        setting = row.setting
        if row.unit == TRAFFIC_UNIT or row.traffic_gb_s:
            self._gpu_types[setting.workload.scope].add(setting.gpu_type)
        if row.unit == TRAFFIC_UNIT or setting.partner or not row.traffic_gb_s:
            return False
        if not (0 < row.throughput < math.inf and 0 < row.traffic_gb_s < math.inf):
            return False
        by_limit = self._readings[setting.workload, row.unit, setting.gpus][setting.gpu_type]
        readings = by_limit.setdefault(setting.power_limit_w, deque(maxlen=_READINGS_KEPT))
        readings.append(math.log(row.traffic_gb_s) - math.log(row.throughput))
        return len(readings) == 1

    def checks(self, scope: str) -> dict[str, CounterCheck]:
        """By the site's rows and this project's. Another's jobs may print anything."""
        compared: list[_Levels] = []
        limit_errors: dict[str, list[float]] = defaultdict(list)
        for (workload, _, _), by_type in self._readings.items():
            if workload.scope not in ("", scope):
                continue
            levels = {}
            for gpu_type, by_limit in by_type.items():
                values = [median(readings) for readings in by_limit.values()]
                levels[gpu_type] = median(values)
                if len(values) > 1:
                    limit_errors[gpu_type].append(stdev(values))
            if len(levels) > 1:
                compared.append(levels)
        between = _compare_types(compared)
        checks = {}
        for gpu_type in sorted(self._gpu_types[""] | self._gpu_types[scope]):
            errors = limit_errors[gpu_type]
            workloads, error, factor = between.get(gpu_type, (0, None, 1.0))
            limit_error = median(errors) if errors else None
            checks[gpu_type] = CounterCheck(workloads, error, factor, len(errors), limit_error)
        return checks


def _compare_types(compared: Sequence[_Levels]) -> dict[str, tuple[int, float, float]]:
    """Each type's workloads, error and factor, by expectation-maximisation.

    A workload's true bytes per step are unknown. They are taken as the mean over its types, each
    weighted by its precision, so that one bad counter does not get the others blamed.
    """
    offsets: dict[str, float] = defaultdict(float)
    variances: dict[str, float] = defaultdict(lambda: ASSUMED_ERROR**2)
    found = {}
    for _ in range(_FITTING_PASSES):
        deviations: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for levels in compared:
            truth_variance = 1 / sum(1 / variances[name] for name in levels)
            truth = truth_variance * sum(
                (levels[name] - offsets[name]) / variances[name] for name in levels
            )
            for name, level in levels.items():
                deviations[name].append((level - truth, truth_variance))
        for name, own in deviations.items():
            reach = _OUTLIER * math.sqrt(variances[name])
            low, high = offsets[name] - reach, offsets[name] + reach
            values = [min(max(value, low), high) for value, _ in own]
            offsets[name] = sum(values) / (len(own) + _ASSUMPTION_WEIGHT)
            squares = sum((value - offsets[name]) ** 2 for value in values)
            squares += sum(truth_variance for _, truth_variance in own)
            variances[name] = _with_assumption(squares, len(own))
            found[name] = len(own), math.sqrt(squares / len(own)), math.exp(offsets[name])
    return found


def _with_assumption(squares: float, count: int) -> float:
    return (squares + _ASSUMPTION_WEIGHT * ASSUMED_ERROR**2) / (count + _ASSUMPTION_WEIGHT)


def _is_too_large(error: float | None, largest: float, workloads: int) -> bool:
    return workloads >= WORKLOADS_THAT_TURN_IT_OFF and (error or 0) > largest
