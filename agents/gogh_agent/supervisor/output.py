"""Copies a job's output to the files that it named.

Each file is opened and written by a process of its own with the job's rights, so that quotas hold
and a path that blocks never holds up the supervisor.
"""

from __future__ import annotations

import os
import select
import time
from collections.abc import Callable
from pathlib import Path

from gogh_agent.supervisor.run_as_user import Errand
from gogh_agent.supervisor.scribe import GAP_NOTE, READ_BYTES, Scribe
from gogh_agent.system.unix_accounts import Account

PATIENCE_S = 10.0

_BUFFER_BYTES = 4 * 1024 * 1024


class OutputFile:
    """The supervisor's end. `opening` tells whether the file could be opened."""

    def __init__(
        self,
        path: Path,
        appends: bool,
        account: Account | None,
        complain: Callable[[str], None],
        is_shared: bool = False,
    ) -> None:
        self.path = path
        self._complain = complain
        self._pending = bytearray()
        self._moved_s = 0.0
        self._has_gap = self._is_gone = False
        self._causes: set[str] = set()
        source, self.descriptor = os.pipe()
        self.troubles, troubles = os.pipe()
        # Where the agent's account writes for everyone, the submitter could not read a private one.
        scribe = Scribe(path, appends, is_shared, 0o600 if account else 0o666, source, troubles)
        self.opening = Errand(account, scribe.open, [source, troubles], then=scribe.copy)
        os.close(source)
        os.close(troubles)
        os.set_blocking(self.descriptor, False)

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    @property
    def is_behind(self) -> bool:
        """Whether the job should wait for it. A file that has stalled is not waited for."""
        is_full = len(self._pending) >= _BUFFER_BYTES
        return is_full and time.monotonic() < self._moved_s + PATIENCE_S

    def write(self, data: bytes) -> None:
        if self._is_gone:
            return
        if len(self._pending) >= _BUFFER_BYTES and not self.is_behind:
            self._has_gap = True
            self._report(f"it has taken nothing for {PATIENCE_S:g} s")
            return
        if not self._pending:
            self._moved_s = time.monotonic()
        self._pending += data
        self.pass_on()

    def pass_on(self) -> None:
        try:
            del self._pending[: os.write(self.descriptor, self._pending[:READ_BYTES])]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._pending, self._is_gone = bytearray(), True
            self._report("the process that wrote it was killed")
            return
        self._moved_s = time.monotonic()
        if self._has_gap:
            self._pending += GAP_NOTE
            self._has_gap = False

    def hear_trouble(self, data: bytes) -> None:
        for cause in data.decode(errors="replace").splitlines():
            self._report(cause)

    def close(self) -> None:
        """Waits a while for the file to be whole, since a job that depends on this may read it."""
        until_s = (self._moved_s if self._has_gap else time.monotonic()) + PATIENCE_S
        while self._pending and select.select([], [self.descriptor], [], _left_s(until_s))[1]:
            self.pass_on()
        os.close(self.descriptor)
        while not self._pending and select.select([self.troubles], [], [], _left_s(until_s))[0]:
            data = os.read(self.troubles, READ_BYTES)
            if not data:
                return
            self.hear_trouble(data)
        self.opening.abandon()
        self._report(f"it had not taken the last of it {PATIENCE_S:g} s after the job's end")

    def _report(self, cause: str) -> None:
        if cause not in self._causes:
            self._causes.add(cause)
            self._complain(f"Some output is missing from {self.path}: {cause}.")


def _left_s(until_s: float) -> float:
    return max(0.0, until_s - time.monotonic())
