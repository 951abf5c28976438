"""Reads and writes which tasks an array has, in Slurm's form: 0-99:2,200%10."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from scheduler.errors import InputError

MAX_TASKS = 10_000

_NUMBER = "([0-9]{1,9})"
_RANGE = re.compile(rf"{_NUMBER}(?:-{_NUMBER}(?::{_NUMBER})?)?")


@dataclass(frozen=True)
class Tasks:
    """`indices` rise. At most `limit` run at once."""

    indices: list[int]
    limit: int | None


def parse(text: str) -> Tasks:
    ranges, has_limit, limit = text.partition("%")
    if has_limit and not re.fullmatch(_NUMBER, limit):
        raise InputError("After % comes how many tasks may run at once, as in 0-99%10.")
    indices: set[int] = set()
    for part in dict.fromkeys(ranges.split(",")):
        indices.update(_range(part.strip())[: MAX_TASKS + 1])
        if len(indices) > MAX_TASKS:
            raise InputError(f"An array has at most {MAX_TASKS:,} tasks.")
    # As in Slurm, %0 is no limit.
    return Tasks(sorted(indices), int(limit or 0) or None)


def as_ranges(indices: Iterable[int]) -> str:
    """Such as 1-3,7."""
    runs = groupby(enumerate(sorted(indices)), key=lambda pair: pair[1] - pair[0])
    ends = ([index for _, index in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in ends)


def _range(text: str) -> range:
    match = _RANGE.fullmatch(text)
    if match is None:
        raise InputError(
            f"{text[:40]!a} is not an index or a range. Write, for example, 0-99, 1,3,7 or 0-99:2."
        )
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise InputError(f"{text} ends before it begins.")
    if step == 0:
        raise InputError(f"{text} has a step of 0.")
    return range(first, last + 1, step)
