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

from gogh_agent.supervisor.run_as_user import UserProcess
from gogh_agent.supervisor.streams.buffered_pipe import PATIENCE_S, BufferedPipe
from gogh_agent.supervisor.streams.file_writer import GAP_NOTE, READ_BYTES, FileWriter
from gogh_agent.system.unix_accounts import Account

_BUFFER_BYTES = 4 * 1024 * 1024


class OutputFile(BufferedPipe):
    """The supervisor's side of one file. `opening` reports whether the file could be opened."""

    def __init__(
        self,
        path: Path,
        appends: bool,
        account: Account | None,
        warn: Callable[[str], None],
        is_shared: bool = False,
    ) -> None:
        self.path = path
        self._warn = warn
        self._causes: set[str] = set()
        source, sink = os.pipe()
        super().__init__(sink, _BUFFER_BYTES, GAP_NOTE)
        self.error_pipe, error_pipe = os.pipe()
        # Where the agent's account writes for everyone, the submitter could not read a private one.
        writer = FileWriter(
            path, appends, is_shared, 0o600 if account else 0o666, source, error_pipe
        )
        self.opening = UserProcess(account, writer.open, [source, error_pipe], then=writer.copy)
        os.close(source)
        os.close(error_pipe)

    def read_errors(self, data: bytes) -> None:
        for cause in data.decode(errors="replace").splitlines():
            self._report(cause)

    def close(self) -> None:
        """Waits a while for the file to be whole, since a job that depends on this may read it."""
        until_s = (self._moved_s if self._has_gap else time.monotonic()) + PATIENCE_S
        while self._pending and select.select([], [self.descriptor], [], _left_s(until_s))[1]:
            self.pass_on()
        os.close(self.descriptor)
        while not self._pending and select.select([self.error_pipe], [], [], _left_s(until_s))[0]:
            data = os.read(self.error_pipe, READ_BYTES)
            if not data:
                return
            self.read_errors(data)
        self.opening.abandon()
        self._report(f"it had not taken the last of it {PATIENCE_S:g} s after the job's end")

    def _report(self, cause: str) -> None:
        if cause not in self._causes:
            self._causes.add(cause)
            self._warn(f"Some output is missing from {self.path}: {cause}.")


def _left_s(until_s: float) -> float:
    return max(0.0, until_s - time.monotonic())
