"""This process's standard input, which a job's later attempt can read again from the start."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import stat
import termios
import time
from collections.abc import Callable

from gogh_client.cli import terminal
from gogh_client.cli.errors import CommandError

KEPT_MIB = 64

_PIECE_BYTES = 128 * 1024
_NOT_OURS_S = 0.2


class LocalInput:
    """A file's position is left alone, so a loop that reads it around `gogh run` goes on."""

    def __init__(self) -> None:
        self.is_wanted: Callable[[], bool] = lambda: True
        self._file_start: int | None = None
        self._kept, self._end, self._is_over = bytearray(), 0, False
        try:
            if stat.S_ISREG(os.fstat(0).st_mode):
                self._file_start = os.lseek(0, 0, os.SEEK_CUR)
        except OSError:
            self._is_over = True

    def is_empty(self) -> bool:
        """Whether it is known, without waiting, to have nothing."""
        if os.isatty(0):
            return not terminal.is_in_foreground()
        return (self._is_over or bool(select.select([0], [], [], 0)[0])) and not self.read(0)

    def has_some(self) -> bool:
        """Whether bytes wait in it. None is taken."""
        with contextlib.suppress(OSError):
            return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
        return False

    def read(self, offset: int) -> bytes:
        """It waits for more, and is empty at the end."""
        if self._file_start is not None:
            _check_within(offset, max(0, os.fstat(0).st_size - self._file_start))
            return os.pread(0, _PIECE_BYTES, self._file_start + offset)
        while offset >= self._end and not self._is_over:
            data = self._read_more()
            self._kept += data
            self._end, self._is_over = self._end + len(data), not data
            del self._kept[: -KEPT_MIB * 2**20]
        _check_within(offset, self._end)
        start = len(self._kept) - (self._end - offset)
        if start < 0:
            raise CommandError(
                f"The job was started again, and only the last {KEPT_MIB} MiB of its piped input "
                "were kept. Give it a file."
            )
        return bytes(self._kept[start : start + _PIECE_BYTES])

    def _read_more(self) -> bytes:
        with contextlib.suppress(OSError, termios.error):
            while select.select([0], [], []) and os.isatty(0) and not self._is_line_ours():
                time.sleep(_NOT_OURS_S)
            return os.read(0, _PIECE_BYTES)
        return b""

    def _is_line_ours(self) -> bool:
        """In `gogh run ... | less` the keys are the pager's, which takes them one at a time."""
        is_by_line = termios.tcgetattr(0)[3] & termios.ICANON
        return bool(is_by_line) and terminal.is_in_foreground() and self.is_wanted()


def _check_within(offset: int, size: int) -> None:
    if offset > size:
        raise CommandError(
            f"The job has read {offset:,} bytes already, and this input has only {size:,}. "
            "Give it the same input again, from the start."
        )
