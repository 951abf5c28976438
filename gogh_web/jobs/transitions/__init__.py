"""Every change of a job's state: a conditional UPDATE, with its event in the same transaction."""

from gogh_web.jobs.transitions.cancelling import cancel, cancel_all, strand
from gogh_web.jobs.transitions.ending import end_attempt, end_part, partners_of
from gogh_web.jobs.transitions.giving_back import give_back
from gogh_web.jobs.transitions.queueing import amend, enqueue, hold, release
from gogh_web.jobs.transitions.reinstating import postpone_lost_jobs, reinstate
from gogh_web.jobs.transitions.requeueing import requeue, requeue_obstacle
from gogh_web.jobs.transitions.resharing import reshare
from gogh_web.jobs.transitions.starting import (
    explain,
    let_gang_go,
    mark_started,
    start,
)
from gogh_web.jobs.transitions.steering import rescale, send_signal, set_limits, stop
from gogh_web.jobs.transitions.steps import StateChangedError, lock_jobs
from gogh_web.jobs.transitions.stopping import ask_all_to_stop, ask_to_stop
from gogh_web.jobs.transitions.unreachable import note_down, note_lost, note_reachable

__all__ = [
    "StateChangedError",
    "amend",
    "ask_all_to_stop",
    "ask_to_stop",
    "cancel",
    "cancel_all",
    "end_attempt",
    "end_part",
    "enqueue",
    "explain",
    "give_back",
    "hold",
    "let_gang_go",
    "lock_jobs",
    "mark_started",
    "note_down",
    "note_lost",
    "note_reachable",
    "partners_of",
    "postpone_lost_jobs",
    "reinstate",
    "release",
    "requeue",
    "requeue_obstacle",
    "rescale",
    "reshare",
    "send_signal",
    "set_limits",
    "start",
    "stop",
    "strand",
]
