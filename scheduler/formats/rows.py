"""Reads the values of a table's rows: text, numbers with their units, and flags."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from scheduler.errors import InputError
from scheduler.formats.limits import FORBIDDEN_CHARACTER, MAX_WHOLE_NUMBER
from scheduler.formats.numbers import (
    DECIMAL_MARKS,
    AmbiguousNumberError,
    NumberError,
    decimal_mark_of,
    is_ambiguous,
    parse_number,
)
from scheduler.formats.text_files import quoted

NO_VALUE = {"", "-", "–", "—", "n/a", "na", "#n/a", "null", "none", "\\n"}

_YES = {"true", "yes", "y", "t", "1", "1.0"}
_NO = {"false", "no", "n", "f", "0", "0.0"}
# A column named for its unit may repeat the unit in its cells, as in "150 W".
_UNITS = {"_mb_s": "mb/s", "_w": "w", "_gb": "gb", "_s": "s"}
# A file's own line overrules the option, so that files with different marks can be read together.
_STATED_MARK = re.compile(r'^[#" ]*decimal ?= ?(point|comma)\b', re.IGNORECASE | re.MULTILINE)
_HOW_TO_STATE_MARK = (
    ", or choose the decimal mark (--decimal-mark), "
    "or start the file with the line decimal=point or decimal=comma"
)

Record = tuple[int, list[str]]  # a row's number in the file, and its cells


@dataclass(frozen=True, slots=True)
class Row:
    """One row. Its methods give a column's value, or an error that says where it is wrong."""

    path: Path
    line: int
    cells: Sequence[str]
    positions: Mapping[str, int]
    decimal_mark: str | None

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, row {self.line}: {problem}")

    def cell(self, column: str) -> str:
        """Empty too where the table lacks the column, or the row ends before it."""
        index = self.positions.get(column, len(self.cells))
        return self.cells[index] if index < len(self.cells) else ""

    def has(self, column: str) -> bool:
        """Whether the cell holds a value, and not a blank or a word for one such as N/A."""
        return self.cell(column).lower() not in NO_VALUE

    def text(self, column: str, *, max_length: int, default: str | None = None) -> str:
        text = self.cell(column) or default
        if text is None:
            raise self.error(f"{column} is empty")
        if len(text) > max_length:
            raise self.error(f"{column} {quoted(text)} is longer than {max_length} characters")
        if FORBIDDEN_CHARACTER.search(text):
            raise self.error(f"{column} {quoted(text)} has a control character")
        return text

    def number(self, column: str, *, positive: bool = False, whole: bool = False) -> float:
        cell = self.cell(column)
        if not cell:
            raise self.error(f"{column} is empty")
        value = self.parse(column, _without_unit(cell, column), self.decimal_mark, whole=whole)
        if positive and value == 0:
            raise self.error(f"{column} must be above 0")
        return value

    def parse(self, column: str, digits: str, mark: str | None, *, whole: bool = False) -> float:
        """The value of `digits`, which are the column's cell without its unit or currency."""
        try:
            return parse_number(digits, mark, whole=whole)
        except NumberError as problem:
            remedy = _HOW_TO_STATE_MARK if isinstance(problem, AmbiguousNumberError) else ""
            raise self.error(f"{column} {quoted(self.cell(column))} {problem}{remedy}") from None

    def optional_number(self, column: str, *, positive: bool = False) -> float | None:
        return self.number(column, positive=positive) if self.has(column) else None

    def whole_number(self, column: str, *, default: int, positive: bool = False) -> int:
        if not self.has(column):
            return default
        value = self.number(column, positive=positive, whole=True)
        if value > MAX_WHOLE_NUMBER:
            raise self.error(f"{column} {quoted(self.cell(column))} is above {MAX_WHOLE_NUMBER}")
        return int(value)

    def flag(self, column: str) -> bool:
        word = self.cell(column).lower()
        if word not in _YES | _NO | NO_VALUE:
            raise self.error(f"{column} {quoted(self.cell(column))} must be true or false")
        return word in _YES


def stated_decimal_mark(text: str) -> str | None:
    """The mark that the file's line `decimal=point` or `decimal=comma` names, if it has one."""
    found = _STATED_MARK.search(text)
    return DECIMAL_MARKS[found[1].lower()] if found else None


def make_rows(
    path: Path,
    text: str,
    records: Sequence[Record],
    positions: Mapping[str, int],
    delimiter: str,
    decimal_mark: str = "",
) -> tuple[Row, ...]:
    """Rows that share one reading of the decimal mark. `decimal_mark` is the user's, by name."""
    known_cells = {
        _without_unit(cells[index], column)
        for _, cells in records
        for column, index in positions.items()
        if index < len(cells)
    }
    mark = (
        stated_decimal_mark(text)
        or _chosen_mark(path, decimal_mark, known_cells)
        or _decimal_mark(known_cells, delimiter)
    )
    return tuple(Row(path, line, cells, positions, mark) for line, cells in records)


def _chosen_mark(path: Path, name: str, cells: set[str]) -> str | None:
    """One option covers several files, and must not turn another file's 7.176 into 7176."""
    mark = DECIMAL_MARKS.get(name)
    if mark and decimal_mark_of(cells) not in (mark, None) and any(map(is_ambiguous, cells)):
        example = min(cell for cell in cells if decimal_mark_of([cell]))
        raise InputError(
            f"{path}: the decimal {name} was chosen, but {quoted(example)} has the other mark: "
            "start this file with the line decimal=point or decimal=comma"
        )
    return mark


def _decimal_mark(cells: set[str], delimiter: str) -> str | None:
    """The file's decimal mark, or None where a number such as 1.234 must not be guessed at."""
    # Semicolons come from places that write 1.234 for a thousand and more.
    if delimiter == ";":
        return decimal_mark_of(cells)
    if not any(re.fullmatch(r"[\d.]+,[\d,.]+", cell) for cell in cells):
        return "."
    mark = decimal_mark_of(cells)
    # One comma typed into a file of decimal points must not turn its 7.176 into 7176.
    has_bare_point = any(re.fullmatch(r"\d+\.\d+", cell) for cell in cells)
    return None if mark == "," and has_bare_point else mark


def _without_unit(cell: str, column: str) -> str:
    unit = unit_of(column)
    return cell.lower().removesuffix(unit).rstrip() if unit else cell


@cache
def unit_of(column: str) -> str:
    return next((unit for ending, unit in _UNITS.items() if column.endswith(ending)), "")
