"""Reads job traces: Trace CSV, and Gavel's, with seven or ten fields a row and no header."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from scheduler.catalog import Workload
from scheduler.errors import InputError
from scheduler.formats import sacct
from scheduler.formats.gavel import parse_workload
from scheduler.formats.limits import MAX_MODEL_LENGTH, MAX_USER_LENGTH
from scheduler.formats.rows import Record, Row, make_rows
from scheduler.formats.table import (
    DELIMITERS,
    Columns,
    count_known_columns,
    parse_table,
    read_records,
)
from scheduler.formats.text_files import quoted, read_text, within_memory

COLUMNS = Columns(
    required=("arrival_s", "model", "batch_size", "gpus", "work"),
    optional=("min_throughput", "deadline_s", "user"),
    rare=("time_limit_s", "priority", "command", "reports", "checkpointable"),
)
MAX_PRIORITY = 100
MAX_COMMAND_LENGTH = 10_000

# A header that someone has put above a Gavel trace may have "gpus" and "model" too.
_COLUMNS_THAT_TELL = 3
_NOR_CSV = (
    f"nor is it Trace CSV, whose header needs {', '.join(COLUMNS.required)}, "
    "or the output of sacct -P, whose header needs JobID"
)
# Where the fields that we need stand, by the number of fields in a row.
_LAYOUTS = {
    7: {"workload": 0, "command": 1, "total steps": 4, "arrival": 5, "GPUs": 6},
    10: {"workload": 0, "command": 1, "total steps": 5, "GPUs": 6, "arrival": 9},
}


@dataclass(frozen=True, slots=True)
class TraceJob:
    """`work` is in the workload's own unit, the one that its throughput counts.

    `deadline_s` is on the same clock as `arrival_s`. An empty `user` is not known.

    A job with a `command` shows the scheduler that, and neither its workload nor its work. One
    that `reports` prints its progress.
    """

    arrival_s: float
    workload: Workload
    gpus: int
    work: float
    min_throughput: float | None = None
    deadline_s: float | None = None
    user: str = ""
    time_limit_s: float | None = None
    priority: int = 0
    command: tuple[str, ...] = ()
    reports: bool = True
    checkpointable: bool = True


def read_trace(path: Path) -> list[TraceJob]:
    """The trace's jobs, in file order."""
    return _parse_trace(path, read_text(path), decimal_mark="")


def parse_jobs(path: Path, text: str, decimal_mark: str = "") -> list[TraceJob] | sacct.Accounting:
    """Read Trace CSV, a Gavel trace or the output of sacct, whichever the text is."""
    with within_memory(path):
        if _is_trace_csv(text) or not sacct.is_sacct(text):
            return _parse_trace(path, text, decimal_mark)
        return sacct.parse(path, text)


def _is_trace_csv(text: str) -> bool:
    return count_known_columns(text, COLUMNS) >= _COLUMNS_THAT_TELL


def _parse_trace(path: Path, text: str, decimal_mark: str) -> list[TraceJob]:
    if not _is_trace_csv(text):
        return _parse_gavel_trace(path, text, decimal_mark)
    jobs = [_csv_job(row) for row in parse_table(path, text, COLUMNS, decimal_mark).rows]
    if not jobs:
        raise InputError(f"{path}: has a header and no jobs")
    return jobs


def _csv_job(row: Row) -> TraceJob:
    model = row.text("model", max_length=MAX_MODEL_LENGTH)
    return TraceJob(
        arrival_s=row.number("arrival_s"),
        workload=Workload(model, row.whole_number("batch_size", default=0)),
        gpus=row.whole_number("gpus", default=1, positive=True),
        work=row.number("work", positive=True),
        min_throughput=row.optional_number("min_throughput") or None,
        deadline_s=row.optional_number("deadline_s"),
        user=row.text("user", max_length=MAX_USER_LENGTH) if row.has("user") else "",
        time_limit_s=row.optional_number("time_limit_s") or None,
        priority=_priority(row),
        command=_command(row),
        reports=row.flag("reports") or not row.has("reports"),
        checkpointable=row.flag("checkpointable") or not row.has("checkpointable"),
    )


def _command(row: Row) -> tuple[str, ...]:
    if not row.has("command"):
        return ()
    text = row.text("command", max_length=MAX_COMMAND_LENGTH)
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise row.error(f"command {quoted(text)} is not a shell's command line: {error}") from None


def _priority(row: Row) -> int:
    if not row.has("priority"):
        return 0
    # Every other number in a table is at least 0.
    cell = row.cell("priority").removeprefix("'").replace("−", "-")
    whole = re.fullmatch(r"([+-]?\d{1,3})([.,]0{1,2})?", cell)
    if not whole or abs(int(whole[1])) > MAX_PRIORITY:
        raise row.error(
            f"priority {quoted(row.cell('priority'))} must be a whole number "
            f"from -{MAX_PRIORITY} to {MAX_PRIORITY}: correct it, or remove the column"
        )
    return int(whole[1])


def _parse_gavel_trace(path: Path, text: str, decimal_mark: str) -> list[TraceJob]:
    delimiter = "\t" if "\t" in text else max(DELIMITERS, key=text.count)
    records = [_without_padding(record) for record in read_records(path, text, delimiter)]
    while records and _is_title(records[0]):
        del records[0]
    if not records:
        raise InputError(
            f"{path}: is not a Gavel trace, whose rows have 7 or 10 fields, {_NOR_CSV}"
        )
    width = len(records[0][1])
    for line, cells in records:
        if len(cells) != width or width not in _LAYOUTS:
            raise InputError(
                f"{path}, row {line}: has {len(cells)} fields, "
                f"and a Gavel trace has 7 in every row or 10 in every row; {_NOR_CSV}"
            )
    rows = make_rows(path, text, records, _LAYOUTS[width], delimiter, decimal_mark)
    return [_gavel_job(row) for row in rows]


def _without_padding(record: Record) -> Record:
    line, cells = record
    filled = [index for index, cell in enumerate(cells) if cell]
    return line, cells[filled[0] : filled[-1] + 1]


def _is_title(record: Record) -> bool:
    _, cells = record
    return len(cells) <= 2 or not any(cell[:1].isdigit() for cell in cells)


def _gavel_job(row: Row) -> TraceJob:
    if not row.cell("command"):
        raise row.error("has no command, so it is not a job: remove rows of totals")
    if not row.has("GPUs"):
        raise row.error("has no number of GPUs")
    return TraceJob(
        arrival_s=row.number("arrival"),
        workload=parse_workload(row.cell("workload"), f"{row.path}, row {row.line}"),
        gpus=row.whole_number("GPUs", default=1, positive=True),
        work=row.number("total steps", positive=True),
    )
