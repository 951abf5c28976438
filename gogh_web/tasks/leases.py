"""Lets one process at a time do a task, and another take over if it dies."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import DatabaseError, connection
from django.db.models import F, Q
from django.db.models.functions import Now

from gogh_web.tasks.models import TaskState

LEASE_S = 15.0

logger = logging.getLogger(__name__)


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
        held = TaskState.objects.filter(name=self.name, lease_token=self.token)
        if not held.update(lease_expires_at=Now() + timedelta(seconds=LEASE_S)):
            raise LeaseLostError(self.name)


@contextmanager
def lease_on(name: str) -> Iterator[Lease | None]:
    """Hold the task for the block, or get None if someone else does. Taking it clears `wanted`."""
    lease = Lease(name, uuid.uuid4().hex)
    if not _take(lease) and not (TaskState.objects.get_or_create(name=name)[1] and _take(lease)):
        yield None
        return
    done = threading.Event()
    threading.Thread(target=_keep, args=(lease, done), daemon=True).start()
    began, outcome = time.monotonic(), {}
    try:
        yield lease
        outcome = _finished_after(time.monotonic() - began)
    finally:
        done.set()
        TaskState.objects.filter(name=name, lease_token=lease.token).update(
            lease_token="", **outcome
        )


def _take(lease: Lease) -> bool:
    free = TaskState.objects.filter(
        Q(lease_token="") | Q(lease_expires_at__lt=Now()), name=lease.name
    )
    expires_at = Now() + timedelta(seconds=LEASE_S)
    return bool(free.update(wanted=False, lease_token=lease.token, lease_expires_at=expires_at))


def _finished_after(duration_s: float) -> dict[str, Any]:
    totals = {"runs": F("runs") + 1, "total_s": F("total_s") + duration_s}
    return {"done_at": Now(), "last_s": duration_s, **totals}


def _keep(lease: Lease, done: threading.Event) -> None:
    while not done.wait(LEASE_S / 3):
        try:
            lease.renew()
        except LeaseLostError:
            return
        except DatabaseError as error:
            logger.warning("could not renew the lease on %s: %s", lease.name, error)
        finally:
            connection.close()
