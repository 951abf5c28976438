"""Finds out whether an attempt that failed did so because its GPUs do not work."""

from __future__ import annotations

from collections.abc import Mapping

from gogh_agent.attempts.attempt import Attempt
from gogh_agent.devices.backend import BEING_CHECKED, Backend
from gogh_agent.devices.energy import Meter

_PATIENCE_S = 5.0


def is_settled(
    attempt: Attempt, backend: Backend, meters: Mapping[str, Meter], now_s: float
) -> bool:
    """For an attempt that has ended. A failure is reported only once its GPUs have been tried.

    One that never used them may have gone on without CUDA, so they are tried then too.
    """
    ended_s = attempt.folder.ended_s or 0.0
    if not attempt.has_failed:
        if attempt.folder.start is not None and not attempt.ledger.used_gpu:
            backend.has_checked(attempt.gpu_uuids, ended_s, now_s)
        return True
    if not backend.has_checked(attempt.gpu_uuids, ended_s, now_s) and now_s < ended_s + _PATIENCE_S:
        return False
    for uuid in meters.keys() & attempt.gpu_uuids:
        if (gpu := meters[uuid].gpu).problem != BEING_CHECKED:
            attempt.note_gpu_fault(gpu.index, gpu.problem)
    return True
