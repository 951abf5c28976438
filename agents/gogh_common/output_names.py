"""Slurm's patterns in the names of a job's output files, such as `%x-%j.out`."""

from __future__ import annotations

import re
from collections.abc import Mapping

WIDEST_PADDING = 10
# What Slurm gives a job that is not in an array, and scripts have come to expect.
NO_ARRAY_INDEX = 4_294_967_294

PATTERN = re.compile(r"%([0-9]{0,4})(.)")


def expand(
    pattern: str,
    job_id: int,
    array_id: int | None,
    array_index: int | None,
    others: Mapping[str, int | str],
) -> str:
    """`others` are by letter. A backslash turns patterns off, and an unknown one stays as it is."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    values: dict[str, int | str] = {
        "%": "%",
        "A": array_id or job_id,
        "a": NO_ARRAY_INDEX if array_index is None else array_index,
        "j": job_id,
        "J": job_id,
        "s": "batch",
        "t": 0,
        **others,
    }

    def replacement(match: re.Match[str]) -> str:
        value = values.get(match[2], match[0])
        if isinstance(value, str):
            return value
        return str(value).zfill(min(WIDEST_PADDING, int(match[1] or 0)))

    return PATTERN.sub(replacement, pattern)
