"""Holds long polls, with no thread for each. One thread watches all the nodes' revisions.

A poll's token is not checked here. One that is no node's is let go at the next look, and refused.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import parse_qs

from django.db import Error, connection

from gogh_web.accounts.secrets import bearer_secret, digest_of
from gogh_web.cluster.models import Node
from gogh_web.infra import rows

# Changes come in bursts, so it looks more often just after one.
SHORTEST_POLL_S, POLL_S = 0.003, 0.025
NODES_READ_PER_S = 2000
_REVISIONS = f"SELECT token_digest, former_token_digest, revision FROM {Node._meta.db_table}"

logger = logging.getLogger(__name__)


class _Poll(NamedTuple):
    token_digest: str
    revision: int
    until_s: float


_polls: dict[Callable[[], None], _Poll] = {}
_lock = threading.Lock()
_watching = False


def hold(authorization: str, query: str, timeout_s: float, release: Callable[[], None]) -> bool:
    """If it returns True, another thread calls `release` once there is news or the time is up."""
    global _watching
    secret, (revision, *_) = bearer_secret(authorization), parse_qs(query).get("revision", [""])
    if not secret or not revision.isdecimal() or len(revision) > 18:
        return False
    with _lock:
        _polls[release] = _Poll(digest_of(secret), int(revision), time.monotonic() + timeout_s)
        if not _watching:
            threading.Thread(target=_watch, daemon=True).start()
            _watching = True
    return True


def _watch() -> None:
    changed_s = 0.0
    while polls := _present_polls():
        revisions, now_s = _revisions(), time.monotonic()
        for release, poll in polls.items():
            has_news = revisions.get(poll.token_digest) != poll.revision
            if has_news or now_s >= poll.until_s:
                with _lock:
                    del _polls[release]
                release()
                changed_s = now_s if has_news else changed_s
        poll_s = min(POLL_S, (now_s - changed_s) / 20)
        time.sleep(max(SHORTEST_POLL_S, poll_s, len(revisions) / NODES_READ_PER_S))
    connection.close()


def _revisions() -> dict[str, int]:
    """By token digest. Without the database there are none, and so every poll is let go."""
    try:
        nodes = rows.fetch(_REVISIONS)
    except Error as error:
        logger.warning("could not read the nodes' revisions: %s", error)
        connection.close()
        return {}
    former = {digest: revision for _, digest, revision in nodes if digest}
    return former | {digest: revision for digest, _, revision in nodes}


def _present_polls() -> dict[Callable[[], None], _Poll]:
    global _watching
    with _lock:
        _watching = bool(_polls)
        return _polls.copy()
