"""Writes what a step's tasks print, so that their lines do not run into each other."""

from __future__ import annotations

import os
import re
import select
import time
from collections.abc import Mapping
from pathlib import Path

from gogh_common.sbatch import values
from gogh_common.sbatch.options import Option

_LONGEST_LINE_BYTES = 65536
_UNFINISHED_LINE_S = 5.0
_PATTERN = re.compile(r"%(\d{0,2})(.)")
_NO_ARRAY_INDEX = "4294967294"  # Slurm's, for a job that is not in an array
_MEANINGS = {
    "j": "SLURM_JOB_ID",
    "A": "SLURM_ARRAY_JOB_ID",
    "a": "SLURM_ARRAY_TASK_ID",
    "x": "SLURM_JOB_NAME",
    "u": "SLURM_JOB_USER",
    "N": "SLURMD_NODENAME",
    "n": "SLURM_NODEID",
    "t": "SLURM_PROCID",
    "s": "SLURM_STEP_ID",
}


class Stream:
    """One task's output or error. A line is held back until it ends, or has waited too long."""

    def __init__(self, descriptor: int, label: bytes) -> None:
        self._descriptor = descriptor
        self._label = label
        self._held = b""
        self._held_since_s = 0.0
        self._is_at_start = True

    def write(self, data: bytes) -> None:
        if not self._held:
            self._held_since_s = time.monotonic()
        self._held += data
        unfinished = self._held.rpartition(b"\n")[2]
        # A progress bar's line never ends, and the job's speed is read from it.
        can_wait = b"\r" not in unfinished and len(unfinished) <= _LONGEST_LINE_BYTES
        self._release(len(self._held) - len(unfinished) * can_wait)

    def update(self) -> None:
        if self._held and time.monotonic() > self._held_since_s + _UNFINISHED_LINE_S:
            self._release(len(self._held))

    def finish(self) -> None:
        if self._label and (self._held or not self._is_at_start):
            self._held += b"\n"
        self._release(len(self._held))

    def _release(self, size: int) -> None:
        if not size:
            return
        data, self._held = self._held[:size], self._held[size:]
        self._held_since_s = time.monotonic()
        if self._label:
            start = self._label if self._is_at_start else b""
            data = start + data[:-1].replace(b"\n", b"\n" + self._label) + data[-1:]
        self._is_at_start = data.endswith(b"\n")
        while data:
            select.select([], [self._descriptor], [])
            data = data[os.write(self._descriptor, data) :]


class Streams:
    """The streams of all tasks, by task and by 1 for output or 2 for error."""

    def __init__(
        self, options: Mapping[str, Option], tasks: Mapping[int, Mapping[str, str]]
    ) -> None:
        mode = options.get("open-mode")
        self._appends = mode.read(values.appends) if mode else os.getenv("SLURM_OPEN_MODE") == "a"
        self._files: dict[str, int] = {}
        self.of: dict[tuple[int, int], Stream] = {}
        width = len(str(len(tasks) - 1))
        for task, variables in tasks.items():
            label = f"{task:>{width}}: ".encode() if "label" in options else b""
            output = options.get("output")
            for stream, option in ((1, output), (2, options.get("error", output))):
                descriptor = self._open(option.value or "", variables) if option else None
                self.of[task, stream] = Stream(descriptor or stream, label)

    def _open(self, pattern: str, variables: Mapping[str, str]) -> int | None:
        """None is srun's own stream, which a task's number in place of a name gives to it alone."""
        if pattern.lower() in ("all", variables["SLURM_PROCID"]):
            return None
        is_dropped = pattern.lower() == "none" or pattern.isdigit()
        path = os.devnull if is_dropped else _expanded(pattern, variables)
        if path not in self._files:
            keeps = self._appends or _is_shared_by_array(pattern, variables)
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if keeps else os.O_TRUNC)
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            self._files[path] = os.open(path, flags, 0o666)
        return self._files[path]


def _is_shared_by_array(pattern: str, variables: Mapping[str, str]) -> bool:
    letters = {letter for _, letter in _PATTERN.findall(pattern)}
    return "SLURM_ARRAY_TASK_ID" in variables and not letters & {"a", "j", "J"}


def _expanded(pattern: str, variables: Mapping[str, str]) -> str:
    """A backslash turns patterns off, and an unknown one stays as it is."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, step = variables.get("SLURM_JOB_ID", ""), variables["SLURM_STEP_ID"]
    known = {letter: variables[name] for letter, name in _MEANINGS.items() if name in variables}
    known = {"A": job, "a": _NO_ARRAY_INDEX, "J": f"{job}.{step}", "%": "%", **known}

    def replacement(found: re.Match[str]) -> str:
        value = known.get(found[2], found[0])
        return value.zfill(int(found[1] or 0)) if found[2] in "Aajnst" else value

    return _PATTERN.sub(replacement, pattern)
