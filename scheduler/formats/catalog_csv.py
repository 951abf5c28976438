"""Catalog CSV: GOGH's own format for observations, and for the queries of `predict`."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from scheduler.catalog import DEFAULT_UNIT, Observation, Setting, Source, Workload
from scheduler.formats.limits import MAX_MODEL_LENGTH, MAX_PROJECT_LENGTH, MAX_UNIT_LENGTH
from scheduler.formats.numbers import format_number
from scheduler.formats.rows import Row
from scheduler.formats.table import Columns, parse_table, safe_cells
from scheduler.formats.text_files import quoted, read_text, within_memory
from scheduler.hardware import MAX_GPU_TYPE_LENGTH

# An export has each of these groups only if a row fills one of its columns.
_VARIANT_COLUMNS = ("variant", "partner_variant")
_COUNTER_COLUMNS = ("traffic_gb_s", "sm_clock_mhz")
_HOST_READINGS = ("held_memory_gb", "dataset_gb", "read_mb_s", "disk_mb_s")
_STORAGE_COLUMNS = ("storage_mb_s", *_HOST_READINGS)
# The optional numbers of an Observation, whose fields have these names.
_READINGS = ("power_w", "gpu_memory_gb", *_HOST_READINGS, *_COUNTER_COLUMNS)
COLUMNS = Columns(
    required=("model", "batch_size", "gpu_type", "throughput"),
    optional=(
        "unit",
        "gpus",
        "spread",
        "partner_model",
        "partner_batch_size",
        "power_limit_w",
        "power_w",
        "cpus",
        "memory_gb",
        "gpu_memory_gb",
        "project",
        "partner_project",
        "source",
    ),
    rare=_VARIANT_COLUMNS + _STORAGE_COLUMNS + _COUNTER_COLUMNS,
)
_QUERY_COLUMNS = Columns(
    ("model", "batch_size", "gpu_type"), ("throughput", *COLUMNS.optional), COLUMNS.rare
)
_QUERY_NUMBERS = (
    "batch_size",
    "partner_batch_size",
    "power_limit_w",
    "cpus",
    "memory_gb",
    "storage_mb_s",
)
_NOT_OBSERVED = {"simulated", "estimated", Source.P1, Source.P2, Source.PRIOR}
# An empty partner_project is the row's own project, so the site's workloads need a sign.
_SITE_WIDE = "*"


@dataclass(frozen=True, slots=True)
class Query:
    setting: Setting
    cells: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Queries:
    header: tuple[str, ...]
    rows: tuple[Query, ...]


def parse_catalog_csv(path: Path, text: str, decimal_mark: str = "") -> list[Observation]:
    return [_observation(row) for row in parse_table(path, text, COLUMNS, decimal_mark).rows]


def write_catalog_csv(
    observations: Sequence[Observation], stream: TextIO, *, simulated: bool = False
) -> None:
    header = COLUMNS.required + COLUMNS.optional
    rows = [_setting_cells(each.setting) | _result_cells(each, simulated) for each in observations]
    for group in (_VARIANT_COLUMNS, _STORAGE_COLUMNS, _COUNTER_COLUMNS):
        if any(cells[column] for cells in rows for column in group):
            header += group
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(header)
    for cells in rows:
        writer.writerow(safe_cells(cells[column] for column in header))


def read_queries(path: Path, decimal_mark: str = "") -> Queries:
    """Read settings to estimate: Catalog CSV that needs no throughput."""
    with within_memory(path):
        table = parse_table(path, read_text(path), _QUERY_COLUMNS, decimal_mark)
        return Queries(table.header, tuple(_query(row) for row in table.rows))


def write_answers(
    queries: Queries,
    columns: Sequence[str],
    answers: Sequence[Mapping[str, float | str | None]],
    stream: TextIO,
) -> None:
    """Print the queries, each with `columns` filled in from its answer; new columns come last."""
    header = [*queries.header, *(column for column in columns if column not in queries.header)]
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(safe_cells(header))
    for query, answer in zip(queries.rows, answers, strict=True):
        cells = list(query.cells) + [""] * (len(header) - len(query.cells))
        for column in columns:
            value = answer[column]
            cells[header.index(column)] = value if isinstance(value, str) else format_number(value)
        writer.writerow(safe_cells(cells))


def _query(row: Row) -> Query:
    setting = _setting(row)
    cells = list(row.cells)
    cells[row.positions["gpu_type"]] = setting.gpu_type
    # Answers have decimal points, so a setting written as 187,5 is respelt to match them.
    plain_cells = _setting_cells(setting)
    for column in _QUERY_NUMBERS:
        written = row.cell(column)
        is_plain = row.decimal_mark == "." and written.replace(".", "", 1).isdigit()
        if row.has(column) and not written.isdigit() and not is_plain:
            cells[row.positions[column]] = plain_cells[column]
    return Query(setting, tuple(cells))


def _observation(row: Row) -> Observation:
    unit = row.text("unit", max_length=MAX_UNIT_LENGTH) if row.has("unit") else DEFAULT_UNIT
    return Observation(
        setting=_setting(row),
        throughput=row.number("throughput"),
        unit=unit.lower() if unit.lower() in (DEFAULT_UNIT, "epochs") else unit,
        source=_source(row),
        **{column: row.optional_number(column) for column in _READINGS},
    )


def _setting(row: Row) -> Setting:
    workload = Workload(
        model=row.text("model", max_length=MAX_MODEL_LENGTH),
        batch_size=row.whole_number("batch_size", default=0),
        scope=row.text("project", max_length=MAX_PROJECT_LENGTH, default=""),
        variant=row.text("variant", max_length=MAX_MODEL_LENGTH, default=""),
    )
    return Setting(
        workload=workload,
        gpu_type=row.text("gpu_type", max_length=MAX_GPU_TYPE_LENGTH).lower(),
        gpus=row.whole_number("gpus", default=1, positive=True),
        spread=row.flag("spread"),
        partner=_partner(row, workload.scope),
        power_limit_w=row.optional_number("power_limit_w", positive=True),
        cpus=row.optional_number("cpus", positive=True),
        memory_gb=row.optional_number("memory_gb", positive=True),
        storage_mb_s=row.optional_number("storage_mb_s"),
    )


def _partner(row: Row, own_scope: str) -> Workload | None:
    batch_size = row.whole_number("partner_batch_size", default=0)
    if not row.has("partner_model") and not batch_size:
        return None
    scope = row.text("partner_project", max_length=MAX_PROJECT_LENGTH, default=own_scope)
    model = row.text("partner_model", max_length=MAX_MODEL_LENGTH)
    variant = row.text("partner_variant", max_length=MAX_MODEL_LENGTH, default="")
    return Workload(model, batch_size, "" if scope == _SITE_WIDE else scope, variant)


def _source(row: Row) -> Source:
    word = row.cell("source").lower() if row.has("source") else Source.IMPORTED
    if word in _NOT_OBSERVED:
        kind = "simulated" if word == "simulated" else "estimated"
        raise row.error(
            f"its figures are {kind}, and those never mix with measurements: remove such rows"
        )
    if word not in (Source.IMPORTED, Source.MEASURED, Source.COUNTERS):
        raise row.error(
            f"source {quoted(row.cell('source'))} must be imported, measured or counters"
        )
    return Source(word)


def _setting_cells(setting: Setting) -> dict[str, str]:
    workload, partner = setting.workload, setting.partner
    partner_project = ""
    if partner and partner.scope != workload.scope:
        partner_project = partner.scope or _SITE_WIDE
    return {
        "model": workload.model,
        "variant": workload.variant,
        "batch_size": str(workload.batch_size),
        "gpu_type": setting.gpu_type,
        "gpus": str(setting.gpus),
        "spread": "true" if setting.spread else "false",
        "partner_model": partner.model if partner else "",
        "partner_variant": partner.variant if partner else "",
        "partner_batch_size": str(partner.batch_size) if partner else "",
        "power_limit_w": format_number(setting.power_limit_w),
        "cpus": format_number(setting.cpus),
        "memory_gb": format_number(setting.memory_gb),
        "storage_mb_s": format_number(setting.storage_mb_s),
        "project": workload.scope,
        "partner_project": partner_project,
    }


def _result_cells(observation: Observation, simulated: bool) -> dict[str, str]:
    source = observation.source.value if observation.source.is_observed else "estimated"
    if simulated and observation.source in (Source.MEASURED, Source.COUNTERS):
        source = "simulated"
    return {
        "throughput": format_number(observation.throughput),
        "unit": observation.unit,
        "source": source,
    } | {column: format_number(getattr(observation, column)) for column in _READINGS}
