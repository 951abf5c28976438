"""What `gogh-agent doctor` finds."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Verdict(str, Enum):
    OK = "ok"
    WARNING = "warning"  # jobs run, but something is missing
    FAILED = "failed"  # it keeps jobs from running


class Finding(NamedTuple):
    """Unless the verdict is OK, `text` ends with the remedy."""

    check: str
    verdict: Verdict
    text: str


def judged(check: str, problem: str, verdict: Verdict, otherwise: str) -> Finding:
    return Finding(check, verdict, problem) if problem else Finding(check, Verdict.OK, otherwise)
