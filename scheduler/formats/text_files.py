"""Reads a user's file as UTF-8 text."""

import io
import re
from pathlib import Path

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
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(
            f"{path}: is not UTF-8 text: save it as UTF-8 (from a workbook, save the sheet as "
            "CSV UTF-8), or unpack it if it is compressed"
        )
    if not text.strip():
        raise InputError(f"{path}: is empty")
    # Files that were joined end to end have a byte order mark each.
    return _MARKDOWN_FENCE.sub("", text.replace("\ufeff", ""))


def quoted(value: object) -> str:
    """A value from a file as it may stand in a one-line message."""
    shown = repr(value)
    return shown if len(shown) <= 60 else f"{shown[:57]}..."
