"""Tells for how long nobody, and nothing, has worked in a job that may be forgotten.

That is an interactive job, or one that has not had the end of its piped input.
"""

from __future__ import annotations

import contextlib
import time
from pathlib import Path

from gogh_agent.store.attempt_folder import AttemptFolder
from gogh_common.protocol import Assignment, Stdin

# An idle editor or notebook server also wakes now and then.
_LEAST_COMPUTING_S = 2.5


class Activity:
    """The supervisor touches the file at `path` for output, and the session host for input.

    A restarted agent begins anew, which can only make a job seem less idle. Nor is it idle while
    the file `only_while` is missing.
    """

    def __init__(self, path: Path, only_while: Path | None = None) -> None:
        self._path, self._only_while = path, only_while
        self._touched_ns = 0
        self._active_s = self._rested_s = time.monotonic()

    @classmethod
    def of(cls, folder: AttemptFolder, assignment: Assignment) -> Activity | None:
        if assignment.interactive:
            return cls(folder.activity_path)
        is_piped = assignment.stdin is Stdin.PIPE
        return cls(folder.activity_path, folder.awaits_input_path) if is_piped else None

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
        if self._only_while and not self._only_while.exists():
            return 0.0
        return max(0.0, now_s - self._active_s)
