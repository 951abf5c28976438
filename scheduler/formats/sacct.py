"""Reads the GPU jobs out of Slurm's accounting, as `sacct` prints it with -P, -p or --json."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from scheduler.errors import InputError
from scheduler.formats import sacct_json
from scheduler.formats.limits import MAX_USER_LENGTH
from scheduler.formats.rows import Row
from scheduler.formats.table import Columns, count_known_columns, parse_table
from scheduler.formats.text_files import quoted

FIELDS = "JobID,JobName,User,Submit,Eligible,Start,End,Elapsed,Timelimit,State,AllocTRES"

_COMMAND = f"sacct -a -P -S now-30days -o {FIELDS}"
_IDS = ("JobID", "JobIDRaw")
# Each in order of preference.
_ARRIVALS = ("Eligible", "Submit", "Start")
_RESOURCES = ("AllocTRES", "ReqTRES", "AllocGRES")
_OTHERS = ("JobName", "User", "State", "End", "Elapsed", "ElapsedRaw", "Timelimit", "TimelimitRaw")
_NO_TIME = {"", "unknown", "none", "n/a", "unlimited", "partition_limit", "invalid"}
_UNFINISHED = ("RUNNING", "SUSPENDED")
_JOB_ID = re.compile(r"\d+([_+]\d+|_\[.*)?(?P<step>\.[\w+]+)?")
_DURATION = re.compile(r"(?:(?:(\d{1,5})-)?(\d{1,6}):)?(\d\d?):(\d\d)(?:\.\d+)?")
_GPUS = re.compile(r"(?:gres[/:])?gpu(?::([^=:]+))??[=:](\d{1,6})", re.IGNORECASE)
_RAW_HEADER = re.compile(r"(^|\|) *JobID(Raw)? *(\||$)", re.IGNORECASE)
_ALIGNED_HEADER = re.compile(r"^[\w ]*\bJobID[\w ]*\n-{3,} -", re.MULTILINE)
_HEAD_CHARACTERS = 20_000


@dataclass(frozen=True, slots=True)
class SlurmJob:
    """`arrival_s` counts from the first job's. Empty text is not known."""

    id: str
    name: str
    user: str
    arrival_s: float
    elapsed_s: float
    gpus: int
    gpu_type: str = ""
    time_limit_s: float | None = None
    is_unfinished: bool = False


@dataclass(frozen=True, slots=True)
class Accounting:
    """The jobs that ran on GPUs, in file order, and how many others were left out, by reason."""

    jobs: list[SlurmJob]
    skipped: Counter[str]


def is_sacct(text: str) -> bool:
    head = text[:_HEAD_CHARACTERS]
    return bool(
        sacct_json.is_json_or_yaml(head) or _id_column(head) or _ALIGNED_HEADER.search(head)
    )


def parse(path: Path, text: str) -> Accounting:
    skipped: Counter[str] = Counter()
    found: dict[tuple[str, float], SlurmJob] = {}
    for row in _rows(path, text):
        job = _job(row)
        if isinstance(job, str):
            skipped[job] += 1
        elif job:
            # Exports that overlap list a job twice, and the later knows more of it.
            key = job.id, job.arrival_s
            skipped["repeated"] += key in found
            found[key] = job
    skipped = +skipped
    if not found:
        why = ", ".join(f"{count} {reason}" for reason, count in skipped.items()) or "it has none"
        hint = ". Slurm records GPUs only if AccountingStorageTRES has gres/gpu"
        raise InputError(f"{path}: no job ran on a GPU: {why}{hint * ('with no GPU' in skipped)}")
    origin_s = min(job.arrival_s for job in found.values())
    jobs = [replace(job, arrival_s=job.arrival_s - origin_s) for job in found.values()]
    return Accounting(jobs, skipped)


def _id_column(text: str) -> str | None:
    return next((name for name in _IDS if count_known_columns(text, Columns((name,)))), None)


def _rows(path: Path, text: str) -> tuple[Row, ...]:
    if sacct_json.is_json_or_yaml(text[:_HEAD_CHARACTERS]):
        return sacct_json.rows(path, text, _COMMAND)
    id_column = _id_column(text[:_HEAD_CHARACTERS])
    if id_column is None:
        raise InputError(f"{path}: is sacct's output without -P, which cuts values: run {_COMMAND}")
    columns = Columns((id_column,), rare=(*_ARRIVALS, *_RESOURCES, *_OTHERS))
    table = parse_table(path, _quoted_cells(text), columns)
    has = set(table.header)
    for what, is_there in (
        ("Submit", has & {*_ARRIVALS}),
        ("Elapsed", has & {"Elapsed", "ElapsedRaw"} or has >= {"Start", "End"}),
        ("AllocTRES", has & {*_RESOURCES}),
    ):
        if not is_there:
            raise InputError(f"{path}: sacct's output has no column {what}: run {_COMMAND}")
    return table.rows


def _quoted_cells(text: str) -> str:
    """sacct quotes nothing, though a job's name may hold a quotation mark or the separator."""
    lines = text.split("\n")
    header = next((line for line in lines[:50] if "|" in line and _RAW_HEADER.search(line)), None)
    if header is None:
        return text
    names = [name.strip().lower() for name in header.split("|")]
    written = io.StringIO()
    writer = csv.writer(written, delimiter="|", lineterminator="\n")
    for line in lines:
        cells = line.split("|")
        if "jobname" in names and (surplus := len(cells) - len(names)) > 0:
            name = slice(names.index("jobname"), names.index("jobname") + surplus + 1)
            cells[name] = ["|".join(cells[name])]
        writer.writerow(cells)
    return written.getvalue()


def _job(row: Row) -> SlurmJob | str | None:
    """Or the reason to skip it. None is a step, which is a part of its job."""
    job_id = row.cell("JobID") or row.cell("JobIDRaw")
    parts = _JOB_ID.fullmatch(job_id)
    if not parts:
        raise row.error(f"JobID {quoted(job_id)} is not a job's id")
    if parts["step"]:
        return None
    elapsed_s = _elapsed_s(row)
    if not elapsed_s:
        return "that had not started, or ended at once"
    gpus, gpu_type = _gpus(row)
    if not gpus:
        return "with no GPU"
    arrivals_s = (_moment_s(row, column) for column in _ARRIVALS)
    arrival_s = next((moment for moment in arrivals_s if moment is not None), None)
    if arrival_s is None:
        return "with no time of submission"
    limit_s = _duration_s(row, "Timelimit")
    if row.cell("TimelimitRaw").isdecimal():
        limit_s = 60 * row.whole_number("TimelimitRaw", default=0)
    return SlurmJob(
        id=job_id,
        name=row.cell("JobName"),
        user=row.text("User", max_length=MAX_USER_LENGTH, default=""),
        arrival_s=arrival_s,
        elapsed_s=elapsed_s,
        gpus=gpus,
        gpu_type=gpu_type,
        time_limit_s=limit_s or None,
        is_unfinished=row.cell("State").upper().startswith(_UNFINISHED),
    )


def _elapsed_s(row: Row) -> float | None:
    for column in ("ElapsedRaw", "Elapsed"):
        if column in row.positions:
            if not row.cell(column):
                raise row.error(f"{column} is empty")
            return row.number(column) if column == "ElapsedRaw" else _duration_s(row, column)
    start_s, end_s = _moment_s(row, "Start"), _moment_s(row, "End")
    return None if start_s is None or end_s is None else max(0.0, end_s - start_s)


def _gpus(row: Row) -> tuple[int, str]:
    """`gres/gpu=2,gres/gpu:a100=2` are the same two. GPUs of several types have no one type."""
    column = next((name for name in _RESOURCES if row.cell(name)), "")
    counts: Counter[str] = Counter()
    for entry in row.cell(column).split(","):
        if found := _GPUS.fullmatch(entry.strip()):
            counts[(found[1] or "").lower()] += int(found[2])
        elif re.match(r"\s*gres/gpu\b", entry):
            raise row.error(f"{column} has {quoted(entry)}, which is no count of GPUs")
    total = counts.pop("", 0) or counts.total()
    return total, next(iter(counts)) if len(counts) == 1 else ""


def _duration_s(row: Row, column: str) -> float | None:
    cell = row.cell(column)
    if cell.lower() in _NO_TIME:
        return None
    found = _DURATION.fullmatch(cell)
    if not found:
        raise row.error(f"{column} {quoted(cell)} is not [DD-[HH:]]MM:SS")
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return 86400 * days + 3600 * hours + 60 * minutes + seconds


def _moment_s(row: Row, column: str) -> float | None:
    """sacct names no time zone, and only differences count."""
    cell = row.cell(column)
    if cell.lower() in _NO_TIME:
        return None
    if re.fullmatch(r"\d{9,11}", cell):
        return float(cell)
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        raise row.error(
            f"{column} {quoted(cell)} is not a time such as 2026-03-01T14:00:00: "
            "run sacct with SLURM_TIME_FORMAT=standard"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
