"""Reads a user's file as text."""

import re
from pathlib import Path

from bs4.dammit import UnicodeDammit

from scheduler.errors import InputError

_MARKDOWN_FENCE = re.compile(r"\A\s*```\w*$|^```\s*\Z", re.MULTILINE)


def read_text(path: Path) -> str:
    """The file's text, with every line ending in a line feed."""
    try:
        return text_of(path, path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error


def text_of(path: Path, content: bytes) -> str:
    """The same for a file's content, such as an upload. `path` only names it in messages."""
    if not content:
        raise InputError(f"{path}: is empty")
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
