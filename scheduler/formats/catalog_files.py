"""Reads a Catalog from a file of any known format, and writes one in the format asked for."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from scheduler.catalog import Observation, Source
from scheduler.errors import InputError
from scheduler.formats import catalog_csv, gavel, zeus
from scheduler.formats.table import count_known_columns
from scheduler.formats.text_files import quoted, read_text, within_memory
from scheduler.hardware import MAX_GPU_TYPE_LENGTH, site_types_of

FORMATS = ("csv", "gavel", "zeus")

_JSON_START = re.compile(r'\s*(\{|\[\s*[\[{"\]])')
# The two tables have batch_size in common, so one known column says nothing.
_COLUMNS_THAT_TELL = 2


def read_catalog(
    path: Path, gpu_type: str | None = None, decimal_mark: str = ""
) -> list[Observation]:
    """Read Catalog CSV, Gavel JSON or Zeus CSV. `gpu_type` names the GPU of a Zeus file.

    `decimal_mark` is "point" or "comma", for a table that does not state its own.
    """
    with within_memory(path):
        return parse_catalog(path, read_text(path), gpu_type, decimal_mark)


def read_catalogs(paths: Iterable[Path], decimal_mark: str = "") -> list[Observation]:
    return [row for path in paths for row in read_catalog(path, decimal_mark=decimal_mark)]


def parse_catalog(
    path: Path, text: str, gpu_type: str | None = None, decimal_mark: str = ""
) -> list[Observation]:
    """The same for a file's text. `path` is not opened: it names the file and a Zeus file's GPU."""
    if gpu_type is not None:
        gpu_type = gpu_type.strip().lower()
        if not 0 < len(gpu_type) <= MAX_GPU_TYPE_LENGTH:
            raise InputError(f"a GPU type's name has 1 to {MAX_GPU_TYPE_LENGTH} characters")
    if _JSON_START.match(text):
        return gavel.parse_gavel(path, text)
    own_columns = count_known_columns(text, catalog_csv.COLUMNS)
    zeus_columns = count_known_columns(text, zeus.COLUMNS)
    if max(own_columns, zeus_columns) < _COLUMNS_THAT_TELL:
        raise InputError(
            f"{path}: is not Gavel JSON, Zeus CSV or Catalog CSV, "
            f"whose header needs {', '.join(catalog_csv.COLUMNS.required)}"
        )
    if own_columns < len(catalog_csv.COLUMNS.required) and zeus_columns > own_columns:
        return zeus.parse_zeus(path, text, gpu_type, decimal_mark)
    return catalog_csv.parse_catalog_csv(path, text, decimal_mark)


def under_site_types(rows: Sequence[Observation], site_types: Collection[str]) -> list[Observation]:
    """The same rows, with the site's names for their GPUs: "Tesla V100" is its v100."""
    filed = site_types_of({row.setting.gpu_type for row in rows}, site_types)
    return [
        replace(row, setting=replace(row.setting, gpu_type=filed[row.setting.gpu_type]))
        if row.setting.gpu_type in filed
        else row
        for row in rows
    ]


def write_catalog(
    observations: Iterable[Observation], stream: TextIO, format: str, *, simulated: bool = False
) -> int:
    """Write the rows, and return how many of them the format could not hold.

    `simulated` says that the measured rows come from simulated GPUs.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format {quoted(format)}: choose from {', '.join(FORMATS)}")
    rows = list(observations)
    if format == "csv":
        catalog_csv.write_catalog_csv(rows, stream, simulated=simulated)
        return 0
    # These two formats have no label, so whatever they hold passes for a real measurement.
    real_sources = {Source.IMPORTED} if simulated else {Source.IMPORTED, Source.MEASURED}
    write = gavel.write_gavel if format == "gavel" else zeus.write_zeus
    return len(rows) - write([row for row in rows if row.source in real_sources], stream)
