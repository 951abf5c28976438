"""Says why the database refused a request, as far as anyone who asks may know."""

import logging
import threading

from django.db import Error

_POSTGRES_DISK_FULL = "53100"
# SQLite gives the second where it finds no room for the index of its write-ahead log.
_SQLITE_DISK_FULL = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")

logger = logging.getLogger(__name__)
# Set when this process could not listen, so that the silence is not blamed on the nodes.
may_have_missed_reports = threading.Event()


def is_disk_full(error: Error) -> bool:
    cause = error.__cause__
    if getattr(cause, "sqlstate", None) == _POSTGRES_DISK_FULL:
        return True
    return getattr(cause, "sqlite_errorname", None) in _SQLITE_DISK_FULL


def explain(error: Error) -> str:
    """One sentence for the caller. The database's own words go to the log."""
    logger.warning("the database is not available: %s", error)
    if is_disk_full(error):
        return "The server's disk is full, so it can store nothing until an admin makes room."
    return "The server cannot use its database just now."
