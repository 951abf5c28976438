"""What the scheduler comes to know in a simulation: readings go in, and estimates come out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from scheduler.allocation.memo import Memo
from scheduler.catalog import Observation, Setting, Workload
from scheduler.estimates import Estimate, Estimates
from scheduler.simulation.truth import DOES_NOT_RUN, exact

if TYPE_CHECKING:
    from scheduler.estimation.estimator import Estimator

READINGS_OF_A_SETTING = 3


class Learner:
    """Feeds an estimator with readings, and keeps a memo of its estimates in step.

    One that `is_frozen` ignores them, which shows what learning is worth.
    """

    def __init__(self, estimator: "Estimator", is_simulated: Callable[[Setting], bool]) -> None:
        self._estimator = estimator
        self.memo = Memo(_SimulatedPairs(estimator, is_simulated))
        self.is_frozen = False
        self._readings: Counter[Setting] = Counter()
        self._repeats: dict[Workload, list[Observation]] = defaultdict(list)

    def note(self, reading: Observation) -> bool:
        """Take a reading, and say whether estimates have changed.

        A setting's first reading counts at once. Its repeats wait for the workload's next news.
        """
        if self.is_frozen:
            return False
        setting, workload = reading.setting, reading.setting.workload
        self._readings[setting] += 1
        if self._readings[setting] > 1:
            if self._readings[setting] <= READINGS_OF_A_SETTING:
                self._repeats[workload].append(reading)
            return False
        self._estimator.observe([*self._repeats.pop(workload, ()), reading])
        self.memo.forget([workload])
        return True


class _SimulatedPairs:
    """Rules out the pairs of which the truth has no row, since they cannot be simulated."""

    def __init__(self, source: Estimates, is_simulated: Callable[[Setting], bool]) -> None:
        self._source = source
        self._is_simulated = is_simulated

    def estimate(self, settings: Sequence[Setting]) -> list[Estimate]:
        asked = [each for each in settings if each.partner is None or self._is_simulated(each)]
        found = dict(zip(asked, self._source.estimate(asked), strict=True))
        return [found.get(setting) or exact(DOES_NOT_RUN, "") for setting in settings]
