"""What a node would report of a simulated job: the truth, with noise, and modelled counters."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scheduler.catalog import TRAFFIC_UNIT, Observation, Setting, Source, Workload
from scheduler.formats.traces import TraceJob
from scheduler.simulation.physics import Attempt
from scheduler.simulation.truth import Truth

COUNTER_BIAS = 0.1
COUNTER_NOISE = 0.04
UNUSABLE_SHARE = 0.1
# A workload's traffic on its fastest type is drawn from this range, which real cards can move.
_TRAFFIC_GB_S = (40.0, 400.0)


class Counters:
    """Modelled memory traffic: the true speed, times a constant for the workload, a bias for the
    workload on that GPU type, and noise. With no `bias`, no counter is usable.
    """

    def __init__(
        self, truth: Truth, trace: Sequence[TraceJob], bias: float | None, seed: int
    ) -> None:
        self._rng = rng = random.Random(f"counters {seed}")
        self._gb_per_unit: dict[tuple[Workload, str], float] = {}
        if bias is None:
            return
        workloads = sorted({job.workload for job in trace})
        usable = len(workloads) - round(UNUSABLE_SHARE * len(workloads))
        for workload in rng.sample(workloads, usable):
            fastest = max(truth.of(Setting(workload, name)).throughput for name in truth.gpu_types)
            constant = rng.uniform(*_TRAFFIC_GB_S) / (fastest or 1.0)
            for name in truth.gpu_types:
                self._gb_per_unit[workload, name] = constant * rng.lognormvariate(0, bias)

    def traffic_gb_s(self, attempt: Attempt) -> float | None:
        """A shared card has one counter for two jobs, which is no reading of either."""
        gb_per_unit = self._gb_per_unit.get((attempt.setting.workload, attempt.setting.gpu_type))
        if gb_per_unit is None or attempt.partner or not attempt.throughput:
            return None
        return attempt.throughput * gb_per_unit * self._rng.lognormvariate(0, COUNTER_NOISE)


class Meter:
    """`noise` is the standard deviation of the logarithm of a printed speed or a draw."""

    def __init__(
        self,
        truth: Truth,
        peaks_gb: Mapping[Workload, float],
        counters: Counters,
        noise: float,
        seed: int,
    ) -> None:
        self._truth = truth
        self._peaks_gb = peaks_gb
        self._counters = counters
        self._noise = noise
        self._rng = random.Random(f"readings {seed}")

    def read(self, attempt: Attempt, reports: bool) -> Observation | None:
        """None for a job that runs, but neither `reports` its progress nor moves a counter."""
        workload = attempt.setting.workload
        throughput = attempt.throughput * self._rng.lognormvariate(0, self._noise)
        power_w = attempt.draw_w * self._rng.lognormvariate(0, self._noise)
        traffic_gb_s = self._counters.traffic_gb_s(attempt)
        reading = Observation(
            attempt.setting,
            throughput,
            self._truth.unit(workload),
            power_w or None,
            self._peaks_gb.get(workload),
            Source.MEASURED,
            traffic_gb_s=traffic_gb_s,
        )
        if self._truth.hosts_matter:
            shares = attempt.shares_in_use
            reading = self._truth.pipelines.with_counters(reading, shares[0], len(shares))
        if reports or not throughput:
            return reading
        if traffic_gb_s is None:
            return None
        return replace(reading, throughput=traffic_gb_s, unit=TRAFFIC_UNIT, source=Source.COUNTERS)
