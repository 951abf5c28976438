"""The process that writes one of a job's output files, which other jobs may be writing too.

Writers detect each other by locks on bytes far beyond the file's end. Another such lock serializes
their writes, and also makes an NFS client refresh the file's size before it appends.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from gogh_agent.supervisor.diagnosis import NOT_EXECUTABLE, Result
from gogh_common.protocol import Outcome

READ_BYTES = 65536
GAP_NOTE = b"\n[gogh] Some output is missing here: it could not be written to this file.\n"

_LONGEST_LINE_BYTES = 1024 * 1024
_TURN_BYTE = 2**60
_TURN_TIMEOUT_S, _TURN_POLL_S = 3.0, 0.005
_LOOK_FOR_OTHERS_S = 0.5


class FileWriter:
    """It exits when `source` closes, so it never outlives its supervisor."""

    def __init__(
        self, path: Path, appends: bool, is_shared: bool, mode: int, source: int, error_pipe: int
    ) -> None:
        self._path = path
        self._empties = not (appends or is_shared)
        self._is_shared = is_shared
        self._mode = mode
        self._source = source
        self._error_pipe = error_pipe
        self._own_byte = _TURN_BYTE + 2 + int.from_bytes(os.urandom(6), "big")
        self._look_at_s = 0.0
        self._has_gap = False

    def open(self) -> Result | None:
        try:
            with contextlib.suppress(FileExistsError):  # Opening it gives the better message.
                self._path.parent.mkdir(parents=True, exist_ok=True)
            # Without blocking, or a named pipe with no reader would be waited for.
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
            self._file = os.open(self._path, flags, self._mode)
            self._is_regular = stat.S_ISREG(os.fstat(self._file).st_mode)
            if self._is_regular:
                self._join()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            detail = f"the output file {self._path} cannot be opened: {cause}"
            return Result(Outcome.COULD_NOT_START, NOT_EXECUTABLE, detail)
        os.set_blocking(self._file, True)
        return None

    def copy(self) -> None:
        # At a shutdown, the job's last output comes after the TERM.
        for number in (signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_IGN)
        os.set_blocking(self._error_pipe, False)
        unfinished = b""
        while data := os.read(self._source, READ_BYTES):
            data, unfinished = unfinished + data, b""
            if self._has_other_writers():
                end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
                if len(data) - end < _LONGEST_LINE_BYTES:
                    data, unfinished = data[:end], data[end:]
            self._append(data)
        self._append(unfinished and unfinished + b"\n")
        try:
            os.close(self._file)  # NFS may report a full disk only now.
        except OSError as error:
            self._tell(error)

    def _join(self) -> None:
        """A file that another job is writing is not emptied."""
        with self._turn():
            self._is_shared = self._is_shared or self._sees_others()
            self._lock(self._own_byte, 1)
            if self._empties and not self._is_shared:
                os.ftruncate(self._file, 0)

    def _has_other_writers(self) -> bool:
        if self._is_regular and not self._is_shared and time.monotonic() >= self._look_at_s:
            self._look_at_s = time.monotonic() + _LOOK_FOR_OTHERS_S
            with self._turn():
                self._is_shared = self._sees_others()
        return self._is_shared

    def _sees_others(self) -> bool:
        """Call inside `_turn`, since it briefly locks all the other writers' bytes."""
        for start, length in (
            (_TURN_BYTE + 1, self._own_byte - _TURN_BYTE - 1),
            (self._own_byte + 1, 0),
        ):
            if not self._lock(start, length):
                return True
            self._lock(start, length, fcntl.LOCK_UN)
        return False

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Takes the write lock. The wait is bounded, since a stalled node may be holding it."""
        until_s = time.monotonic() + _TURN_TIMEOUT_S
        while not self._lock(_TURN_BYTE, 1) and time.monotonic() < until_s:
            time.sleep(_TURN_POLL_S)
        try:
            yield
        finally:
            self._lock(_TURN_BYTE, 1, fcntl.LOCK_UN)

    def _lock(self, start: int, length: int, action: int = fcntl.LOCK_EX | fcntl.LOCK_NB) -> bool:
        """False only if another process holds it. Some file systems have no locks."""
        try:
            fcntl.lockf(self._file, action, length, start)
        except OSError as error:
            return error.errno not in (errno.EAGAIN, errno.EACCES)
        return True

    def _append(self, data: bytes) -> None:
        if not data:
            return
        data = GAP_NOTE + data if self._has_gap else data
        try:
            with self._turn() if self._is_shared and self._is_regular else contextlib.nullcontext():
                while data:
                    data = data[os.write(self._file, data) :]
            self._has_gap = False
        except OSError as error:
            if not self._has_gap:
                self._tell(error)
            self._has_gap = True

    def _tell(self, error: OSError) -> None:
        with contextlib.suppress(OSError):
            os.write(self._error_pipe, f"{error.strerror}\n".encode())
