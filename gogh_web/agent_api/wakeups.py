"""Long polls. One thread per web process watches the revisions of all the nodes that wait on it."""

import logging
import threading
import time
from dataclasses import dataclass, field

from django.db import Error, connection

from gogh_web.cluster.models import Node
from gogh_web.infra import rows

# Changes come in bursts, so it looks more often just after one.
SHORTEST_POLL_S, POLL_S = 0.003, 0.025
NODES_READ_PER_S = 2000

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class _Waiter:
    node_id: int
    revision: int
    woken: threading.Event = field(default_factory=threading.Event)


_waiters: set[_Waiter] = set()
_lock = threading.Lock()
_watching = False


def wait_for_change(node_id: int, revision: int, timeout_s: float) -> int:
    """The node's revision, once it is no longer `revision` or the time is up."""
    global _watching
    release_connection()
    waiter = _Waiter(node_id, revision)
    with _lock:
        _waiters.add(waiter)
        if not _watching:
            threading.Thread(target=_watch, daemon=True).start()
            _watching = True
    waiter.woken.wait(timeout_s)
    with _lock:
        _waiters.discard(waiter)
    return waiter.revision


def release_connection() -> None:
    """A waiting thread must not hold one of the pool's few connections."""
    if getattr(connection, "pool", None):
        connection.close()


def release_all() -> None:
    """End every long poll, so that the process can exit."""
    with _lock:
        for waiter in _waiters:
            waiter.woken.set()


def _watch() -> None:
    changed_s = 0.0
    while waiters := _present_waiters():
        try:
            revisions = dict(rows.fetch(f"SELECT id, revision FROM {Node._meta.db_table}"))
        except Error as error:
            logger.warning("could not read the nodes' revisions: %s", error)
            connection.close()
            time.sleep(1)
            continue
        for waiter in waiters:
            if (revision := revisions.get(waiter.node_id, waiter.revision)) != waiter.revision:
                waiter.revision = revision
                waiter.woken.set()
                changed_s = time.monotonic()
        poll_s = min(POLL_S, (time.monotonic() - changed_s) / 20)
        time.sleep(max(SHORTEST_POLL_S, poll_s, len(revisions) / NODES_READ_PER_S))
    connection.close()


def _present_waiters() -> list[_Waiter]:
    global _watching
    with _lock:
        _watching = bool(_waiters)
        return list(_waiters)
