"""What a node would report of a simulated job: the truth, with noise."""

import random
from collections.abc import Mapping

from scheduler.catalog import Observation, Source, Workload
from scheduler.simulation.physics import Attempt
from scheduler.simulation.truth import Truth


class Meter:
    """`noise` is the standard deviation of the logarithm of a speed or a draw."""

    def __init__(
        self, truth: Truth, peaks_gb: Mapping[Workload, float], noise: float, seed: int
    ) -> None:
        self._truth = truth
        self._peaks_gb = peaks_gb
        self._noise = noise
        self._chance = random.Random(f"readings {seed}")

    def read(self, attempt: Attempt) -> Observation:
        workload = attempt.job.workload
        throughput = attempt.throughput * self._chance.lognormvariate(0, self._noise)
        power_w = attempt.draw_w * self._chance.lognormvariate(0, self._noise)
        reading = Observation(
            attempt.setting,
            throughput,
            self._truth.unit(workload),
            power_w or None,
            self._peaks_gb.get(workload),
            Source.MEASURED,
        )
        if not self._truth.hosts_matter:
            return reading
        shares = attempt.shares_in_use
        return self._truth.pipelines.with_counters(reading, shares[0], len(shares))
