"""The worker of a site without Redis: it watches the flags, and keeps the timetable itself."""

import logging
import time
from typing import NoReturn

from django.db import OperationalError, connection

from gogh_web.tasks import dispatch, running
from gogh_web.tasks.registry import SCHEDULING_QUEUE, TASKS

PAUSE_AFTER_ERROR_S = 2.0
# One request is often followed by more. So it looks again after this share of the time since then.
PAUSE_SHARE = 0.1
SHORTEST_PAUSE_S = 0.002

logger = logging.getLogger(__name__)


def work(queue: str) -> NoReturn:
    tasks = [task for task in TASKS if task.queue == queue]
    pauses_s = (SHORTEST_PAUSE_S, 0.02) if queue == SCHEDULING_QUEUE else (1.0, 1.0)
    due_at, asked_at = dict.fromkeys(tasks, 0.0), 0.0
    while True:
        try:
            wanted = dispatch.wanted()
            for task in tasks:
                is_due = task.name in wanted or time.monotonic() >= due_at[task]
                if is_due and not dispatch.rest_left_s(task):
                    due_at[task] = time.monotonic() + task.period_s
                    running.begin(task)
                if task.name in wanted:
                    asked_at = time.monotonic()
        except OperationalError as error:
            logger.warning("background work waits for the database: %s", error)
            connection.close()
            time.sleep(PAUSE_AFTER_ERROR_S)
        except Exception:
            logger.exception("background work failed, and will be tried again")
            connection.close()
            time.sleep(PAUSE_AFTER_ERROR_S)
        time.sleep(min(max(pauses_s[0], PAUSE_SHARE * (time.monotonic() - asked_at)), pauses_s[1]))
