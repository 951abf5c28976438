"""Applies a job's own regular expression to its output, without letting it hog the supervisor."""

from __future__ import annotations

import contextlib
import re
import signal
from collections.abc import Callable, Iterator

from gogh_agent.measure.speed.formats import Reading, Source, number

_CPU_LIMIT_S = 0.1


class _TooSlowError(Exception):
    pass


def _give_up(_number: int, _frame: object) -> None:
    raise _TooSlowError(f"it took more than {_CPU_LIMIT_S:g} s")


@contextlib.contextmanager
def _limited_cpu() -> Iterator[None]:
    # The regular expression engine looks for signals while it backtracks.
    signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_LIMIT_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


class ProgressPattern:
    """A pattern that is invalid or too slow is switched off, and `warn` is told why."""

    def __init__(self, text: str, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._pattern: re.Pattern[str] | None = None
        signal.signal(signal.SIGVTALRM, _give_up)
        try:
            with _limited_cpu():
                self._pattern = re.compile(text)
        except (re.error, ValueError, OverflowError, RecursionError, _TooSlowError) as error:
            self._switch_off(str(error))
            return
        names = set(self._pattern.groupindex)
        if not self._pattern.groups or (names and not names & {"step", "rate"}):
            self._switch_off("it has no group named step or rate")

    def read_line(self, line: str, may_continue: bool) -> Reading | None:
        if self._pattern is None:
            return None
        try:
            with _limited_cpu():
                match = self._pattern.search(line)
        except (_TooSlowError, MemoryError) as error:
            self._switch_off(str(error))
            return None
        if match is None or (may_continue and match.end() == len(line)):
            return None
        groups = match.groupdict() or {"rate": match[1]}
        count = number(groups.get("step"))
        if count is not None:
            return Reading(Source.PATTERN, done=count, total=number(groups.get("total")) or None)
        rate = number(groups.get("rate"))
        return Reading(Source.PATTERN, rate=rate) if rate else None

    def _switch_off(self, reason: str) -> None:
        self._pattern = None
        self._warn(f"The progress pattern is not used: {reason}")
