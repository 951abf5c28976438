"""Tells a warned job that finished its work from one that stopped early. Both may exit with 0.

To take the second for the first would report half a result as a success, while the other mistake
costs a restart. So a job has finished only where there is a sign of that.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from gogh_agent.measure.speed.advance import Advance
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


class Signs(NamedTuple):
    """What was seen of a job between its warning and its exit. Times are monotonic.

    It `was_handled` if code of the job's own got the signal. `saved_s` is its last write to a
    checkpoint since the warning, and `written_bytes` all that the warned processes wrote anywhere.
    `advances` are the last of those processes' progress, and `total` is what that should reach.
    """

    started_s: float
    warned_s: float
    ended_s: float
    was_handled: bool = True
    was_told: bool = False
    saved_s: float | None = None
    written_bytes: int = 0
    advances: Sequence[Advance] = ()
    total: float | None = None
    is_total_stated: bool = False
    last_output: bytes = b""


def has_finished(signs: Signs) -> bool:
    """Of a job whose warned processes have exited with code 0."""
    if re.search(_LIGHTNING_LEAVES, signs.last_output):
        return False
    worked_until_s = signs.advances[-1].end_s if signs.advances else signs.ended_s
    worked_on = bool(signs.advances) and worked_until_s > signs.warned_s
    went_on = worked_on or signs.ended_s >= signs.warned_s + _PROMPT_S
    if not signs.was_handled and not signs.was_told:
        return went_on or signs.total is None or _is_at_total(signs)
    if signs.total is None:
        wrote = signs.saved_s is not None or signs.written_bytes >= _SMALLEST_CHECKPOINT_BYTES
        needed_s = max(_PROMPT_S, _LEAST_SHARE_OF_RUN * (signs.warned_s - signs.started_s))
        return not signs.was_told and not wrote and worked_until_s >= signs.warned_s + needed_s
    if not went_on or not _is_at_total(signs):
        return False
    if signs.saved_s is None or signs.saved_s + _CLOCKS_DIFFER_S < worked_until_s:
        return True
    # Its last act was a save, so resuming repeats no work.
    is_exact = (signs.advances[-1].work_done or 0) >= signs.total
    return not signs.was_told and worked_on and is_exact and _is_total_the_whole_jobs(signs)


def _is_at_total(signs: Signs) -> bool:
    """A log may count from 0, or show only every tenth step."""
    stride = max(1.0, min(advance.steps for advance in signs.advances))
    total = signs.total or 0.0
    return (signs.advances[-1].work_done or 0) >= total - min(stride, 0.1 * total)


def _is_total_the_whole_jobs(signs: Signs) -> bool:
    """A full bar may be only the first epoch's."""
    if signs.is_total_stated or signs.advances[-1].source == SpeedSource.HOOK:
        return True
    if b"epoch" in signs.last_output.lower():
        return bool(re.search(_LAST_EPOCH, signs.last_output))
    return bool(re.search(_NAMED_STEP, signs.last_output))
