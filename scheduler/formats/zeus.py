"""Zeus's power summaries: seconds per epoch and watts by workload and power limit, in CSV."""

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from scheduler.catalog import Observation, Setting, Workload
from scheduler.errors import InputError
from scheduler.formats.limits import MAX_MODEL_LENGTH
from scheduler.formats.numbers import format_number
from scheduler.formats.rows import Row
from scheduler.formats.table import Columns, parse_table, safe_cells
from scheduler.hardware import MAX_GPU_TYPE_LENGTH

UNIT = "epochs"
# Zeus keeps one file per GPU type. The gpu_type column is ours, so that one export holds them all.
COLUMNS = Columns(
    required=(
        "dataset",
        "network",
        "batch_size",
        "optimizer",
        "power_limit",
        "time_per_epoch",
        "average_power",
    ),
    optional=("gpu_type",),
)

_NAME_PARTS = ("dataset", "network", "optimizer")
# A browser names a second download "summary_power_v100 (1).csv".
_FILE_NAME = re.compile(r"summary_power_([a-z0-9][a-z0-9_-]*)( ?\(\d+\))?\.[a-z]+")


def parse_zeus(
    path: Path, text: str, gpu_type: str | None = None, decimal_mark: str = ""
) -> list[Observation]:
    """The GPU type is `gpu_type`, else the row's own, else the one in the file's name."""
    rows = parse_table(path, text, COLUMNS, decimal_mark).rows
    return [_observation(row, gpu_type or _gpu_type(row)) for row in rows]


def write_zeus(observations: Sequence[Observation], stream: TextIO) -> int:
    """Write the rows that the format can hold, and return how many."""
    held = [observation for observation in observations if _can_hold(observation)]
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(COLUMNS.required + COLUMNS.optional)
    for observation in held:
        setting = observation.setting
        dataset, network, optimizer = setting.workload.model.split("/")
        numbers = (setting.power_limit_w, 1 / observation.throughput, observation.power_w)
        cells = [dataset, network, str(setting.workload.batch_size), optimizer]
        writer.writerow(safe_cells([*cells, *map(format_number, numbers), setting.gpu_type]))
    return len(held)


def _gpu_type(row: Row) -> str:
    if row.has("gpu_type"):
        return row.text("gpu_type", max_length=MAX_GPU_TYPE_LENGTH).lower()
    match = _FILE_NAME.fullmatch(row.path.name.lower())
    if not match or len(match[1]) > MAX_GPU_TYPE_LENGTH:
        raise InputError(
            f"{row.path}: cannot tell which GPU this Zeus file was measured on: "
            "name it summary_power_TYPE.csv, or add a gpu_type column"
        )
    return match[1]


def _observation(row: Row, gpu_type: str) -> Observation:
    model = "/".join(row.text(part, max_length=MAX_MODEL_LENGTH) for part in _NAME_PARTS)
    if len(model) > MAX_MODEL_LENGTH:
        raise row.error(f"dataset/network/optimizer is longer than {MAX_MODEL_LENGTH} characters")
    throughput = 1 / row.number("time_per_epoch", positive=True)
    if math.isinf(throughput):
        raise row.error("time_per_epoch is too small")
    setting = Setting(
        Workload(model, row.whole_number("batch_size", default=0)),
        gpu_type,
        power_limit_w=row.optional_number("power_limit", positive=True),
    )
    return Observation(setting, throughput, UNIT, power_w=row.optional_number("average_power"))


def _can_hold(observation: Observation) -> bool:
    setting = observation.setting
    plain = Setting(setting.workload, setting.gpu_type, power_limit_w=setting.power_limit_w)
    name_parts = setting.workload.model.split("/")
    has_zeus_name = len(name_parts) == len(_NAME_PARTS) and all(name_parts)
    has_zeus_name = has_zeus_name and not setting.workload.variant
    has_epoch_time = observation.unit == UNIT and observation.throughput > 0
    return setting == plain and has_zeus_name and has_epoch_time
