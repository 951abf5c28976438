"""Reads a user's file as text."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from scheduler.errors import InputError

# Reading makes several copies of a file. Linux kills a process that fills the memory, and raises
# no MemoryError, so a file that cannot fit is refused before that.
MOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 16
_PIECE_BYTES = 2**20
_MARKDOWN_FENCE = re.compile(r"\A\s*```\w*$|^```\s*\Z", re.MULTILINE)


def read_text(path: Path) -> str:
    """The file's text, with every line ending in a line feed."""
    try:
        with path.open("rb") as stream:
            return read_stream(path, stream, path.stat().st_size)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def read_stream(path: Path, stream: BinaryIO, size_bytes: int = 0) -> str:
    """The same for an open file, such as standard input. `path` only names it in messages."""
    with within_memory(path):
        content = bytearray()
        while piece := stream.read(_PIECE_BYTES):
            content += piece
            if max(len(content), size_bytes) > MOST_BYTES:
                raise MemoryError
        return text_of(path, bytes(content))


@contextmanager
def within_memory(path: Path) -> Iterator[None]:
    """Names the file, if reading it runs out of memory."""
    try:
        yield
    except MemoryError:
        raise InputError(
            f"{path}: is too large to read in the memory that is available: "
            "check that it is the right file, or split it"
        ) from None


def text_of(path: Path, content: bytes) -> str:
    """The same for a file's content, such as an upload. `path` only names it in messages."""
    if not content:
        raise InputError(f"{path}: is empty")
    from bs4.dammit import UnicodeDammit  # slow to load, and most processes read no file

    # A byte order mark comes first. Excel's plain "CSV" is Windows-1252.
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"])
    text = decoded.unicode_markup or ""
    if "\0" in text or decoded.contains_replacement_characters:
        raise InputError(
            f"{path}: is not readable text: save it as UTF-8 (from a workbook, save the sheet as "
            "CSV), or unpack it if it is compressed"
        )
    if not text.strip():
        raise InputError(f"{path}: is empty")
    # Files that were joined end to end have a byte order mark each.
    return _MARKDOWN_FENCE.sub("", re.sub(r"\r\r?\n|\r", "\n", text.replace("\ufeff", "")))


def quoted(value: object) -> str:
    """A value from a file as it may stand in a one-line message."""
    shown = repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."
