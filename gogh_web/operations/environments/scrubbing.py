"""Removes from SQLite's files the bytes of values that its tables no longer have.

They stay in the write-ahead log and in free pages. Even with `secure_delete`, a row that moved
between pages can leave a copy in the unused part of one, and only VACUUM clears those.
"""

import shutil
import time
from pathlib import Path

from django.db import DatabaseError, connection

from gogh_web.infra import rows

# Every writer waits for a VACUUM, and gives up after 30 seconds.
LARGEST_AT_ONCE_BYTES = 64 * 1024**2
LARGEST_DAILY_BYTES = 1024**3
MINUTES_PER_DAY = 24 * 60
# Writers also wait while a checkpoint waits for a reader, such as a backup.
CHECKPOINT_PATIENCE_MS = 500
# VACUUM writes a temporary copy, and then all of it again into the log.
ROOM_FACTOR = 3


def expect_leftovers() -> None:
    """Call it first in the transaction that erases."""
    if connection.vendor == "sqlite":
        rows.fetch("PRAGMA secure_delete = ON")
        _owe_since(_owed_since() or _minute_now())


def scrub() -> None:
    """What it cannot do now is left to a later call."""
    if connection.vendor != "sqlite" or not _empty_the_log() or not (since := _owed_since()):
        return
    is_overdue = _minute_now() - since >= MINUTES_PER_DAY
    largest_bytes = LARGEST_DAILY_BYTES if is_overdue else LARGEST_AT_ONCE_BYTES
    room_bytes = shutil.disk_usage(Path(connection.settings_dict["NAME"]).parent).free / ROOM_FACTOR
    if _pragma("page_count") * _pragma("page_size") > min(largest_bytes, room_bytes):
        return
    _owe_since(0)  # beforehand, so that an erasure just after the VACUUM is not forgotten
    try:
        rows.fetch("VACUUM")
    except DatabaseError:
        _owe_since(_minute_now())
        raise
    _empty_the_log()


def _owed_since() -> int:
    """The minute of the first erasure since the last VACUUM, or 0. The file's header has it."""
    return _pragma("user_version")


def _owe_since(minute: int) -> None:
    rows.fetch(f"PRAGMA user_version = {minute}")


def _minute_now() -> int:
    return int(time.time() // 60)


def _empty_the_log() -> bool:
    usual_ms = _pragma("busy_timeout")
    rows.fetch(f"PRAGMA busy_timeout = {CHECKPOINT_PATIENCE_MS}")
    try:
        is_busy = _pragma("wal_checkpoint(TRUNCATE)")
    finally:
        rows.fetch(f"PRAGMA busy_timeout = {usual_ms}")
    return not is_busy


def _pragma(name: str) -> int:
    return rows.fetch(f"PRAGMA {name}")[0][0]
