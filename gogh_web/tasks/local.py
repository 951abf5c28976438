"""The worker of a site without Redis: it watches the flags, and keeps the timetable itself."""

import logging
import time
from typing import NoReturn

from django.db import OperationalError, connection

from gogh_web.tasks import dispatch
from gogh_web.tasks.registry import ROSTER, SCHEDULING_QUEUE

PAUSE_AFTER_ERROR_S = 2.0

logger = logging.getLogger(__name__)


def work(queue: str) -> NoReturn:
    kinds = [kind for kind in ROSTER if kind.queue == queue]
    poll_s = 0.02 if queue == SCHEDULING_QUEUE else 1.0
    due_at = dict.fromkeys(kinds, 0.0)
    while True:
        try:
            wanted = dispatch.wanted()
            for kind in kinds:
                if kind.name in wanted or time.monotonic() >= due_at[kind]:
                    due_at[kind] = time.monotonic() + kind.period_s
                    dispatch.perform_rested(kind)
        except OperationalError as error:
            logger.warning("background work waits for the database: %s", error)
            connection.close()
            time.sleep(PAUSE_AFTER_ERROR_S)
        except Exception:
            logger.exception("background work failed, and will be tried again")
            connection.close()
            time.sleep(PAUSE_AFTER_ERROR_S)
        time.sleep(poll_s)
