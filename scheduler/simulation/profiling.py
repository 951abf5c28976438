"""Profiles simulated jobs in place, as a node does: a few short windows at other core counts."""

from collections.abc import Mapping
from itertools import pairwise

from scheduler.catalog import Observation
from scheduler.hosts.fitting import HELD_BACK
from scheduler.simulation.physics import Attempt, Physics

WINDOW_S = 20.0
MOST_COUNTS = 6


class Profiler:
    """A sweep is dropped if its job ends, or gets a partner or another power limit."""

    def __init__(self, physics: Physics) -> None:
        self._physics = physics

    def may_begin(self, attempt: Attempt) -> bool:
        """One job of a workload at a time, alone on GPUs of one node."""
        if not attempt.throughput or attempt.partner or len(attempt.nodes) > 1:
            return False
        attempts, workload = self._physics.attempts.values(), attempt.setting.workload
        return not any(each.trial_cpus and each.setting.workload == workload for each in attempts)

    def advance(self, attempt: Attempt, reading: Observation, now_s: float) -> list[Observation]:
        """Begin the next window. Once there is none, return the readings of them all."""
        readings = [*attempt.sweep, reading]
        speeds = {round(each.setting.cpus or 0): each.throughput for each in readings}
        cpus = next_count(speeds, self._physics.cores_in_reach(attempt))
        if len(readings) >= MOST_COUNTS:
            cpus = None
        if cpus or attempt.trial_cpus:
            self._physics.try_cores(attempt, cpus, now_s)
        attempt.sweep = readings if cpus else []
        return [] if cpus else readings

    def give_way(self, now_s: float) -> None:
        """Hand back the borrowed cores that a round has given to other jobs."""
        for attempt in self._physics.attempts.values():
            if attempt.trial_cpus and attempt.trial_cpus > attempt.shares[0].cpus:
                most = self._physics.cores_in_reach(attempt)
                if attempt.trial_cpus > most:
                    self._physics.try_cores(attempt, most, now_s)


def next_count(speeds: Mapping[int, float], most: int) -> int | None:
    """Double while that pays, halve while that is free, and then split the gaps that rise."""
    counts = sorted(speeds)
    rises = [gap for gap in pairwise(counts) if speeds[gap[0]] < HELD_BACK * speeds[gap[1]]]
    if counts[-1] < most and (len(counts) == 1 or tuple(counts[-2:]) in rises):
        return min(2 * counts[-1], most)
    if counts[0] > 1 and speeds[counts[0]] >= HELD_BACK * max(speeds.values()):
        return counts[0] // 2
    # The knee is in the last gap that rises, and the knee is what a job's demand rests on.
    gaps = [middle for fewer, more in rises if fewer < (middle := (fewer + more) // 2) <= most]
    return max(gaps, default=None)
