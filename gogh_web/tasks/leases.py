"""Lets one process at a time do a task, and another take over if it dies."""

import functools
import logging
import os
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from django.db import Error, connection

from gogh_web.tasks.models import TaskState

LEASE_S = 15.0
RENEWAL_S = LEASE_S / 6

# By the database's clock. The ORM takes a millisecond to compose a statement with these.
_TIMES = {
    "postgresql": {
        "now": "STATEMENT_TIMESTAMP()",
        "expiry": f"STATEMENT_TIMESTAMP() + INTERVAL '{LEASE_S:g} seconds'",
    },
    "sqlite": {
        "now": "STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW')",
        "expiry": f"STRFTIME('%%Y-%%m-%%d %%H:%%M:%%f', 'NOW', '+{LEASE_S:g} seconds')",
    },
}
_FINISHED = "done_at = {now}, last_s = %s, runs = runs + 1, total_s = total_s + %s"

logger = logging.getLogger(__name__)
# From when each lease of this process is to be renewed.
_held: dict["Lease", float] = {}


class LeaseLostError(Exception):
    """Another process has taken the task over, so this one's result is void."""


@dataclass(frozen=True)
class Lease:
    name: str
    token: str

    def renew(self) -> None:
        """Inside a transaction, this also keeps the lease from changing hands until the commit.

        Call it last there: until the commit it also holds up everyone who asks for the task.
        """
        if not _update_held(self, "lease_expires_at = {expiry}"):
            raise LeaseLostError(self.name)


@contextmanager
def lease_on(name: str) -> Iterator[Lease | None]:
    """Hold the task for the block, or get None if someone else does. Taking it clears `wanted`."""
    lease = Lease(name, uuid.uuid4().hex)
    if not _take(lease) and not (TaskState.objects.get_or_create(name=name)[1] and _take(lease)):
        yield None
        return
    _start_keeper(os.getpid())
    began_s, took_s = time.monotonic(), None
    _held[lease] = began_s + RENEWAL_S
    try:
        yield lease
        took_s = time.monotonic() - began_s
    finally:
        del _held[lease]
        if took_s is None:
            _update_held(lease, "lease_token = ''")
        else:
            _update_held(lease, f"lease_token = '', {_FINISHED}", took_s, took_s)


def _take(lease: Lease) -> bool:
    taken = "wanted = FALSE, lease_token = %s, lease_expires_at = {expiry}"
    free = "name = %s AND (lease_token = '' OR lease_expires_at < {now})"
    return _update(taken, free, lease.token, lease.name)


def _update_held(lease: Lease, assignments: str, *values: Any) -> bool:
    return _update(assignments, "name = %s AND lease_token = %s", *values, lease.name, lease.token)


def _update(assignments: str, condition: str, *values: Any) -> bool:
    sql = f"UPDATE {TaskState._meta.db_table} SET {assignments} WHERE {condition}"
    with connection.cursor() as cursor:
        cursor.execute(sql.format_map(_TIMES[connection.vendor]), values)
        return bool(cursor.rowcount)


@functools.cache
def _start_keeper(_pid: int) -> None:
    threading.Thread(target=_keep, name="leases", daemon=True).start()


def _keep() -> NoReturn:
    """Renews each lease once it has been held for a while, and from then on at every look."""
    while True:
        threading.Event().wait(RENEWAL_S)
        for lease in [lease for lease, due_s in _held.copy().items() if due_s <= time.monotonic()]:
            try:
                with suppress(LeaseLostError):
                    lease.renew()
            except Error as error:
                logger.warning("could not renew the lease on %s: %s", lease.name, error)
            finally:
                connection.close()
