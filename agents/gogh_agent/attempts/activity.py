"""Tells for how long nobody, and nothing, has worked in an interactive job."""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

# An idle editor or notebook server also wakes now and then.
_LEAST_COMPUTING_S = 2.5


class Activity:
    """The supervisor touches the file at `path` for output, and the session host for input.

    A restarted agent begins anew, which can only make a job seem less idle.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._touched_ns = 0
        self._active_s = self._rested_s = time.monotonic()

    def look(self, now_s: float, gpus_idle_s: float, wants_cpu: bool) -> None:
        self._active_s = max(self._active_s, now_s - gpus_idle_s)
        if not wants_cpu:
            self._rested_s = now_s
        elif now_s - self._rested_s >= _LEAST_COMPUTING_S:
            self._active_s = now_s
        with contextlib.suppress(OSError):
            if (touched_ns := self._path.stat().st_mtime_ns) != self._touched_ns:
                self._touched_ns, self._active_s = touched_ns, now_s

    def quiet_s(self, now_s: float) -> float:
        return max(0.0, now_s - self._active_s)
