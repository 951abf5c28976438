"""Has a writer try for SQLite's one write lock every millisecond.

SQLite's own pauses grow to 100 ms. Beside a stream of short writes, the lock is then often free
while those who want it sleep, and whoever has waited longest is the least likely to get it.
"""

import sqlite3
import time
from collections.abc import Callable
from typing import Any

from django.db import OperationalError

_TAKES_THE_LOCK = ("BEGIN", "INSERT", "UPDATE", "DELETE")
_SHORTEST_PAUSE_S = 0.001
# Behind a long transaction, the pauses grow with the time waited.
_PAUSE_SHARE = 0.02


def install(connection: Any, **_: Any) -> None:
    """For each new connection. It goes first, since `execute_wrapper` removes the last."""
    if connection.vendor == "sqlite" and _try_often not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _try_often)


def _try_often(
    execute: Callable[..., Any], sql: str, parameters: Any, many: bool, context: dict[str, Any]
) -> Any:
    """A statement that is refused has changed nothing, so it can be repeated."""
    session = context["connection"].connection
    if many or session.in_transaction or not sql.lstrip().startswith(_TAKES_THE_LOCK):
        return execute(sql, parameters, many, context)
    (patience_ms,) = session.execute("PRAGMA busy_timeout").fetchone()
    session.execute("PRAGMA busy_timeout = 0")
    began_s = time.monotonic()
    try:
        while True:
            try:
                return execute(sql, parameters, many, context)
            except OperationalError as error:
                waited_s = time.monotonic() - began_s
                if not _is_busy(error) or 1000 * waited_s >= patience_ms:
                    raise
            time.sleep(max(_SHORTEST_PAUSE_S, _PAUSE_SHARE * waited_s))
    finally:
        session.execute(f"PRAGMA busy_timeout = {patience_ms}")


def _is_busy(error: OperationalError) -> bool:
    """The lowest byte of an extended code is its primary one."""
    return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
