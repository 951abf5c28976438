"""How people name a job: `12`, or `12_3` for a task of an array."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class Reference(NamedTuple):
    """A job's id, or an array's id with the index of one of its tasks."""

    id: int
    task: int | None = None

    @classmethod
    def parse(cls, text: str) -> Reference:
        match = re.fullmatch(r"([0-9]{1,18})(?:_([0-9]{1,9}))?", text)
        if not match:
            raise ValueError(f"{text!r} is not a job's number, such as 12, or 12_3 for a task.")
        return cls(int(match[1]), int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return str(self.id) if self.task is None else f"{self.id}_{self.task}"


def label(job: Mapping[str, Any]) -> str:
    if job["array_id"] is None:
        return str(job["id"])
    return str(Reference(job["array_id"], job["array_index"]))
