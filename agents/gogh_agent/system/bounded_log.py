"""A stream of bytes on disk that keeps its start and its end, however long it grows.

It is a folder of segments, each named by the offset of its first byte.
"""

from __future__ import annotations

import contextlib
import os
from collections import deque
from pathlib import Path

from gogh_agent.system.atomic_files import open_private

_SEGMENTS_IN_TAIL = 4
_LINES_BYTES = 1024 * 1024


class LogWriter:
    """Never raises: data that does not fit on disk is dropped, and `gap_note` marks the gap.

    The note is written in advance to a file, which can become the next segment on a full disk.
    """

    def __init__(self, folder: Path, head_bytes: int, tail_bytes: int, gap_note: bytes) -> None:
        self._folder = folder
        self._head_bytes = head_bytes
        self._tail_bytes = tail_bytes
        self._gap_note = gap_note
        self._size = 0
        self._descriptor: int | None = None
        self._segment_end = 0
        self._tail: deque[tuple[Path, int]] = deque()
        self._note_path = folder / "gap-note"
        self._is_note_ready = self._is_gap_marked = self._owes_note = False

    def reserve(self) -> None:
        """So that a gap is marked even if the disk is full before the first write."""
        with contextlib.suppress(OSError):
            self._prepare_note()

    def write(self, data: bytes) -> None:
        size_before = self._size
        try:
            self._prepare_note()
            if self._owes_note:
                self._append(self._gap_note)
                self._owes_note = False
            self._append(data)
            self._is_gap_marked = False
        except OSError:
            if self._size > size_before or not self._is_gap_marked:
                self._mark_gap()

    def _prepare_note(self) -> None:
        if self._gap_note and not self._is_note_ready:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with os.fdopen(open_private(self._note_path, os.O_WRONLY), "wb") as file:
                file.write(self._gap_note)
            self._is_note_ready = True

    def _mark_gap(self) -> None:
        path = self._folder / str(self._size)
        self._owes_note = True
        with contextlib.suppress(OSError):
            if self._is_note_ready:
                self._note_path.replace(path)
                self._is_note_ready, self._owes_note, self._is_gap_marked = False, False, True
                self._size = self._segment_end = self._size + len(self._gap_note)
                if self._size > self._head_bytes:
                    self._tail.append((path, self._size))

    def _append(self, data: bytes) -> None:
        while data:
            if self._descriptor is None or self._size == self._segment_end:
                self._descriptor = self._next_segment()
            written = os.write(self._descriptor, data[: self._segment_end - self._size])
            self._size += written
            data = data[written:]

    def _next_segment(self) -> int:
        while self._tail and self._tail[0][1] <= self._size - self._tail_bytes:
            self._tail.popleft()[0].unlink(missing_ok=True)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        path = self._folder / str(self._size)
        descriptor = open_private(path, os.O_WRONLY | os.O_APPEND)
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self._size < self._head_bytes:
            self._segment_end = self._head_bytes
        else:
            self._segment_end = self._size + self._tail_bytes // _SEGMENTS_IN_TAIL
            self._tail.append((path, self._segment_end))
        return descriptor


def size(folder: Path) -> int:
    """How many bytes were ever stored."""
    while starts := _segment_starts(folder):
        try:
            return starts[-1] + (folder / str(starts[-1])).stat().st_size
        except FileNotFoundError:
            continue
    return 0


def read(folder: Path, offset: int, limit_bytes: int) -> tuple[int, bytes]:
    """The first unbroken bytes that are kept at or after `offset`, and where they start."""
    starts = _segment_starts(folder)
    data = b""
    for start, following in zip(starts, [*starts[1:], None]):
        position = offset + len(data)
        if following is not None and following <= position:
            continue
        if len(data) >= limit_bytes or (data and start != position):
            break
        try:
            segment = os.open(f"{folder}/{start}", os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            piece = os.pread(segment, limit_bytes - len(data), max(0, position - start))
        finally:
            os.close(segment)
        if piece and not data:
            offset = max(offset, start)
        data += piece
    return offset, data


class LineReader:
    """Follows a stream of lines."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._offset = 0

    def new_lines(self) -> list[bytes]:
        offset, data = read(self._folder, self._offset, _LINES_BYTES)
        whole_lines = data[: data.rfind(b"\n") + 1]
        self._offset = offset + len(whole_lines)
        return whole_lines.splitlines()


def _segment_starts(folder: Path) -> list[int]:
    try:
        return sorted(int(entry.name) for entry in os.scandir(folder) if entry.name.isdigit())
    except FileNotFoundError:
        return []
