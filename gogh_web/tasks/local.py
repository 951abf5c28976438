"""The worker of a site without Redis: it watches the flags, and keeps the timetable itself."""

import logging
import time
from typing import NoReturn

from django.db import OperationalError, connection

from gogh_web.tasks import dispatch, running
from gogh_web.tasks.registry import SCHEDULING_QUEUE, TASKS

PAUSE_AFTER_ERROR_S = 2.0

logger = logging.getLogger(__name__)


def work(queue: str) -> NoReturn:
    tasks = [task for task in TASKS if task.queue == queue]
    poll_s = 0.02 if queue == SCHEDULING_QUEUE else 1.0
    due_at = dict.fromkeys(tasks, 0.0)
    while True:
        try:
            wanted = dispatch.wanted()
            for task in tasks:
                if task.name in wanted or time.monotonic() >= due_at[task]:
                    due_at[task] = time.monotonic() + task.period_s
                    running.begin(task)
        except OperationalError as error:
            logger.warning("background work waits for the database: %s", error)
            connection.close()
            time.sleep(PAUSE_AFTER_ERROR_S)
        except Exception:
            logger.exception("background work failed, and will be tried again")
            connection.close()
            time.sleep(PAUSE_AFTER_ERROR_S)
        time.sleep(poll_s)
