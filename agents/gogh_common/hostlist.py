"""Slurm's lists of hosts, such as `gpu[01-03,7],login`."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_MOST_HOSTS = 65536
_MOST_BRACKETS = 8
_LONGEST_FILE = 2**24
_HOST = re.compile(r"(?:[^,\s\[\]]|\[[0-9,-]+\])+")


def expand(text: str) -> list[str]:
    if _HOST.sub("", text).replace(",", "").strip():
        raise ValueError(f"{text!r} is not a list of hosts")
    return _bounded(name for pattern in _HOST.findall(text) for name in _names(pattern))


def of_option(value: str) -> list[str]:
    """srun also takes `host*2` for `host,host`, and a value with a / for a file of hosts."""
    if "/" in value:
        with Path(value).open(encoding="utf-8-sig") as file:
            text = file.read(_LONGEST_FILE + 1)
        if len(text) > _LONGEST_FILE:
            raise ValueError(f"{value} is too large to be a list of hosts")
        value = re.sub(r"#.*", "", text)
    return _bounded(copy for name in expand(value) for copy in _repeated(name))


def compress(names: Iterable[str]) -> str:
    """Sorted and with ranges, as in `gpu[01-03,07],login`."""
    numbers: dict[tuple[str, str], list[str]] = {}
    for name in set(names):
        found = re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", name)
        start, digits, end = found.groups() if found else (name, "", "\0")
        numbers.setdefault((start, end), []).append(digits)
    return ",".join(
        start + _bracketed(own) + end.strip("\0") for (start, end), own in sorted(numbers.items())
    )


def _bracketed(numbers: list[str]) -> str:
    if len(numbers) == 1:
        return numbers[0]
    runs: list[list[str]] = []
    for digits in sorted(numbers, key=lambda digits: (len(digits), digits)):
        if runs and digits == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(digits)
        else:
            runs.append([digits])
    return "[" + ",".join(f"{run[0]}-{run[-1]}" if run[1:] else run[0] for run in runs) + "]"


def _bounded(names: Iterable[str]) -> list[str]:
    first = list(itertools.islice(names, _MOST_HOSTS + 1))
    if len(first) > _MOST_HOSTS:
        raise ValueError(f"A list has at most {_MOST_HOSTS:,} hosts")
    return first


def _repeated(name: str) -> Iterable[str]:
    found = re.fullmatch(r"([^*]+)\*([0-9]{1,9})", name)
    return itertools.repeat(found[1], int(found[2])) if found else [name]


def _names(pattern: str) -> Iterator[str]:
    if pattern.count("[") > _MOST_BRACKETS:
        raise ValueError(f"A host's name has at most {_MOST_BRACKETS} ranges")
    # Plain text and the insides of brackets take turns.
    choices = [
        _bounded(_numbers(piece, pattern)) if place % 2 else [piece]
        for place, piece in enumerate(re.split(r"[\[\]]", pattern))
    ]
    return map("".join, itertools.product(*choices))


def _numbers(ranges: str, pattern: str) -> Iterator[str]:
    for entry in ranges.split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", entry)
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not found or not numbers:
            raise ValueError(f"{entry!r} in {pattern!r} is not a range of hosts")
        yield from (str(number).zfill(len(found[1])) for number in numbers)
