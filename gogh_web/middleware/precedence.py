"""Reports can wait and people cannot, so within a web process reports queue, and give way."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

REPORTS_AT_ONCE = 3
# A request that takes longer is waiting for something, or is a download.
HURRIED_FOR_S = 0.5
# A lone report hardly gives way, and none so long that its node would seem silent.
PATIENCE_PER_REPORT_S = 0.05
MOST_DELAY_S = 5.0

_changed = threading.Condition()
_hurried_until_s: dict[int, float] = {}
# In order of arrival, which a semaphore would not keep. The first few have their turn.
_reports: deque[threading.Event] = deque()


@contextmanager
def for_person() -> Iterator[None]:
    with _changed:
        _hurried_until_s[threading.get_ident()] = time.monotonic() + HURRIED_FOR_S
    try:
        yield
    finally:
        with _changed:
            del _hurried_until_s[threading.get_ident()]
            _changed.notify_all()


@contextmanager
def for_report() -> Iterator[None]:
    """The caller must hold no connection of the pool."""
    latest_s, turn = time.monotonic() + MOST_DELAY_S, threading.Event()
    with _changed:
        _reports.append(turn)
        if len(_reports) <= REPORTS_AT_ONCE:
            turn.set()
    try:
        turn.wait()
        _give_way(min(latest_s, time.monotonic() + PATIENCE_PER_REPORT_S * len(_reports)))
        yield
    finally:
        with _changed:
            _reports.remove(turn)
            if len(_reports) >= REPORTS_AT_ONCE:
                _reports[REPORTS_AT_ONCE - 1].set()


def _give_way(latest_s: float) -> None:
    with _changed:
        while True:
            until_s = min(latest_s, max(_hurried_until_s.values(), default=0.0))
            if (wait_s := until_s - time.monotonic()) <= 0:
                return
            _changed.wait(wait_s)
