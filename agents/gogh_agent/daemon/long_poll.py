"""Long-polls the server, to learn at once when the node's desired state has changed."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from gogh_agent.daemon.server_link import LinkError, ServerLink

_PAUSE_AFTER_FAILURE_S = 0.25
_SHORTEST_POLL_S = 0.05


class LongPoll:
    """After a change or a failure, it does not poll again until the next report is answered."""

    def __init__(self, link: ServerLink, on_news: Callable[[], None]) -> None:
        self._link = link
        self._on_news = on_news
        self._changed = threading.Condition()
        self._known = 0
        self._heard: int | None = None
        self._may_ask = False

    @property
    def has_news(self) -> bool:
        return self._heard is not None

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def follow(self, revision: int) -> None:
        """Call with each reply's revision. A change that the reply covers needs no new report."""
        with self._changed:
            self._known = revision
            if self._heard is not None and self._heard <= revision:
                self._heard = None
            self._may_ask = self._heard is None
            self._changed.notify()

    def take_news(self) -> None:
        """Call as a report goes out: its reply will cover every change seen so far."""
        with self._changed:
            self._heard = None

    def _watch(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._may_ask)
                asked, self._may_ask = self._known, False
            asked_s = time.monotonic()
            try:
                heard = self._link.wait(asked)
            except LinkError:
                time.sleep(_PAUSE_AFTER_FAILURE_S)
                continue
            with self._changed:
                # A revision can also fall, as when the server is restored from a backup.
                self._may_ask = heard == self._known or asked <= heard < self._known
                if not self._may_ask:
                    self._heard = heard
                    self._on_news()
            if heard == asked:
                time.sleep(max(0.0, asked_s + _SHORTEST_POLL_S - time.monotonic()))
