"""Reads the prices of a price list, which must have one currency and be all to buy or all to rent.

Both 1.599 (an hour) and 1599 (to buy) are likely prices of a GPU, so such a cell is refused unless
the list shows which mark is its decimal one.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scheduler.formats.numbers import is_ambiguous, split_money
from scheduler.formats.rows import NO_VALUE, Row
from scheduler.formats.table import Table
from scheduler.formats.text_files import quoted

CURRENCY_COLUMN = "currency"

_CODES = {"$": "USD", "US$": "USD", "€": "EUR", "Euro": "EUR", "£": "GBP"}
# Prices this far apart are not of one kind.
_LARGEST_RATIO = 100


@dataclass(frozen=True, slots=True)
class PriceCells:
    """`values` is by row number and column, and lacks the empty cells."""

    values: dict[tuple[int, str], float]
    currency: str
    is_hourly: bool


@dataclass(frozen=True, slots=True)
class _Cell:
    row: Row
    column: str
    digits: str
    currencies: tuple[str, ...]
    is_hourly: bool

    def value(self, decimal_mark: str | None) -> float:
        if re.search(r"[^\W\deE]", self.digits):
            raise self.row.error(
                f"{self} is not a number: write it out in digits, "
                "with any currency as a sign or a code such as EUR"
            )
        return self.row.parse(self.column, self.digits, decimal_mark)

    def __str__(self) -> str:
        return f"{self.column} {quoted(self.row.cell(self.column))}"


def read_price_cells(
    table: Table, columns: Sequence[str], decimal_mark: str | None, is_stated: bool
) -> PriceCells:
    """`decimal_mark` is the one that the file states, or else that its numbers show."""
    cells = list(_cells(table, columns))
    currency = _one_currency(cells)
    is_hourly = any(cell.is_hourly for cell in cells)
    certain = [cell.value(None) for cell in cells if not is_ambiguous(cell.digits)]
    has_small = is_hourly or any(0 < value < 10 for value in certain)
    has_large = any(value >= 100 for value in certain)
    values = {}
    for cell in cells:
        value = cell.value(decimal_mark or _customary_mark(cell, table.delimiter))
        # A list that was typed by hand may mix its marks, as in 899.99 beside 1.599.
        if not is_stated and has_small != has_large and has_small == (value >= 1000):
            value = cell.value(None)
        values[cell.row.line, cell.column] = value
    hourly = [values[cell.row.line, cell.column] for cell in cells if cell.is_hourly]
    for cell in cells:
        if any(hourly) and values[cell.row.line, cell.column] > _LARGEST_RATIO * max(hourly):
            raise cell.row.error(
                f"{cell} stands among prices per hour: list prices to buy or to rent, not both"
            )
    return PriceCells(values, currency, is_hourly)


def _cells(table: Table, columns: Sequence[str]) -> Iterator[_Cell]:
    headings = dict(zip(table.header, table.headings, strict=False))
    for row in table.rows:
        beside: tuple[str, ...] = ()
        if row.has(CURRENCY_COLUMN):
            name = row.text(CURRENCY_COLUMN, max_length=16)
            beside = split_money(name).currencies or (name.upper(),)
        for column in columns:
            own = split_money(row.cell(column))
            if own.rest.lower() not in NO_VALUE:
                above = split_money(headings[column].replace("_", " "))
                currencies = own.currencies + above.currencies + beside
                yield _Cell(row, column, own.rest, currencies, own.is_hourly or above.is_hourly)


def _customary_mark(cell: _Cell, delimiter: str) -> str | None:
    """Nobody doubts `$1,599`, `"1,599"` between commas, or `1.599 €` between semicolons."""
    if delimiter == ";" and "." in cell.digits:
        return "," if {"€", "EUR"} & {*cell.currencies} else None
    is_dollars = cell.row.cell(cell.column).startswith(("$", "£", "US$"))
    return "." if is_dollars or (delimiter == "," and "," in cell.digits) else None


def _one_currency(cells: Sequence[_Cell]) -> str:
    named = [(currency, cell) for cell in cells for currency in cell.currencies]
    if not named:
        return ""
    first, first_cell = named[0]
    for currency, cell in named:
        if _CODES.get(currency, currency) != _CODES.get(first, first):
            raise cell.row.error(
                f"{cell} mixes currencies, {currency} and the {first} of row "
                f"{first_cell.row.line}: give every price in one currency, with one sign or code"
            )
    return first
