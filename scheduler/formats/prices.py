"""Reads Price CSV: the GPUs and servers on offer."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from scheduler.errors import InputError
from scheduler.formats.numbers import (
    DECIMAL_MARKS,
    NumberError,
    decimal_mark_of,
    parse_number,
    split_money,
)
from scheduler.formats.price_cells import CURRENCY_COLUMN, PriceCells, read_price_cells
from scheduler.formats.rows import Row, stated_decimal_mark
from scheduler.formats.table import Columns, Table, column_key, parse_table, read_records
from scheduler.formats.text_files import quoted
from scheduler.hardware import MAX_GPU_TYPE_LENGTH

MAX_OFFERS = 500
MAX_GPUS_PER_SERVER = 64

_MOST = {
    "price": 10**10,
    "server_price": 10**10,
    "gpus_per_server": MAX_GPUS_PER_SERVER,
    "cpus": 4096,
    "memory_gb": 65_536,
    "server_power_w": 100_000,
    "available": 1_000_000,
}
_PRICES = ("price", "server_price")
_OTHER_NAMES = {
    "gpu_type": ("gpu", "gpumodel", "gpuname"),
    "price": ("gpuprice", "unitprice"),
    "gpus_per_server": ("gpusserver", "gpuspernode", "gpusnode"),
    "server_price": ("priceperserver", "priceserver", "servercost"),
    "cpus": ("cpucores", "vcpus"),
    "memory_gb": ("ram", "ramgb"),
    "server_power_w": ("serverpower",),
}
_SERVER_PRICES = ("serverprice", *_OTHER_NAMES["server_price"])
_COLUMN_BY_KEY = {key: column for column, keys in _OTHER_NAMES.items() for key in keys}
_PRICE_REMARK = re.compile(r"\b(in|net|gross|(incl?|excl?|ex)\W+(vat|tax))\b", re.IGNORECASE)
_IN_THOUSANDS = re.compile(r"\bin (thousands|k ?([€$£]|eur|usd))", re.IGNORECASE)
_TOTAL = re.compile(
    r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*)\b|合[计計]",
    re.IGNORECASE,
)
_SPLIT_NUMBER = re.compile(r"\d{1,3},(?P<tail>\d\d|\d{3}(\.\d+)?)")
# No server has 1.024 GB of memory or draws 1.2 W.
_THOUSANDS = re.compile(r"[1-9][.,]\d{3}(?![\d.,])")


def _meaning(heading: str) -> str:
    """`Price per GPU (EUR, net)` is `price`."""
    key = column_key(heading)
    if "price" in key or "cost" in key:
        key = column_key(_PRICE_REMARK.sub("", split_money(heading.replace("_", " ")).rest))
    return _COLUMN_BY_KEY.get(key, key)


COLUMNS = Columns(
    required=("gpu_type", "price"),
    optional=("gpus_per_server", "server_price", "cpus", "memory_gb", "available"),
    rare=("server_power_w", CURRENCY_COLUMN),
    meaning=_meaning,
)


@dataclass(frozen=True, slots=True)
class Offer:
    """`price` is one GPU's. With no `gpus_per_server`, cards are sold one by one.

    `server_price`, `cpus`, `memory_gb` and `server_power_w` are one server's, without its GPUs.
    `available` is the most GPUs to be had of this row.
    """

    row: int
    gpu_type: str
    price: float
    gpus_per_server: int | None = None
    server_price: float = 0.0
    cpus: int | None = None
    memory_gb: float | None = None
    available: int | None = None
    server_power_w: float = 0.0


@dataclass(frozen=True, slots=True)
class PriceList:
    """`currency` is the sign or code that its prices carry, if any.

    `is_hourly` is whether the list itself says that they are per hour, as in `$2.49/h`.
    """

    offers: tuple[Offer, ...]
    currency: str = ""
    is_hourly: bool = False


def parse_prices(path: Path, text: str, decimal_mark: str = "") -> PriceList:
    table = parse_table(path, text, COLUMNS)
    _check_heading(path, text, table)
    rows = _without_totals(table.rows)
    if not rows:
        raise InputError(f"{path}: has a header and no prices")
    if len(rows) > MAX_OFFERS:
        raise rows[MAX_OFFERS].error(f"a price list has at most {MAX_OFFERS} rows of prices")
    if table.delimiter == ",":
        _check_unsplit(path, text, table)
    stated_mark = stated_decimal_mark(text) or DECIMAL_MARKS.get(decimal_mark)
    numbers = (split_money(row.cell(column)).rest for row in rows for column in _MOST)
    mark = stated_mark or decimal_mark_of(numbers)
    prices = read_price_cells(replace(table, rows=rows), _PRICES, mark, bool(stated_mark))
    mark = mark or ("." if table.delimiter == "," else None)
    offers = tuple(_offer(replace(row, decimal_mark=mark), prices) for row in rows)
    return PriceList(offers, prices.currency, prices.is_hourly)


def _check_heading(path: Path, text: str, table: Table) -> None:
    """Refuse what would otherwise be passed over, and make prices too low."""
    for line, title in enumerate(text.split("\n", table.line)[: table.line], start=1):
        if found := _IN_THOUSANDS.search(title):
            raise InputError(
                f"{path}, row {line}: says {quoted(found[0])}: write the prices out in full"
            )
    for heading in table.header:
        if "server_price" not in table.header and column_key(heading).startswith(_SERVER_PRICES):
            raise InputError(
                f"{path}, row {table.line}: unknown column {quoted(heading)}: "
                "rename it to server_price if that is meant, or else remove it"
            )


def _check_unsplit(path: Path, text: str, table: Table) -> None:
    """A typed 15,000 is two cells, and would be a price of 15 where a spare column takes 000."""
    widths = {line: len(cells) for line, cells in read_records(path, text, ",")}
    for row in table.rows:
        is_too_wide = widths[row.line] > widths.get(table.line, len(table.header))
        for column in filter(row.cell, _PRICES):
            index = row.positions[column]
            pair = ",".join(row.cells[index : index + 2])
            split = _SPLIT_NUMBER.fullmatch(split_money(pair).rest)
            is_two_cells = "," not in row.cell(column)
            if split and is_two_cells and (is_too_wide or split["tail"].startswith("0")):
                raise row.error(
                    f"{quoted(pair)} looks like one price in two cells: "
                    "put quotation marks around it, or write it with no comma"
                )


def _without_totals(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    kept = tuple(row for row in rows if not _says_total(row))
    if len(kept) > 1 and not kept[-1].has("gpu_type") and _is_sum(kept[-1], kept[:-1]):
        return kept[:-1]
    return kept


def _says_total(row: Row) -> bool:
    labels = [row.cell("gpu_type")] if row.has("gpu_type") else row.cells
    return any(map(_TOTAL.match, labels))


def _is_sum(last: Row, rows: tuple[Row, ...]) -> bool:
    for mark in ".,":
        try:
            total, *parts = (
                parse_number(split_money(row.cell("price")).rest, mark) for row in (last, *rows)
            )
        except NumberError:
            continue
        # The sum of one row could as well be a second server shape under a merged cell.
        if len(parts) > 1 and math.isclose(total, sum(parts)):
            return True
    return False


def _offer(row: Row, prices: PriceCells) -> Offer:
    gpu_type = " ".join(row.text("gpu_type", max_length=MAX_GPU_TYPE_LENGTH).lower().split())
    if (row.line, "price") not in prices.values:
        raise row.error(f"{quoted(row.cell('gpu_type'))} has no price: give one, or remove the row")
    price, server_price = (
        _bounded(row, column, prices.values.get((row.line, column), 0.0)) for column in _PRICES
    )
    if not price and not server_price:
        raise row.error("price must be above 0, unless server_price is and includes the GPUs")
    cpus, memory_gb = _count(row, "cpus"), _size(row, "memory_gb")
    power_w = _size(row, "server_power_w")
    gpus = _count(row, "gpus_per_server")
    is_server = any((server_price, cpus, memory_gb, power_w))
    if is_server and gpus == 0:
        raise row.error("gpus_per_server must be above 0 in a row that describes a server")
    return Offer(
        row=row.line,
        gpu_type=gpu_type,
        price=price,
        gpus_per_server=gpus or (1 if is_server else None),
        server_price=server_price,
        cpus=cpus or None,
        memory_gb=memory_gb or None,
        available=_count(row, "available"),
        server_power_w=power_w,
    )


def _count(row: Row, column: str) -> int | None:
    return int(_bounded(row, column, row.number(column, whole=True))) if row.has(column) else None


def _size(row: Row, column: str) -> float:
    if not row.has(column):
        return 0.0
    if _THOUSANDS.match(row.cell(column)):
        row = replace(row, decimal_mark="." if "," in row.cell(column) else ",")
    return _bounded(row, column, row.number(column))


def _bounded(row: Row, column: str, value: float) -> float:
    if value > _MOST[column]:
        raise row.error(f"{column} {quoted(row.cell(column))} is above {_MOST[column]:,}")
    return value
