"""The progress events that a supervisor writes for the agent, one JSON array to a line."""

from __future__ import annotations

import json
from typing import NamedTuple


class ProgressEvent(NamedTuple):
    """`steps` of training were done from `start_s` to `end_s`. It is 0 if that gives no speed.

    `series` changes when another counter becomes the job's. `paused` says that training has stopped
    for now, as at an epoch's end or in an evaluation. `source` is a `SpeedSource`. An event with
    `withdraws` says only that its series was not training after all.
    """

    series: int
    start_s: float
    end_s: float
    steps: float
    unit: str
    work_done: float | None
    work_total: float | None
    paused: bool
    source: str = "output"
    withdraws: bool = False

    @property
    def duration_s(self) -> float:
        return self.end_s - self.start_s

    @property
    def step_s(self) -> float:
        return self.duration_s / self.steps

    def to_line(self) -> bytes:
        return json.dumps(self).encode() + b"\n"


def from_line(line: bytes) -> ProgressEvent | None:
    """None for a line that was cut short by a full disk or by dropping old records."""
    try:
        return ProgressEvent(*json.loads(line.decode()))
    except (ValueError, TypeError):
        return None
