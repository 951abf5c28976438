"""Profiles simulated jobs in place, by the agent's search: short windows at other core counts."""

from gogh_common import core_search
from scheduler.catalog import Observation
from scheduler.simulation.physics import Attempt, Physics

WINDOW_S = 20.0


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
        base, most = next(iter(speeds)), self._physics.cores_in_reach(attempt)
        cpus = core_search.next_count(speeds, base, most)
        # A round may have given the cores away, and then the count cannot be tried.
        if len(readings) > core_search.MOST_PROBES or (cpus or 0) > most:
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
