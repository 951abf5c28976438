"""Turns the output of `sacct --json` into the rows that `sacct -P` would have printed."""

import json
import re
from pathlib import Path
from typing import Any

from scheduler.errors import InputError
from scheduler.formats.rows import Row

# Slurm writes these for a number that is not set, and for no limit.
_NO_NUMBER = (0xFFFFFFFE, 0xFFFFFFFF)


def is_json_or_yaml(head: str) -> bool:
    return bool(re.match(r'\s*(\{\s*["}]|\[\s*\{|%YAML |(---\n)?(meta|jobs):\s)', head))


def rows(path: Path, text: str, command: str) -> tuple[Row, ...]:
    """A row's number is the job's place in the list. `command` gives a file that can be read."""
    if not text.lstrip().startswith(("{", "[")):
        raise InputError(f"{path}: is YAML, as from sacct --yaml: run sacct --json, or {command}")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON: {error}") from None
    jobs = document.get("jobs") if isinstance(document, dict) else document
    if not isinstance(jobs, list) or not all(isinstance(_at(job, "time"), dict) for job in jobs):
        raise InputError(f"{path}: is JSON, but not from sacct --json: run that, or {command}")
    return tuple(_row(path, number, job) for number, job in enumerate(jobs, start=1))


def _row(path: Path, number: int, job: Any) -> Row:
    array_id, task_id = _cell(job, "array", "job_id"), _cell(job, "array", "task_id")
    is_task = array_id not in ("", "0") and task_id
    cells = {
        "JobID": f"{array_id}_{task_id}" if is_task else _cell(job, "job_id"),
        "JobName": _cell(job, "name"),
        "User": _cell(job, "user"),
        "State": _cell(job, "state", "current"),
        "Eligible": _moment(job, "eligible"),
        "Submit": _moment(job, "submission"),
        "Start": _moment(job, "start"),
        "ElapsedRaw": _cell(job, "time", "elapsed"),
        "TimelimitRaw": _cell(job, "time", "limit"),
        "AllocTRES": _resources(_at(job, "tres", "allocated")),
    }
    positions = {column: position for position, column in enumerate(cells)}
    return Row(path, number, list(cells.values()), positions, ".")


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _cell(job: Any, *keys: str) -> str:
    """Since Slurm 23.02, a number may be an object, and a state a list."""
    value = _at(job, *keys)
    if isinstance(value, dict):
        value = value.get("number") if value.get("set") and not value.get("infinite") else None
    elif isinstance(value, list):
        value = ",".join(map(str, value))
    return "" if value is None or value in _NO_NUMBER else str(value)


def _moment(job: Any, key: str) -> str:
    cell = _cell(job, "time", key)
    return "" if cell == "0" else cell


def _resources(entries: Any) -> str:
    return ",".join(
        f"{_cell(entry, 'type')}/{_cell(entry, 'name')}={_cell(entry, 'count')}"
        for entry in (entries if isinstance(entries, list) else ())
    )
