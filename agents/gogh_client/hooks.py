"""Lets training code tell GOGH its progress. Outside a GOGH job, nothing happens."""

from __future__ import annotations

import atexit
import os
import time

# Importing `typing` would cost more than the rest of this package's import.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import TypeVar

    Item = TypeVar("Item")

_pipe = os.environ.get("GOGH_PROGRESS_PIPE")
_SEND_INTERVAL_S = 0.1


class _Counter:
    """Sends the running total, so a message that is lost to a full pipe does no harm."""

    def __init__(self) -> None:
        self._steps = 0.0
        self._stepped_s = 0.0
        self._sent_s = 0.0
        self.total: float | None = None
        atexit.register(self.flush)

    def add(self, count: float) -> None:
        self._steps += float(count)
        self._stepped_s = time.monotonic()
        if self._stepped_s - self._sent_s >= _SEND_INTERVAL_S:
            self.flush()

    def flush(self) -> None:
        if self._stepped_s > self._sent_s:
            self._send(self._stepped_s, after_break=False)

    def resume(self) -> None:
        """The time since the last step was not spent on training."""
        self.flush()
        if self._steps:
            self._send(time.monotonic(), after_break=True)

    def _send(self, time_s: float, after_break: bool) -> None:
        self._sent_s = time_s
        send(
            f'{{"pid": {os.getpid()}, "time_s": {time_s}, "steps": {self._steps}, '
            f'"total": {float(self.total or 0)}, "after_break": {int(after_break)}}}\n'
        )


def send(line: str) -> None:
    """To the job's supervisor, if there is one that listens."""
    if not _pipe:
        return
    try:
        # Opened for reading too, so that a write can never raise SIGPIPE.
        descriptor = os.open(_pipe, os.O_RDWR | os.O_NONBLOCK)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)
    except OSError:
        pass


_counter = _Counter() if _pipe else None


def step(count: float = 1, *, total: float | None = None) -> None:
    """Say that `count` more training steps are done, of `total` in the whole job."""
    if _counter is not None:
        _counter.total = total or _counter.total
        _counter.add(count)


def track(batches: Iterable[Item], *, total: float | None = None) -> Iterator[Item]:
    """Yield the batches, and count a step after each. `total` is the whole job's steps.

    The time between two tracked loops, such as an evaluation, does not count against the speed.
    """
    if _counter is None:
        yield from batches
        return
    _counter.resume()
    try:
        for batch in batches:
            yield batch
            step(total=total)
    finally:
        _counter.flush()
