"""The one reader of tables, as people and spreadsheets save them, and safe cells for writing."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from scheduler.errors import InputError
from scheduler.formats.numbers import split_money
from scheduler.formats.rows import NO_VALUE, Record, Row, make_rows, unit_of
from scheduler.formats.text_files import quoted

DELIMITERS = (",", ";", "\t", "|")

_MAX_COLUMNS = 1000
_MAX_ROWS_ABOVE_HEADER = 50
_MISSPELLING_SIMILARITY = 0.9
_FORMULA = re.compile(r"['\s]*[=+\-@]")
_FORCED_TEXT = re.compile(r'="([^"]*)"')


@dataclass(frozen=True, slots=True)
class Columns:
    """The columns that a format knows. A file may have others beside them.

    `rare` ones are optional too, but a name that is nearly one of them is some other column.
    `meaning` gives the column that a heading stands for, where none has that column's own name.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    rare: tuple[str, ...] = ()
    meaning: Callable[[str], str] = str

    @property
    def known(self) -> tuple[str, ...]:
        return self.required + self.optional + self.rare


@dataclass(frozen=True, slots=True)
class Table:
    """Known columns stand in `header` in the format's own spelling, others as they were.

    `headings` are all as they were, each with any unit below it, and `line` is their row's number.
    """

    header: tuple[str, ...]
    rows: tuple[Row, ...]
    headings: tuple[str, ...] = ()
    line: int = 1
    delimiter: str = DELIMITERS[0]


@dataclass(frozen=True, slots=True)
class _Header:
    """The row that looks most like a format's header."""

    line: int
    cells: list[str]
    delimiter: str
    missing: list[str]


def count_known_columns(text: str, columns: Columns) -> int:
    """How many of a format's required columns the text has, to tell formats apart."""
    return len(columns.required) - len(_find_header(text, columns).missing)


def parse_table(path: Path, text: str, columns: Columns, decimal_mark: str = "") -> Table:
    """Read the table in `text`, which came from `path`. `decimal_mark` is "point" or "comma"."""
    found = _find_header(text, columns)
    if found.missing:
        raise InputError(
            f"{path}: no column named {' or '.join(found.missing)}: "
            f"the header needs {', '.join(columns.required)}"
        )
    header = _name_columns(path, found, columns)
    records = [
        (line, _fit_to_header(path, line, cells, header))
        for line, cells in read_records(path, text, found.delimiter)
        if line > found.line and cells != found.cells
    ]
    positions = {name: index for index, name in enumerate(header) if name in columns.known}
    headings = found.cells[: len(header)]
    if records and _is_row_of_units(records[0][1], positions):
        _, units = records.pop(0)
        headings = [" ".join(pair).strip() for pair in zip_longest(headings, units, fillvalue="")]
    rows = make_rows(path, text, records, positions, found.delimiter, decimal_mark)
    return Table(header, rows, tuple(headings), found.line, found.delimiter)


def read_records(path: Path, text: str, delimiter: str) -> Iterator[Record]:
    """The rows that are neither empty nor comments, with their cells cleaned."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    unpaired = _lines_with_unpaired_quotes(text)
    line = 1
    try:
        for raw_cells in reader:
            if reader.line_num > line and line in unpaired:
                raise InputError(f"{path}, row {line}: a quotation mark is never closed")
            cells = [_clean(cell) for cell in raw_cells]
            is_comment = bool(cells) and cells[0].startswith("#") and not any(cells[2:])
            if any(cells) and not is_comment:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: {error}") from error


def safe_cells(cells: Iterable[str]) -> list[str]:
    """Put an apostrophe before text that a spreadsheet would run. Reading takes it off again."""
    return [f"'{cell}" if _FORMULA.match(cell) else cell for cell in cells]


def _is_row_of_units(cells: Sequence[str], positions: Mapping[str, int]) -> bool:
    """Only a column's own unit counts: to skip `ms` or `k€` would misread the column."""
    return all(
        split_money(cells[index].strip("()[]")).rest.lower()
        in {*NO_VALUE, unit_of(column), "steps", "steps/s"}
        for column, index in positions.items()
        if index < len(cells)
    )


def _clean(cell: str) -> str:
    cell = cell.replace("\u200b", "").replace("\xa0", " ").strip()
    if forced := _FORCED_TEXT.fullmatch(cell):
        return forced[1]
    if cell.startswith("'") and _FORMULA.match(cell):
        return cell[1:]
    return cell if cell.isascii() else unicodedata.normalize("NFC", cell)


def _lines_with_unpaired_quotes(text: str) -> set[int]:
    """None counts if the whole text has pairs: those are cells of several lines."""
    if text.count('"') % 2 == 0:
        return set()
    return {number for number, line in enumerate(text.split("\n"), 1) if line.count('"') % 2}


def column_key(name: str) -> str:
    """What is left of a heading without letter case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def _find_header(text: str, columns: Columns) -> _Header:
    best = _Header(0, [], DELIMITERS[0], list(columns.required))
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in islice(reader, _MAX_ROWS_ABOVE_HEADER):
                keys = {column_key(columns.meaning(cell)) for cell in cells[:_MAX_COLUMNS]}
                missing = [name for name in columns.required if column_key(name) not in keys]
                if len(missing) < len(best.missing):
                    best = _Header(reader.line_num, list(map(_clean, cells)), delimiter, missing)
        except csv.Error:
            continue
    return best


def _name_columns(path: Path, found: _Header, columns: Columns) -> tuple[str, ...]:
    if any(found.cells[_MAX_COLUMNS:]):
        raise InputError(f"{path}, row {found.line}: a table has at most {_MAX_COLUMNS:,} columns")
    known = {column_key(name): name for name in columns.known}
    header = [known.get(column_key(cell), cell) for cell in found.cells[:_MAX_COLUMNS]]
    unnamed = {key: name for key, name in known.items() if name not in header}
    header = [unnamed.get(column_key(columns.meaning(name)), name) for name in header]
    while not header[-1]:
        header.pop()
    absent = [key for key, name in known.items() if name not in (*header, *columns.rare)]
    for name in header:
        if name in known.values():
            if header.count(name) > 1:
                raise InputError(f"{path}, row {found.line}: the column {name} is there twice")
        # Passing over a misspelt partner_model would turn shared speeds into speeds alone.
        elif close := difflib.get_close_matches(
            column_key(name), absent, n=1, cutoff=_MISSPELLING_SIMILARITY
        ):
            raise InputError(
                f"{path}, row {found.line}: unknown column {quoted(name)}: "
                f"rename it to {known[close[0]]} if that is meant, or else remove it"
            )
    return tuple(header)


def _fit_to_header(path: Path, line: int, cells: list[str], header: Sequence[str]) -> list[str]:
    width = len(header)
    if extra := next(filter(None, cells[width:]), None):
        raise InputError(
            f"{path}, row {line}: {quoted(extra)} is beyond the header's {width} columns: "
            "put quotation marks around a value that holds the separator"
        )
    return cells[:width]
