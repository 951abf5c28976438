"""The Celery application: one Celery task per background task, and beat's timetable."""

import gc
import logging
import os
from typing import Any

from celery import Celery, signals
from django import db
from kombu import pools
from kombu.exceptions import OperationalError

from gogh_web.tasks.registry import TASKS, Task

# A tick must outlast the rounds before it in the queue, and a clock that runs ahead of beat's.
SHORTEST_EXPIRY_S = 120

logger = logging.getLogger(__name__)

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "gogh_web.settings")
app = Celery("gogh", broker=os.environ.get("REDIS_URL"))
app.conf.update(
    task_ignore_result=True,
    task_routes={task.task_name: {"queue": task.queue} for task in TASKS},
    beat_schedule={
        task.name: {
            "task": task.task_name,
            "schedule": task.period_s,
            "options": {"expires": max(task.period_s, SHORTEST_EXPIRY_S)},
        }
        for task in TASKS
    },
    beat_scheduler="celery.beat:Scheduler",  # the timetable is all here, so it needs no file
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_transport_options={
        "socket_connect_timeout": 2,
        "socket_timeout": 5,
        # With it, an acknowledgement that meets an outage keeps the worker's one prefetch slot,
        # and the worker never takes a message again. Losing a message is harmless here.
        "ack_emulation": False,
    },
    worker_prefetch_multiplier=1,
    worker_enable_remote_control=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
)


def send(task: Task) -> None:
    """Tell a worker to look. While Redis is away this gives up at once, and the request stands."""
    broker = app.connection_for_write(transport_options={"max_retries": 0})
    try:
        with pools.producers[broker].acquire(block=True) as producer:
            app.send_task(task.task_name, producer=producer, retry=False, ignore_result=True)
    except OperationalError as error:
        logger.warning("could not reach Redis to ask for %s: %s", task.name, error)


# A new process does each task once even if it need not, and so loads what that takes.
_done_here: set[Task] = set()


def _register(task: Task) -> None:
    @app.task(name=task.task_name)
    def run() -> None:
        from gogh_web.tasks import dispatch, running

        try:
            if task not in _done_here or dispatch.is_due(task):
                running.begin(task)
                _done_here.add(task)
        except db.OperationalError as error:
            logger.warning("%s waits for the database: %s", task.name, error)


for _task in TASKS:
    _register(_task)


@signals.worker_init.connect
def _collect_less(**_: Any) -> None:
    """The worker keeps a large site's objects. By default it would scan them every few rounds."""
    gc.set_threshold(20_000)


@signals.worker_ready.connect
def _catch_up(**_: Any) -> None:
    """Do at once what was asked for while no worker ran; that also loads the networks."""
    for task in TASKS:
        send(task)
