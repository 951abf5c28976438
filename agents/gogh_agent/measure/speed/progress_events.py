"""The record of progress that a supervisor leaves for the agent: one JSON array to a line."""

from __future__ import annotations

import json
from typing import NamedTuple


class ProgressEvent(NamedTuple):
    """`steps` of training were done from `start_s` to `end_s`; 0 where that says nothing of speed.

    `series` changes when another counter is taken as the job's. `paused` is true when training
    is known to have stopped for now: an epoch is over, or an evaluation is under way. `source` is a
    `SpeedSource`. One that `withdraws` says only that no event of its series was training.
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
