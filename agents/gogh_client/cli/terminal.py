"""All that the command writes: results on standard output, remarks on standard error."""

from __future__ import annotations

import contextlib
import json
import os
import select
import sys
import unicodedata
from collections.abc import Iterable, Sequence

from gogh_client.cli.errors import ClosedPipeError, CommandError

STDOUT = 1
STDERR = 2

# What remarks begin with. Slurm's commands put their own names here.
program = "gogh"
is_raw = False
_in_mid_line = False


def plain(text: str) -> str:
    """One line in which nothing can steer a terminal: such characters are spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def write(text: str, descriptor: int = STDOUT) -> None:
    """Unbuffered, so that the two streams stay in order and nothing is left to fail at exit."""
    encoding = sys.stdout.encoding if sys.stdout else "utf-8"
    write_bytes(text.encode(encoding, "backslashreplace"), descriptor)


def write_bytes(content: bytes, descriptor: int = STDOUT) -> None:
    global _in_mid_line
    if content:
        _in_mid_line = not content.endswith(b"\n")
    data = memoryview(content)
    try:
        while data:
            try:
                data = data[os.write(descriptor, data) :]
            except BlockingIOError:
                select.select([], [descriptor], [])
    except BrokenPipeError:
        raise ClosedPipeError("The output's reader closed the pipe.") from None
    except OSError as error:
        raise CommandError(f"Cannot write the output: {error.strerror}.") from None


def note(message: str) -> None:
    """A remark on a line of its own, even after a job's progress bar."""
    # A terminal that is handed over to a job's does not return by itself.
    end = "\r\n" if is_raw else "\n"
    start = end if _in_mid_line else ""
    with contextlib.suppress(CommandError):
        write(f"{start}{program}: {plain(message)}{end}", STDERR)


def is_in_foreground() -> bool:
    """Whether standard input may be read. Reading a terminal would stop a background process."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return True


def is_interactive() -> bool:
    return os.isatty(0) and os.isatty(STDOUT) and is_in_foreground()


def size() -> tuple[int, int]:
    """Columns and rows."""
    columns, rows = os.get_terminal_size(STDOUT)
    return columns or 80, rows or 24


def print_lines(lines: Iterable[str]) -> None:
    write("".join(f"{plain(line)}\n" for line in lines))


def print_text(text: str) -> None:
    """Unchanged into a file or pipe. On a terminal, what could steer it is spelled out."""
    if os.isatty(STDOUT):
        print_lines(text.expandtabs().removesuffix("\n").split("\n"))
    else:
        write(text)


def print_json(document: object) -> None:
    write(json.dumps(document, indent=2) + "\n")


def print_result(as_json: bool, document: object, lines: Iterable[str]) -> None:
    if as_json:
        print_json(document)
    else:
        print_lines(lines)


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Lines with the rows' cells in columns."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells)]
    return ["  ".join(map(_padded, row, widths)).rstrip() for row in cells]


def shortened(text: str, length: int) -> str:
    text = plain(text)
    return text if len(text) <= length else text[: length - 3] + "..."


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = [char for char in text if not unicodedata.combining(char)]
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
