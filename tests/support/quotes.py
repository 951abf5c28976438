"""Quotes on a site with no worker process."""

import time
from types import SimpleNamespace

from gogh_web.allocation import prospects
from gogh_web.tasks import dispatch, registry


def answer_while_waiting(monkeypatch):
    """A request does the worker's task in place of its pause. Other threads still really sleep."""
    clock = SimpleNamespace(
        monotonic=time.monotonic, sleep=lambda _: dispatch.perform(registry.ESTIMATE)
    )
    monkeypatch.setattr(prospects, "time", clock)
