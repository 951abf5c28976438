"""Slurm's --gpu-bind: which of its step's GPUs on a node each task sees."""

from __future__ import annotations

import re
from typing import NamedTuple

_FORMS = "closest, none, single:N, per_task:N, map_gpu:LIST or mask_gpu:LIST"
_ENTRY = r"(?:0x)?[0-9a-f]{1,16}(?:\*[1-9][0-9]{0,2})?"


class Binding(NamedTuple):
    """`numbers` has the one count of `single` and `per_task`, or an entry for each task."""

    kind: str
    numbers: tuple[int, ...] = ()

    def seen_by(self, task: int, tasks: int, gpus: int) -> list[int]:
        """For the node's `task` of `tasks`, the positions among the node's `gpus`."""
        if self.kind == "none" or not gpus:
            return list(range(gpus))
        if self.kind == "closest":
            # Tasks are not pinned to cores, so they divide the GPUs as if each sat beside its own.
            first = task * gpus // tasks
            return list(range(first, max(first + 1, (task + 1) * gpus // tasks)))
        number = self.numbers[task % len(self.numbers)]
        if self.kind == "single":
            return [task // number % gpus]
        if self.kind == "per_task":
            return sorted({(task * number + one) % gpus for one in range(min(number, gpus))})
        if number >= (gpus if self.kind == "map" else 1 << gpus):
            raise ValueError(f"--gpu-bind names a GPU beyond the step's {gpus} on a node.")
        return [number] if self.kind == "map" else [one for one in range(gpus) if number >> one & 1]


def read(text: str) -> Binding:
    text = re.sub(r"^verbose(,|$)", "", text.lower()) or "none"
    if text in ("none", "closest"):
        return Binding(text)
    if found := re.fullmatch(r"(single|per_task):([1-9][0-9]{0,8})", text):
        return Binding(found[1], (int(found[2]),))
    found = re.fullmatch(rf"(map|mask)(?:_gpu)?:({_ENTRY}(?:,{_ENTRY})*)", text)
    if not found:
        raise ValueError(f"must be {_FORMS}.")
    numbers: list[int] = []
    for entry in found[2].split(","):
        number, _, repeats = entry.partition("*")
        base = 10 if found[1] == "map" and number.isdigit() else 16
        numbers += [int(number, base)] * int(repeats or 1)
    return Binding(found[1], tuple(numbers))
