"""Slurm's `--constraint` expressions, such as `(v100|a100)&nvlink` or `[rack1|rack2]`.

As in Slurm, `&` and `|` are read from left to right, and neither binds more tightly.
"""

import re
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from scheduler.errors import InputError

Item = TypeVar("Item")

_FEATURE = r"[^\s&|,()\[\]*]+"
_MOST_DEPTH = 20


def select(text: str, having: Callable[[str], frozenset[Item]]) -> list[frozenset[Item]]:
    """The sets that the expression allows. All of a job's nodes must be in the same one.

    There are several only for the alternatives in brackets. `having` gives a feature's set.
    """
    return _Reader(text, having).read()


def features_in(text: str) -> list[str]:
    return list(dict.fromkeys(re.findall(_FEATURE, re.sub(r"\*\s*\d+", "", text))))


def largest_count(text: str) -> int:
    """The most nodes that a count, as in `bigmem*2`, asks for."""
    return max(map(int, re.findall(r"\*\s*([0-9]{1,9})", text)), default=0)


class _Reader(Generic[Item]):
    def __init__(self, text: str, having: Callable[[str], frozenset[Item]]) -> None:
        if text.count("[") > 1:
            raise InputError("A constraint has at most one pair of brackets.")
        self._words = deque(re.findall(rf"\*\s*[0-9]{{1,9}}|{_FEATURE}|\S", text))
        self._having = having

    def read(self, closing: str = "", depth: int = 0) -> list[frozenset[Item]]:
        sets = self._operand(depth)
        while (word := self._next()) != closing:
            if word not in ("&", ",", "|"):
                raise _unexpected(word, f"&, | or {closing or 'the end'}")
            others = self._operand(depth)
            if word == "|" and closing == "]":
                sets += others
            else:
                sets = [a | b if word == "|" else a & b for a in sets for b in others]
        return sets

    def _operand(self, depth: int) -> list[frozenset[Item]]:
        word = self._next()
        if depth > _MOST_DEPTH:
            raise InputError("The constraint has too many parentheses within each other.")
        if word in ("(", "["):
            sets = self.read(")" if word == "(" else "]", depth + 1)
        elif re.fullmatch(_FEATURE, word):
            sets = [self._having(word)]
        else:
            raise _unexpected(word, "a feature")
        # A count asks for the feature on some of the nodes, and gets it on all of them.
        if self._words and re.fullmatch(r"\*\s*[0-9]+", self._words[0]):
            self._next()
        return sets

    def _next(self) -> str:
        return self._words.popleft() if self._words else ""


def _unexpected(word: str, expected: str) -> InputError:
    found = f"has {word!r}" if word else "ends"
    return InputError(f"The constraint {found} where {expected} should come.")
