"""Runs a worker's tasks. The long ones take turns in a thread, so that mail and the rest go on."""

import functools
import logging
import sys
import threading
from queue import SimpleQueue
from typing import NoReturn

from django.db import OperationalError, connection

from gogh_web.tasks import dispatch
from gogh_web.tasks.registry import Task

# A thread gives up Python's lock for each row that it reads from SQLite. With the default of 5 ms
# to get it back, a short task would hold the database's write lock for seconds.
SWITCH_INTERVAL_S = 0.0002

logger = logging.getLogger(__name__)
_queue: SimpleQueue[Task] = SimpleQueue()
_waiting: set[Task] = set()


def begin(task: Task) -> None:
    """Does a short task now. A long one is queued for the thread, unless it already waits there."""
    if not task.is_long:
        dispatch.perform_rested(task)
    elif task not in _waiting:
        _start_thread()
        _waiting.add(task)
        _queue.put(task)


@functools.cache
def _start_thread() -> None:
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    # A daemon, since every task is safe to kill and a worker must stop at once.
    threading.Thread(target=_work, name="long tasks", daemon=True).start()


def _work() -> NoReturn:
    while True:
        task = _queue.get()
        _waiting.remove(task)
        try:
            dispatch.perform(task)
        except OperationalError as error:
            logger.warning("%s waits for the database: %s", task.name, error)
        except Exception:
            logger.exception("%s failed, and will be tried again", task.name)
        finally:
            connection.close()
