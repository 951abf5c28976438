"""A pipe that takes a job's output. The job waits for a slow reader, but not for a stalled one."""

from __future__ import annotations

import os
import time

from gogh_agent.supervisor.streams.file_writer import READ_BYTES

PATIENCE_S = 10.0


class BufferedPipe:
    """`gap_note` stands in the stream where output was dropped."""

    def __init__(self, descriptor: int, buffer_bytes: int, gap_note: bytes) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._buffer_bytes, self._gap_note = buffer_bytes, gap_note
        self._pending = bytearray()
        self._moved_s = 0.0
        self._has_gap = self._is_gone = False

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    @property
    def is_behind(self) -> bool:
        """Whether the job should wait for it."""
        is_full = len(self._pending) >= self._buffer_bytes
        return is_full and time.monotonic() < self._moved_s + PATIENCE_S

    def write(self, data: bytes) -> None:
        if self._is_gone:
            return
        if len(self._pending) >= self._buffer_bytes and not self.is_behind:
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
            self._pending += self._gap_note
            self._has_gap = False

    def _report(self, cause: str) -> None:
        """Hears why some output is lost."""
