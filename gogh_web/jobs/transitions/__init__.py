"""Every change of a job's state: a conditional UPDATE, with its event in the same transaction."""

from gogh_web.jobs.transitions.ending import (
    end_attempt,
    end_part,
    partners_of,
    postpone_lost_jobs,
    reinstate,
)
from gogh_web.jobs.transitions.resharing import reshare
from gogh_web.jobs.transitions.starting import (
    enqueue,
    explain,
    let_gang_go,
    mark_started,
    start,
)
from gogh_web.jobs.transitions.steering import ask_to_stop, cancel, rescale, set_limit, stop
from gogh_web.jobs.transitions.steps import StateChangedError, lock_jobs

__all__ = [
    "StateChangedError",
    "ask_to_stop",
    "cancel",
    "end_attempt",
    "end_part",
    "enqueue",
    "explain",
    "let_gang_go",
    "lock_jobs",
    "mark_started",
    "partners_of",
    "postpone_lost_jobs",
    "reinstate",
    "rescale",
    "reshare",
    "set_limit",
    "start",
    "stop",
]
