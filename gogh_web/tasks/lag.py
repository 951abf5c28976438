"""How far behind its timetable each task is, and whether background work has stalled."""

from dataclasses import dataclass

from django.db.models.functions import Now

from gogh_web.tasks.models import TaskState
from gogh_web.tasks.registry import SCHEDULING_QUEUE, TASKS, Task

SCHEDULING_PATIENCE_S = 120.0
TRAINING_PATIENCE_S = 600.0


@dataclass(frozen=True)
class Lag:
    """`age_s` is the time since its last run. Runs that failed count for nothing here."""

    task: Task
    age_s: float
    is_running: bool
    runs: int
    total_s: float
    last_s: float | None

    @property
    def lag_s(self) -> float:
        """The time since it should have run again."""
        return max(0.0, self.age_s - self.task.period_s)


@dataclass(frozen=True)
class Stall:
    queue: str
    lag_s: float
    sentence: str


def lags() -> list[Lag]:
    """Of the tasks that have ever run or been asked for, by the database's clock."""
    rows = {state.name: state for state in TaskState.objects.annotate(now=Now())}
    found = []
    for task in TASKS:
        if state := rows.get(task.name):
            age_s = max(0.0, (state.now - state.done_at).total_seconds())
            is_running = (
                bool(state.lease_token) and (state.lease_expires_at or state.now) > state.now
            )
            found.append(Lag(task, age_s, is_running, state.runs, state.total_s, state.last_s))
    return found


def stalled() -> list[Stall]:
    """The queues whose work is not getting done, scheduling first. It takes one query.

    Training and plans may rightly keep each other waiting for long, but no other task.
    """
    every = lags()
    is_busy = any(lag.is_running for lag in every if lag.task.is_long)
    worst: dict[str, Lag] = {}
    for lag in sorted(every, key=lambda lag: lag.lag_s):
        queue = lag.task.queue
        if queue == SCHEDULING_QUEUE:
            is_late = lag.lag_s > SCHEDULING_PATIENCE_S
        else:
            is_late = lag.lag_s > TRAINING_PATIENCE_S and not (lag.task.is_long and is_busy)
        if is_late:
            worst[queue] = lag
    stalls = [Stall(queue, lag.lag_s, _sentence(lag)) for queue, lag in worst.items()]
    return sorted(stalls, key=lambda stall: stall.queue != SCHEDULING_QUEUE)


def _sentence(lag: Lag) -> str:
    queue = lag.task.queue
    effect = "Jobs may not start" if queue == SCHEDULING_QUEUE else "Background work is waiting"
    return (
        f"{effect}: the {queue} worker is {lag.lag_s / 60:,.0f} minutes late with "
        f"“{lag.task.name}”. See that it runs, and read its log."
    )
