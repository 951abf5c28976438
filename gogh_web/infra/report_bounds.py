"""Checks that a well-formed report is also a sane one, before any of it is stored."""

from typing import Any

from gogh_common.protocol import Report
from gogh_common.wire import WireError

_LONGEST_TEXT = {
    "state_id": 64,
    "agent_version": 64,
    "hostname": 255,
    "address": 255,
    "uuid": 100,
    "name": 200,
    "gpu_type": 64,
    "key": 64,
    "partner": 64,
    "fault_id": 64,
}
_LARGEST_NUMBER = {
    "cpus": 1e6,
    "storage_mb_s": 1e9,
    "index": 1e9,
    "socket": 1e9,
    "port": 65_535,
    "series": 1e9,
    "withdrawn_series": 1e9,
    "foreign_processes": 1e9,
    "exit_code": 1e9,
    "ago_s": 1e9,
    "started_ago_s": 1e9,
}
_MAY_BE_NEGATIVE = {
    "temperature_c",
    "exit_code",
    "ago_s",
    "started_ago_s",
    "series",
    "withdrawn_series",
}
# These carry a job's own figures and words, and one job must not silence its whole node.
_CHECKED_WHEN_STORED = {
    "problem",
    "power_limit_problem",
    "devices_problem",
    "foreign_names",
    "fault",
    "detail",
    "start_note",
    "log_base64",
    "programs",
    "work_done",
    "work_total",
    "work_from",
    "moved_gb",
    "throughput",
    "duration_s",
    "unit",
    "held_memory_gb",
    "peak_memory_gb",
    "dataset_gb",
    "read_mb_s",
    "disk_mb_s",
}
_LARGEST_AMOUNT = 1e9


def check_bounds(report: Report) -> None:
    check_fields(report)
    if len({gpu.uuid for gpu in report.gpus}) < len(report.gpus):
        raise WireError("Report.gpus: a UUID is listed twice")
    if len({attempt.key for attempt in report.attempts}) < len(report.attempts):
        raise WireError("Report.attempts: a key is listed twice")
    if any(len({each.name for each in gpu.accounts}) < len(gpu.accounts) for gpu in report.gpus):
        raise WireError("Report.gpus.accounts: a name is listed twice")


def check_fields(message: object) -> None:
    _check(message, type(message).__name__)


def storable(text: str, longest: int) -> str:
    """Free text, cut to length and without what a database refuses."""
    return text[:longest].replace("\0", "").encode(errors="replace").decode()


def plausible(amount: float | None) -> float | None:
    """GB or MB/s, to the kilobyte or finer. What no machine has is a misread counter."""
    return round(amount, 6) if amount is not None and 0 <= amount <= _LARGEST_AMOUNT else None


def _check(record: Any, path: str) -> None:
    for name, value in vars(record).items():
        if value and name not in _CHECKED_WHEN_STORED:
            _check_value(value, name, path)


def _check_value(value: Any, name: str, path: str) -> None:
    if isinstance(value, (int, float)):
        largest = _LARGEST_NUMBER.get(name, 1e18)
        if not (-largest if name in _MAY_BE_NEGATIVE else 0) <= value <= largest:
            raise WireError(f"{path}.{name}: out of range")
    elif isinstance(value, str):
        if value != storable(value, _LONGEST_TEXT.get(name, 200)):
            raise WireError(f"{path}.{name}: too long, or not text")
    elif isinstance(value, (list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            _check_value(item, name, path)
    else:
        _check(value, f"{path}.{name}")
