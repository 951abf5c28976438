"""Slurm's ways to write times and sizes, and the -o and -O formats of squeue and sinfo."""

from __future__ import annotations

import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.slurm.command_line import CommandLine

# The variables for the two kinds of format, and for the order, after the command's name.
VARIABLES = {"FORMAT": "format", "FORMAT2": "Format", "SORT": "sort"}
_DEFAULT_WIDTH = 20
_NEVER_CUT = ("TIME", "TIME_LIMIT", "TIME_LEFT")


class Heading(NamedTuple):
    """A field that can be shown: its letter for -o, its name for -O, and what heads its column."""

    letter: str
    name: str
    text: str

    @classmethod
    def all_in(cls, written: str) -> list[Heading]:
        """From words such as `j/Name:NAME` and `StdOut:STDOUT`."""
        found = re.findall(r"(?:(\w)/)?([\w-]+):(\S+)", written)
        return [cls(*entry) for entry in found]


class Column(NamedTuple):
    """A `width` of 0 is that of each cell, and one of None that of the widest."""

    heading: Heading
    width: int | None
    is_right: bool
    suffix: str


class Layout(NamedTuple):
    prefix: str
    columns: list[Column]

    @classmethod
    def read(cls, line: CommandLine, default: str, headings: Iterable[Heading]) -> Layout:
        is_long = "Format" in line.typed or ("Format" in line and "format" not in line)
        if is_long:
            return cls._long(line.listed("Format"), list(headings))
        return cls._short(line.text("format", default), list(headings))

    @classmethod
    def _short(cls, text: str, headings: list[Heading]) -> Layout:
        if text == "%all":
            return cls._short(
                "|".join(f"%{one.letter}" for one in headings if one.letter), headings
            )
        prefix, *pieces = (part.replace("\0", "%") for part in text.replace("%%", "\0").split("%"))
        columns = []
        for piece in pieces:
            found = re.fullmatch(r"(\.?)(#|[0-9]{0,4})(.?)(.*)", piece, re.DOTALL)
            assert found
            if not found[3]:
                raise UsageError(f"Invalid format specification: %{piece} lacks a field's letter.")
            heading = named(found[3], headings, by_letter=True)
            width = None if found[2] == "#" else int(found[2] or 0)
            columns.append(Column(heading, width, bool(found[1]), found[4]))
        return cls(prefix, columns)

    @classmethod
    def _long(cls, entries: list[str], headings: list[Heading]) -> Layout:
        columns = []
        for entry in entries:
            found = re.fullmatch(r"([^:]*)(?:(:)(\.?)([0-9]{0,4})(.*))?", entry, re.DOTALL)
            assert found
            width = int(found[4] or 0) if found[2] else _DEFAULT_WIDTH
            columns.append(Column(named(found[1], headings), width, bool(found[3]), found[5] or ""))
        return cls("", columns)

    def print(self, cells: Callable[[Heading], Iterable[str]], has_header: bool) -> None:
        """`cells` gives one column's, from the first row to the last."""
        written = []
        for heading, width, is_right, suffix in self.columns:
            texts = [heading.text, *map(terminal.plain, cells(heading))]
            size = max(map(len, texts)) if width is None else width
            pad = str.rjust if is_right else str.ljust
            cut = 1 if heading.text in _NEVER_CUT else len(texts)
            texts[:cut] = [text[: size or None] for text in texts[:cut]]
            written.append([pad(text, size) + suffix for text in texts])
        rows = list(zip(*written))[0 if has_header else 1 :]
        terminal.write("".join(f"{self.prefix}{''.join(row)}\n" for row in rows))


def named(word: str, headings: Iterable[Heading], *, by_letter: bool = False) -> Heading:
    for heading in headings:
        if word and (word == heading.letter if by_letter else word.lower() == heading.name.lower()):
            return heading
    raise UsageError(
        f"Invalid format specification: GOGH has no field {'%' * by_letter}{word}. "
        f"`{terminal.program} --helpformat` lists those that it has."
    )


def print_fields(headings: Iterable[Heading]) -> None:
    rows = [[f"%{one.letter}" if one.letter else "", one.name] for one in headings]
    terminal.print_lines(terminal.table([["-o", "-O"], *sorted(rows, key=lambda row: row[1])]))


def sort(rows: list, order: Sequence[str], values: Mapping[Heading, Callable[[Any], Any]]) -> None:
    """By letters such as `P`, `+t` and `-p`. What has no value comes last."""
    for entry in reversed(order):
        read = values[named(entry.lstrip("+-#"), values, by_letter=True)]
        keys = {id(row): (value is None, value) for row in rows for value in [read(row)]}
        rows.sort(key=lambda row: keys[id(row)], reverse=entry.startswith("-"))


def moment(time_s: float) -> str:
    wanted = os.environ.get("SLURM_TIME_FORMAT", "")
    if wanted == "%s":
        return str(int(time_s))
    return time.strftime(wanted if "%" in wanted else "%Y-%m-%dT%H:%M:%S", time.localtime(time_s))


def long_span(span_s: float) -> str:
    """As in 00:01:30 and 2-00:00:00."""
    minutes, seconds = divmod(round(span_s), 60)
    clock = f"{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02}"
    return f"{minutes // 1440}-{clock}" if minutes >= 1440 else clock


@functools.cache
def short_span(span_s: float) -> str:
    """As in 1:30 and 2-00:00:00."""
    return long_span(span_s).removeprefix("00:").removeprefix("0")


def size(size_gb: float) -> str:
    size_mb = round(size_gb * 1024)
    return f"{size_mb}M" if size_mb % 1024 else f"{size_mb // 1024}G" if size_mb else "0"


def print_date() -> None:
    terminal.print_lines([time.strftime("%a %b %d %H:%M:%S %Y")])
