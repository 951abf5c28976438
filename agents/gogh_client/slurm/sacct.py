"""`sacct`: the jobs of a period, whether or not they have ended."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.slurm import finding, formats, jobs
from gogh_client.slurm.command_line import CommandLine
from gogh_client.slurm.connecting import connect
from gogh_client.slurm.finding import JobId
from gogh_client.slurm.job_fields import FIELDS, Field, Style
from gogh_client.slurm.jobs import Job
from gogh_common.sbatch import times

_HONOURED = """
    A/accounts= L/allclusters X/allocations a/allusers array b/brief delimiter= E/endtime= o/format=
    expand-patterns fields= h/help e/helpformat j/jobs= local l/long name= noconvert n/noheader
    N/nodelist= p/parsable P/parsable2 r/partition= S/starttime= s/state= u/user= uid= units=
"""
_LACKING = """
    x/associations= B/batch-script c/completion C/constraints= D/duplicates env-vars federation
    f/file= F/flags= g/gid= group= json? I/ncpus= i/nnodes= q/qos= R/reason= k/timelimit-min=
    K/timelimit-max= T/truncate use-local-uid W/wckeys= whole-hetjob? yaml?
"""
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_BRIEF = "JobID,State,ExitCode"
_LONG = (
    "JobID,JobIDRaw,JobName,Partition,MaxRSS,NTasks,AllocCPUS,Elapsed,State,ExitCode,ReqMem,"
    "ConsumedEnergy,ReqTRES,AllocTRES"
)
# They are left empty with a warning, so that the other columns of a usual report still come.
_UNMEASURED = Field(
    lambda _: None,
    sacct="TotalCPU:10 UserCPU:10 SystemCPU:10 AveCPU:10 MinCPU:10 AveRSS:10 MaxVMSize:10 "
    "AveVMSize:10 MaxPages:8 AvePages:10 MaxDiskRead:12 AveDiskRead:14 MaxDiskWrite:12 "
    "AveDiskWrite:14",
)
_STYLE = Style("", "Unknown", formats.long_span)
_UNITS = "KMGTP"


class _Column(NamedTuple):
    name: str
    width: int
    field: Field
    is_for_steps: bool


_COLUMNS = {
    name.lower(): _Column(name, int(width), field, not mark)
    for field in (*FIELDS, _UNMEASURED)
    for name, mark, width in re.findall(r"(\w+)(\*?):(\S+)", field.sacct)
}


def main(words: list[str]) -> None:
    line = CommandLine(words, _HONOURED, _LACKING, {"SACCT_FORMAT": "format"})
    if "helpformat" in line:
        terminal.print_lines(column.name for _, column in sorted(_COLUMNS.items()))
        return
    line.refuse_words()
    columns = _columns(line)
    ids = [JobId.parse(text, may_name_a_step=True) for text in line.listed("jobs")]
    found = _matching(line, ids) if ids or "jobs" not in line else []
    if "array" not in line and not any(each.tasks for each in ids):
        found = jobs.fold(found)
    found.sort(key=lambda job: (job.array_id or job.id, bool(job.folded), job.id))
    rows = list(_with_steps(found, ids, "allocations" not in line))
    if unmeasured := [column.name for column in columns if column.field is _UNMEASURED]:
        terminal.note(f"Warning: GOGH does not measure {', '.join(unmeasured)}.")
    if rows and rows[0].is_simulated and any("Energy" in column.name for column in columns):
        terminal.note("The GPUs are simulated, and so is their energy.")
    _print(line, columns, rows)


def _columns(line: CommandLine) -> list[_Column]:
    preset = _LONG if "long" in line.typed else _BRIEF if "brief" in line.typed else ""
    asked = line.listed("format", "fields") if not preset or "format" in line.typed else []
    columns = []
    for entry in " ".join([preset, *asked]).replace(",", " ").split() or _DEFAULT.split(","):
        name, _, width = entry.lower().partition("%")
        longer = sorted(key for key in _COLUMNS if key.startswith(name) or name == "all")
        if not (name and longer and re.fullmatch(r"(-?[0-9]{1,4})?", width)):
            raise UsageError(
                f'Invalid field requested: "{entry}". `sacct -e` lists those that GOGH has.'
            )
        for column in map(_COLUMNS.__getitem__, longer if name == "all" else longer[:1]):
            columns.append(column._replace(width=int(width or 0) or column.width))
    return columns


def _matching(line: CommandLine, ids: list[JobId]) -> list[Job]:
    states = jobs.states_named(line.listed("state"))
    since_s, until_s = _period(line, bool(ids), bool(states))
    users = {} if "allusers" in line else line.users("user", "uid")
    is_for_all = ids or "allusers" in line or users["user"]
    found = finding.find(
        connect(),
        ids,
        **(users if is_for_all else {"mine": "true"}),
        project=line.listed("accounts"),
        name=line.listed("name"),
        since=finding.timestamp(since_s) if since_s else None,
        until=finding.timestamp(until_s + 1) if "endtime" in line else None,
    )
    found = finding.placed(found, line)
    if not states:
        return found
    return [job for job in found if _was_in(job, states, since_s, until_s + 1)]


def _period(line: CommandLine, has_ids: bool, has_states: bool) -> tuple[float, float]:
    """The defaults are Slurm's: since midnight, but all time for ids and one moment for states."""
    read = functools.partial(times.moment, past=True)
    start, end = line.last("starttime"), line.last("endtime")
    usual_s = 0 if has_ids else time.time() if has_states else read("00:00").timestamp()
    since_s = start.read(read).timestamp() if start else usual_s
    until_s = end.read(read).timestamp() if end else since_s if start and has_states else 2.0**40
    if end and until_s + 1 < since_s:
        start_and_end = map(formats.moment, (since_s, until_s))
        raise UsageError("Start time ({}) is after end time ({}).".format(*start_and_end))
    return since_s, until_s


def _was_in(job: Job, states: set[str], since_s: float, until_s: float) -> bool:
    end_s = job.ended_at or until_s
    spans = {
        job.outcome: (end_s, end_s),
        "PENDING": (job.submitted_at, job.started_at or end_s),
        "RUNNING": (job.started_at or until_s + 1, end_s),
    }
    return any(
        spans[state][0] <= until_s and spans[state][1] >= since_s for state in states & {*spans}
    )


def _with_steps(found: list[Job], ids: list[JobId], has_steps: bool) -> Iterator[Job]:
    """Of a job's steps, GOGH knows only the script's own."""
    names_steps = any(each.step for each in ids)
    for job in found:
        steps = {each.step for each in ids if each.covers(job)} if names_steps else {None}
        if None in steps or not has_steps:
            yield job
        if has_steps and job.run and steps & {None, "batch"}:
            yield Job({**vars(job), "is_step": True}, job.now_s)


def _print(line: CommandLine, columns: list[_Column], rows: list[Job]) -> None:
    is_parsable = "parsable" in line or "parsable2" in line
    between = line.text("delimiter", "|") if is_parsable else " "
    end = "\n" if "parsable2" in line else f"{between}\n"
    written = []
    for name, width, field, is_for_steps in columns:
        cells = list(map(terminal.plain, _STYLE.cells(field, rows)))
        if "units" in line and name in ("MaxRSS", "ReqMem"):
            cells = [_in_unit(cell, line.text("units").upper()) for cell in cells]
        if not is_for_steps:
            cells = ["" if row.is_step else cell for row, cell in zip(rows, cells)]
        heading = [name] if is_parsable else [name[: abs(width)], "-" * abs(width)]
        cells = cells if "noheader" in line else heading + cells
        written.append(cells if is_parsable else [_fitted(cell, width) for cell in cells])
    terminal.write("".join(between.join(row) + end for row in zip(*written)))


def _fitted(cell: str, width: int) -> str:
    if len(cell) > abs(width):
        return cell[: abs(width) - 1] + "+"
    return cell.rjust(width) if width > 0 else cell.ljust(-width)


def _in_unit(size: str, unit: str) -> str:
    if len(unit) != 1 or unit not in _UNITS:
        raise UsageError(f"--units must be one of {', '.join(_UNITS)}.")
    if size in ("", "0"):
        return size
    amount = int(size[:-1]) * 1024 ** (_UNITS.index(size[-1]) - _UNITS.index(unit))
    return f"{amount:.2f}".removesuffix(".00") + unit
