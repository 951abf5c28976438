"""Finds a script's #SBATCH lines, and splits them into words as sbatch does."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gogh_common.sbatch.options import SbatchError, Word
from gogh_common.script_text import as_unix

_DIRECTIVE = re.compile(r"#(SBATCH|SLURM(?=\s+-))")
_INDENTED = re.compile(r"\s+#SBATCH\s+-")
_BEFORE_IMAGE_NAME = re.compile(r"--container-image[= ]\s*[\w.:@/-]+$")
_OF_ANOTHER_SCHEDULER = re.compile(r"#(PBS|BSUB)\s+-")


def read(script_text: str) -> tuple[list[Word], list[str]] | None:
    """The words of the directives, and warnings of those that do not count. None if it has none."""
    lines = as_unix(script_text).split("\n")
    if not any(_DIRECTIVE.match(line) or _INDENTED.match(line) for line in lines):
        return None
    words: list[Word] = []
    warnings = []
    first_command = 0
    for number, line in enumerate(lines, start=1):
        place = f"line {number}: "
        directive = _DIRECTIVE.match(line)
        if directive and not first_command:
            words += [Word(text, place) for text in _split(line[directive.end() :], place)]
        elif directive:
            why = f"it comes after the first command, on line {first_command}"
            warnings.append(f"{place}{line.strip()!r} is ignored, as in Slurm: {why}.")
        elif first_command:
            continue
        elif _INDENTED.match(line):
            warnings.append(f"{place}{line.strip()!r} is ignored, as in Slurm: it is indented.")
        elif _OF_ANOTHER_SCHEDULER.match(line):
            warnings.append(f"{place}{line.strip()!r} is ignored: only #SBATCH lines are read.")
        elif line.strip() and not line.lstrip().startswith("#"):
            first_command = number
    return words, warnings


def _split(text: str, place: str) -> Iterator[str]:
    """Not as a shell would: a backslash counts in single quotes too, and a # within a word.

    The exception is the # after an image's registry, where a comment would leave a wrong name.
    """
    pieces: list[str] = []
    quote = ""
    characters = enumerate(text)
    for index, character in characters:
        if character == "\\":
            pieces.append(next(characters, (0, ""))[1])
        elif character == quote:
            quote = ""
        elif not quote and character in "\"'":
            quote = character
            pieces.append("")  # quotation marks make a word, even an empty one
        elif not quote and character == "#" and not _BEFORE_IMAGE_NAME.search(text, 0, index):
            break
        elif quote or not character.isspace():
            pieces.append(character)
        elif pieces:
            yield "".join(pieces)
            pieces = []
    if quote:
        raise SbatchError(f"{place}the quotation mark {quote} is never closed.")
    if pieces:
        yield "".join(pieces)
