"""Splits `sinfo`'s output into cells, whatever options shaped it.

sinfo cuts a value to its column's width and leaves no mark. So a cell that fills a column of fixed
width is refused, since a part of a name would pass for a name.
"""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from scheduler.errors import InputError
from scheduler.formats.text_files import quoted

COMMAND = "sinfo -a -o '%P|%N|%l|%f|%G|%g'"

NODE_COLUMNS = ("NODELIST", "HOSTNAMES")
# In order of preference. Old releases have only the last.
FEATURE_COLUMNS = ("AVAIL_FEATURES", "ACTIVE_FEATURES", "FEATURES")
_READ_WHOLE = (*NODE_COLUMNS, *FEATURE_COLUMNS, "PARTITION", "GRES")
_KNOWN = (*_READ_WHOLE, "TIMELIMIT", "AVAIL", "GROUPS", "NODES", "REASON", "RESERVATION")
_SHORTEST_HEADING = 4
# In its own formats, sinfo makes the columns of names as wide as their longest.
_OWN_FORMATS = re.compile(
    r"PARTITION AVAIL TIMELIMIT (JOB_SIZE .* )?(NODES STATE|NODES\(A/I/O/T\)) (RESERVATION )?"
    r"NODELIST|NODELIST NODES PARTITION STATE( CPUS S:C:T .*)?"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_NOT_A_ROW = re.compile(r"\s*$|\w{3} \w{3} +\d+ [\d:]{8} \d{4}\s*$|CLUSTER: |sinfo: |.*\$ sinfo\b")


@dataclass(frozen=True)
class Line:
    """Its cells by their whole headings. Of two with one heading, as in %all, it has the first."""

    place: str
    cells: dict[str, str]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}. Import the output of `{COMMAND}`")


@dataclass(frozen=True)
class _Cell:
    text: str
    start: int
    end: int


def read_lines(path: Path, text: str) -> Iterator[Line]:
    """The rows of one table, or of several that follow each other."""
    if re.match(r"\s*(\{|%YAML|---\s*\n\w+:|meta:|sinfo:\n)", text):
        problem = "is JSON or YAML, as from `sinfo --json`, whose fields change with each release"
        raise Line(str(path), {}).error(problem)
    if len(set(re.findall(r"^CLUSTER: (\S+)", text, re.MULTILINE))) > 1:
        raise Line(str(path), {}).error("has several clusters, and a site is one")
    tables: list[list[tuple[str, str]]] = []
    for number, line in enumerate(_COLOUR.sub("", text).split("\n"), 1):
        if _is_header(line):
            tables.append([])
        if tables and not _NOT_A_ROW.match(line):
            tables[-1].append((f"{path}, line {number}", line))
    if not tables:
        raise Line(str(path), {}).error("has no header with NODELIST or HOSTNAMES")
    for table in tables:
        yield from _Table(*zip(*table, strict=True)).lines()


def _heading(text: str) -> str:
    """A heading is cut to its column's width too."""
    text = text.upper()
    whole = [name for name in _KNOWN if name.startswith(text) and len(text) >= _SHORTEST_HEADING]
    return whole[0] if len(whole) == 1 and text not in _KNOWN else text


def _is_header(line: str) -> bool:
    headings = {_heading(word) for word in re.findall(r"[^\s|;,\"]+", line)}
    is_prose = "=" in line or ":0" in line or re.search(r"\bsinfo\b", line)
    return len(headings & {*_KNOWN}) > 1 and not headings.isdisjoint(NODE_COLUMNS) and not is_prose


class _Table:
    def __init__(self, places: Sequence[str], lines: Sequence[str]) -> None:
        self._places, self._lines = places, lines
        self._separator = next((mark for mark in "|\t;," if mark in lines[0]), "")
        self._header = self._split(lines[0])
        self._headings = [_heading(cell.text) for cell in self._header]
        self._rows = [
            self._cells_of(place, line) for place, line in zip(places, lines, strict=True)
        ]

    def lines(self) -> Iterator[Line]:
        is_own = not self._separator and _OWN_FORMATS.fullmatch(" ".join(self._headings))
        for column, heading in enumerate(self._headings):
            is_cut_short = self._header[column].text.upper() != heading
            if heading in (FEATURE_COLUMNS if is_own else _READ_WHOLE) or (
                heading == "TIMELIMIT" and is_cut_short
            ):
                self._check_whole(column, is_cut_short)
        for place, row in list(zip(self._places, self._rows, strict=True))[1:]:
            cells = zip(self._headings[::-1], row[::-1], strict=True)
            if any(cell.text for cell in row):
                yield Line(place, {heading: cell.text for heading, cell in cells})

    def _split(self, line: str) -> list[_Cell]:
        if not self._separator:
            return [_Cell(word[0], *word.span()) for word in re.finditer(r"\S+", line)]
        pieces = line.split(self._separator)
        if line.startswith('"') or f'{self._separator}"' in line:  # a spreadsheet has saved it
            pieces = next(csv.reader([line[: csv.field_size_limit()]], delimiter=self._separator))
        return [_Cell(piece.strip(), 0, len(piece)) for piece in pieces]

    def _cells_of(self, place: str, line: str) -> list[_Cell]:
        cells, headings = self._split(line), self._headings
        if "REASON" in headings:  # the one text that has spaces
            after = headings.index("REASON") + 1
            del cells[after : after + max(0, len(cells) - len(headings))]
        if len(cells) < len(headings) and not self._separator:
            self._check_not_run_together(place, cells)
            # sinfo prints nothing for no reservation, nor for a partition that has no nodes.
            may_be_empty = [name for name in ("RESERVATION", *NODE_COLUMNS) if name in headings]
            for column in sorted(map(headings.index, may_be_empty[: len(headings) - len(cells)])):
                cells.insert(column, _Cell("", self._header[column].start, 0))
        if len(cells) != len(headings):
            problem = f"has {len(cells)} values under {len(headings)} headings"
            raise Line(place, {}).error(problem)
        return cells

    def _check_not_run_together(self, place: str, cells: Sequence[_Cell]) -> None:
        """`-O` puts no space between its columns."""
        for heading, own, after in zip(
            self._headings, self._header, self._header[1:], strict=False
        ):
            for cell in cells:
                if cell.start == own.start and cell.end > after.start > own.end + 1:
                    raise _cut(place, heading, cell.text[: after.start - own.start])

    def _check_whole(self, column: int, is_cut_short: bool) -> None:
        cells = [row[column] for row in self._rows]
        width = len(cells[0].text) if is_cut_short else self._width(column)
        for place, cell in list(zip(self._places, cells, strict=True))[1:]:
            if width and len(cell.text) >= width and cell.text != "(null)":
                raise _cut(place, self._headings[column], cell.text)

    def _width(self, column: int) -> int | None:
        """None if the column is as wide as each value needs."""
        trios = [
            [_Cell("", -1, -1), *row, _Cell("", len(line) + 1, len(line) + 1)][column : column + 3]
            for row, line in zip(self._rows, self._lines, strict=True)
            if all(cell.text for cell in row) or self._separator
        ]
        lengths = {len(cell.text) for _, cell, _ in trios}
        if len(lengths) < 2:
            return None
        if self._separator:
            return _sole(cell.end for _, cell, _ in trios)
        set_left = _sole(after.start - cell.start - 1 for _, cell, after in trios)
        set_right = _sole(cell.end - before.end - 1 for before, cell, _ in trios)
        if set_left or set_right:
            return set_left or set_right
        # Between a column set left and one set right, no edge shows. People choose round widths.
        shares_padding = _sole(after.end - cell.start for _, cell, after in trios) or _sole(
            cell.end - before.start for before, cell, _ in trios
        )
        return max(lengths) if shares_padding and max(lengths) % 5 == 0 else None


def _sole(widths: Iterable[int]) -> int | None:
    distinct = set(widths)
    return distinct.pop() if len(distinct) == 1 else None


def _cut(place: str, heading: str, text: str) -> InputError:
    problem = f"{heading} {quoted(text)} fills its column, so sinfo may have cut it short"
    return Line(place, {}).error(problem)
