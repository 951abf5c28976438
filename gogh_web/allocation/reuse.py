"""Keeps a snapshot's objects from round to round, for as long as what they are made of is equal.

That spares making them, and the allocator remembers its own results for each object.
"""

from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, Generic, TypeVar

Made = TypeVar("Made")


class Reused(Generic[Made]):
    """Decorates a function whose result depends on its arguments alone. Those must not be model
    instances, which are equal whenever their ids are.
    """

    def __init__(self, make: Callable[..., Made]) -> None:
        self._make = make
        self._last: dict[Hashable, tuple[tuple[Any, ...], Made]] = {}

    def each(self, wanted: Iterable[tuple[Hashable, tuple[Any, ...]]]) -> list[Made]:
        """For each key and its arguments, the key's last result if that had equal arguments."""
        last, made = self._last, []
        for key, arguments in wanted:
            known = last.get(key)
            if known is None or known[0] != arguments:
                known = last[key] = arguments, self._make(*arguments)
            made.append(known[1])
        return made

    def one(self, *arguments: Any) -> Made:
        return self.each([(None, arguments)])[0]

    def trim(self, keys: Collection[Hashable]) -> None:
        """Forgets all other keys, once they have grown by a quarter."""
        if len(self._last) > 1.25 * len(keys):
            self._last = {key: self._last[key] for key in keys if key in self._last}
