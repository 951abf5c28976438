"""`gogh-server beat`"""

import os
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand

from gogh_web.management.base import become
from scheduler.errors import InputError


class Command(BaseCommand):
    help = "Send the Celery workers their periodic tasks. A second beat does no harm."
    requires_system_checks = []

    def handle(self, *args: Any, **options: Any) -> None:
        if not settings.REDIS_URL:
            raise InputError("beat needs REDIS_URL; without Redis, workers keep their own time")
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        become("celery", "--quiet", "--app", "gogh_web.tasks.celery", "beat")
