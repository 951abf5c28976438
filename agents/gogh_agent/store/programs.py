"""The record of the programs that an attempt has run, which its supervisor leaves for the agent."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from gogh_agent.system.bounded_log import LineReader
from gogh_common import wire
from gogh_common.protocol import Program

_MOST_PER_REPORT = 8


@dataclass(frozen=True)
class Change:
    """From `time_s`, the program with this `index` runs, or none does.

    The `program` itself may follow in a later line, as its files can be slow to read.
    """

    time_s: float
    index: int | None
    program: Program | None = None

    def to_line(self) -> bytes:
        return wire.encode(self) + b"\n"


class Programs:
    def __init__(self, path: Path) -> None:
        self._lines = LineReader(path)
        self._changes: list[tuple[float, int | None]] = []
        self._unreceived: list[Program] = []

    def catch_up(self) -> None:
        for line in self._lines.new_lines():
            with contextlib.suppress(wire.WireError):  # It was cut short by a full disk.
                change = wire.decode(Change, line)
                if change.program is None:
                    self._changes.append((change.time_s, change.index))
                else:
                    self._unreceived.append(change.program)

    def changed_after(self, time_s: float) -> bool:
        return bool(self._changes) and self._changes[-1][0] > time_s

    def during(self, start_s: float, end_s: float) -> int | None:
        """The index of the program that ran throughout, if one did."""
        for since_s, index in reversed(self._changes):
            if since_s < end_s:
                return index if since_s <= start_s else None
        return None

    def since(self, received: int) -> list[Program]:
        self._unreceived = [one for one in self._unreceived if one.index >= received]
        return self._unreceived[:_MOST_PER_REPORT]
