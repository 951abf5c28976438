"""Keeps each simulated job's time limit as the live system would, and notes who runs past it.

No job is stopped, so that every policy does the same work.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scheduler import time_limits
from scheduler.simulation.outcome import Outcome
from scheduler.simulation.physics import Attempt
from scheduler.time_limits import NOTICE_S, Clock, Slowdown

_ROUNDING_S = 1e-3


@dataclass(slots=True)
class _Run:
    attempt: Attempt
    allowed_s: float
    limit_s: float
    clock: Clock


class Timekeeper:
    def __init__(self, outcome: Outcome, move_cost_s: float) -> None:
        self._outcome = outcome
        self._move_cost_s = move_cost_s
        self._runs: dict[int, _Run] = {}

    def start(self, attempt: Attempt) -> None:
        if (allowed_s := attempt.job.time_limit_s) is not None:
            self._runs[attempt.job.id] = _Run(attempt, allowed_s, allowed_s, Clock())

    def revise(
        self, slowdowns: Mapping[int, Slowdown], now_s: float
    ) -> Iterator[tuple[int, float]]:
        """The jobs whose limits have changed, each with the time that it is now given back."""
        for job_id, slowdown in slowdowns.items():
            run = self._runs.get(job_id)
            if run is None or (slowdown == run.clock.slowdown and not run.attempt.probe_loss_s):
                continue
            ran_s = self._catch_up(run, now_s)
            run.clock = run.clock._replace(slowdown=slowdown)
            wanted_s = run.clock.limit_s(run.allowed_s, ran_s, is_working=True)
            limit_s = time_limits.revised_s(run.limit_s, wanted_s, ran_s, NOTICE_S)
            if limit_s != run.limit_s:
                run.limit_s = limit_s
                yield job_id, limit_s - run.allowed_s

    def last_chances_s(self) -> Iterator[float]:
        """The live system has a round every few seconds, so one comes just before each limit."""
        return (run.attempt.started_s + run.limit_s - 1 for run in self._runs.values())

    def end(self, attempt: Attempt, now_s: float, *, is_moved: bool) -> float | None:
        """Returns what is left of the job's limit for its next attempt."""
        job = attempt.job
        if (run := self._runs.pop(job.id, None)) is None:
            return None
        ran_s = self._catch_up(run, now_s)
        self._outcome.time_allowed_s[job.id] = job.ran_s + run.limit_s
        if not is_moved:
            return run.allowed_s
        left_s = run.allowed_s - run.clock.used_s(ran_s, self._move_cost_s)
        return max(time_limits.SHORTEST_LIMIT_S, left_s)

    def _catch_up(self, run: _Run, now_s: float) -> float:
        """Returns how long it has run."""
        attempt = run.attempt
        ran_s = now_s - attempt.started_s
        if ran_s > run.limit_s + _ROUNDING_S:
            self._outcome.over_time_limit.add(attempt.job.id)
        run.clock = run.clock.advanced_to(now_s - attempt.works_from_s, attempt.probe_loss_s)
        return ran_s
