"""`gogh-server worker`"""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandParser

from gogh_web.management.base import SiteCommand, become
from gogh_web.tasks import local
from gogh_web.tasks.registry import SCHEDULING_QUEUE, TRAINING_QUEUE

# Where they share a machine with the web processes, people's requests and nodes' reports go first.
NICENESS = {SCHEDULING_QUEUE: 5, TRAINING_QUEUE: 15}


class Command(SiteCommand):
    help = "Do one queue's background work: as a Celery worker if REDIS_URL is set, else directly."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--queue", choices=[SCHEDULING_QUEUE, TRAINING_QUEUE], default=SCHEDULING_QUEUE
        )

    def handle(self, *args: Any, queue: str, **options: Any) -> None:
        # The matrices are small: more threads only fight the web processes for cores.
        for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
            os.environ.setdefault(variable, "1")
        _give_way(NICENESS[queue])
        if queue == TRAINING_QUEUE:
            # Celery would wait for a training or a plan to end, and every background task is safe
            # to kill.
            os.environ["REMAP_SIGTERM"] = "SIGQUIT"
        if not settings.REDIS_URL:
            local.work(queue)
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        become(
            *("celery", "--quiet", "--app", "gogh_web.tasks.celery", "worker"),
            *("--queues", queue, "--hostname", f"{queue}@%h", "--concurrency", "1"),
            *("--without-gossip", "--without-mingle", "--without-heartbeat"),
        )


def _give_way(niceness: int) -> None:
    """Where Linux shares the cores out by session, `nice` counts only within one.

    So its session is lowered by as much as it was, which is nothing if it was already the lowest.
    """
    inherited = os.nice(0)
    lowered_by = os.nice(niceness) - inherited
    if os.getsid(0) == os.getpid():
        with suppress(OSError):
            Path("/proc/self/autogroup").write_text(str(lowered_by))
