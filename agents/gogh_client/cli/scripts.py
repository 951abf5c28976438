"""Turns a script file into the command that runs it, so that it needs no execute bit."""

from __future__ import annotations

import codecs
import os
import re
import shutil
from pathlib import Path

from gogh_client.cli import terminal
from gogh_client.cli.errors import CommandError

_HEAD_BYTES = 64 * 1024


def find(word: str, directory: Path) -> Path | None:
    """The file that `word` names, from here or else from the job's directory."""
    for candidate in (Path(word), directory / word):
        # Path.is_file raises for a name that is too long, or a folder that may not be entered.
        if os.path.isfile(candidate):  # noqa: PTH113
            return candidate.absolute()
    return None


def command_for(script: Path) -> list[str]:
    try:
        with script.open("rb") as stream:
            head = stream.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise CommandError(f"Cannot read {script}: {error.strerror}.") from None
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise CommandError(f"{script.name} is saved as UTF-16. Save it as UTF-8.")
    first_line = head.partition(b"\n")[0]
    if b"\0" in first_line:
        return [str(script)]  # a compiled program
    interpreter = _interpreter(script, first_line)
    if first_line.endswith(b"\r") and re.search(r"sh\b", " ".join(interpreter)):
        terminal.note(f"Warning: {script.name} has Windows line endings, which shells misread.")
    if re.search(rb"^#SBATCH\b", head, re.MULTILINE):
        terminal.note(
            f"Warning: the #SBATCH lines of {script.name} are not read. "
            "Give options such as --gpus and --time-limit before the script's name."
        )
    return [*interpreter, str(script)]


def _interpreter(script: Path, first_line: bytes) -> list[str]:
    if first_line.startswith(b"#!") and first_line[2:].strip():
        # As in the kernel, all that follows the program is one argument.
        return os.fsdecode(first_line[2:]).strip().split(maxsplit=1)
    if script.suffix != ".py":
        return ["sh"]
    return ["python3" if shutil.which("python3") and not shutil.which("python") else "python"]
