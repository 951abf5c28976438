"""Reads a script: the command that runs it with no execute bit, and the text to store."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from gogh_client.cli import terminal
from gogh_client.cli.errors import CommandError
from gogh_common import script_text

MAX_STORED_BYTES = 1024 * 1024
STANDARD_INPUT = "-"


class Script(NamedTuple):
    """`text` is None if it cannot be stored. `head` is its start, as far as that can be read."""

    path: Path
    interpreter: list[str]
    text: str | None
    head: str


def locate(word: str, directory: Path) -> Path | None:
    """The file that `word` names, from here or else from the job's directory."""
    for candidate in (Path(word), directory / word):
        # Path.is_file raises for a name that is too long, or a folder that may not be entered.
        if os.path.isfile(candidate):  # noqa: PTH113
            return candidate.absolute()
    return None


def on_path(name: str, mode: int = os.X_OK) -> str | None:
    import shutil  # It loads three compression libraries, and few submissions need it.

    return shutil.which(name, mode)


def find(word: str, directory: Path) -> Script | None:
    if word == STANDARD_INPUT:
        return _from_standard_input(directory)
    path = locate(word, directory)
    if path is None:
        return None
    try:
        with path.open("rb") as stream:
            return _script(path, _as_utf8(stream.read(MAX_STORED_BYTES + 1)))
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None


def _from_standard_input(directory: Path) -> Script:
    data = _as_utf8(sys.stdin.buffer.read(MAX_STORED_BYTES + 1) if sys.stdin else b"")
    if not data.strip() or _why_unstorable(data):
        raise CommandError(f"The script on standard input is {_why_unstorable(data) or 'empty'}.")
    return _script(directory / "stdin", data)


def _as_utf8(data: bytes) -> bytes:
    """PowerShell's `>` writes UTF-16."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        if len(data) > MAX_STORED_BYTES:
            raise CommandError("The script is over 1 MiB of UTF-16. Save it as UTF-8.")
        with contextlib.suppress(UnicodeDecodeError):
            return data.decode("utf-16").encode()
    return data


def _script(path: Path, data: bytes) -> Script:
    if b"\0" in data.partition(b"\n")[0]:
        return Script(path, [], None, "")  # a compiled program
    saved = data.decode(errors="replace")
    head = script_text.as_unix(saved)
    interpreter = script_text.shebang(head) or _usual_interpreter(path)
    is_converted = script_text.is_shell(interpreter) and head.count("\r") < saved.count("\r")
    if cause := _why_unstorable(data):
        if is_converted and b"\0" not in data and re.match(r".*\r", saved):
            raise CommandError(
                f"{path.name} has Windows line ends, and is {cause}, so GOGH cannot store a "
                "copy without them. Save it as UTF-8 with Unix line ends."
            )
        terminal.note(f"Warning: {path.name} is {cause}, so it is read when the job starts.")
    elif is_converted:
        terminal.note(f"{path.name} has Windows line ends, so the job runs a copy without them.")
    elif not data:
        terminal.note(f"Warning: {path.name} is empty.")
    text = head if is_converted else saved
    return Script(path, interpreter, text if data and not cause else None, head)


def _why_unstorable(data: bytes) -> str:
    """Why the server cannot store it, if it cannot."""
    if len(data) > MAX_STORED_BYTES:
        return "larger than 1 MiB"
    try:
        return "not plain text" if "\0" in data.decode() else ""
    except UnicodeDecodeError:
        return "not UTF-8"


def _usual_interpreter(script: Path) -> list[str]:
    if script.suffix != ".py":
        return ["sh"]
    return ["python3" if on_path("python3") and not on_path("python") else "python"]
