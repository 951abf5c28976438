"""Decides whether a warned job finished its work or stopped early. Both may exit with 0.

Wrongly calling it finished would report half a result as a success, while the opposite mistake
costs only a restart. So a job counts as finished only with evidence.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from gogh_agent.measure.speed.progress_events import ProgressEvent
from gogh_common.protocol import SpeedSource

# A job that ends this soon after its warning may have ended because of it.
_PROMPT_S = 2.0
# The longer a job has run, the less likely it is to finish by chance just after its warning.
_LEAST_SHARE_OF_RUN = 0.1
_SMALLEST_CHECKPOINT_BYTES = 1024 * 1024
_CLOCKS_DIFFER_S = 0.5
# Lightning answers TERM by leaving its loop, with exit code 0.
_LIGHTNING_LEAVES = rb"\[rank: \d+\] Received SIGTERM: \d"
_LAST_EPOCH = rb"(?i)epoch\W*(\d+) ?/ ?\1\b"
_NAMED_STEP = rb"(?i)\b(?:step|iter)[a-z]*\W+\d"


class ExitEvidence(NamedTuple):
    """What was seen of a job between its warning and its exit. Times are monotonic.

    `was_handled` says that the job's own code got the signal. `saved_s` is its last write to a
    checkpoint since the warning, and `written_bytes` is all that the warned processes wrote.
    `events` are their latest progress events, and `total` is the count that they should reach.
    """

    started_s: float
    warned_s: float
    ended_s: float
    was_handled: bool = True
    was_told: bool = False
    saved_s: float | None = None
    written_bytes: int = 0
    events: Sequence[ProgressEvent] = ()
    total: float | None = None
    is_total_stated: bool = False
    last_output: bytes = b""


def has_finished(evidence: ExitEvidence) -> bool:
    """Call for a job whose warned processes have exited with code 0."""
    if re.search(_LIGHTNING_LEAVES, evidence.last_output):
        return False
    worked_until_s = evidence.events[-1].end_s if evidence.events else evidence.ended_s
    worked_on = bool(evidence.events) and worked_until_s > evidence.warned_s
    went_on = worked_on or evidence.ended_s >= evidence.warned_s + _PROMPT_S
    if not evidence.was_handled and not evidence.was_told:
        return went_on or evidence.total is None or _is_at_total(evidence)
    if evidence.total is None:
        wrote = evidence.saved_s is not None or evidence.written_bytes >= _SMALLEST_CHECKPOINT_BYTES
        needed_s = max(_PROMPT_S, _LEAST_SHARE_OF_RUN * (evidence.warned_s - evidence.started_s))
        return (
            not evidence.was_told and not wrote and worked_until_s >= evidence.warned_s + needed_s
        )
    if not went_on or not _is_at_total(evidence):
        return False
    if evidence.saved_s is None or evidence.saved_s + _CLOCKS_DIFFER_S < worked_until_s:
        return True
    # Its last act was a save, so resuming repeats no work.
    is_exact = (evidence.events[-1].work_done or 0) >= evidence.total
    return not evidence.was_told and worked_on and is_exact and _is_total_the_whole_jobs(evidence)


def _is_at_total(evidence: ExitEvidence) -> bool:
    """A log may count from 0, or show only every tenth step."""
    stride = max(1.0, min(event.steps for event in evidence.events))
    total = evidence.total or 0.0
    return (evidence.events[-1].work_done or 0) >= total - min(stride, 0.1 * total)


def _is_total_the_whole_jobs(evidence: ExitEvidence) -> bool:
    """A full bar may be only the first epoch's."""
    if evidence.is_total_stated or evidence.events[-1].source == SpeedSource.HOOK:
        return True
    if b"epoch" in evidence.last_output.lower():
        return bool(re.search(_LAST_EPOCH, evidence.last_output))
    return bool(re.search(_NAMED_STEP, evidence.last_output))
