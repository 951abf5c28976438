"""The routes /healthz and /readyz. They need no login, so causes go to the log alone."""

import functools
import logging

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.db import Error, connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.http import HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_safe

from gogh_web.agent_api import silence

REDIS_PATIENCE_S = 2

logger = logging.getLogger(__name__)


@login_not_required
@csrf_exempt
@never_cache
@require_safe
def alive(request: HttpRequest) -> HttpResponse:
    return HttpResponse("ok\n", "text/plain")


@login_not_required
@csrf_exempt
@never_cache
@require_safe
def ready(request: HttpRequest) -> HttpResponse:
    if lacking := [part for part in (_database_lack(), _redis_lack()) if part]:
        return HttpResponse(f"not ready: {', '.join(lacking)}\n", "text/plain", status=503)
    return HttpResponse("ok\n", "text/plain")


def _database_lack() -> str:
    if silence.is_disk_full():
        return "disk"
    try:
        applied = MigrationRecorder(connection).applied_migrations()
    except Error as error:
        logger.warning("the database is not available: %s", error)
        return "database"
    return "" if _newest_migrations() <= applied.keys() else "migrations"


@functools.cache
def _newest_migrations() -> frozenset[tuple[str, str]]:
    return frozenset(MigrationLoader(None).graph.leaf_nodes())


def _redis_lack() -> str:
    if not settings.REDIS_URL:
        return ""
    from kombu import Connection

    patience = {"socket_connect_timeout": REDIS_PATIENCE_S, "socket_timeout": REDIS_PATIENCE_S}
    # As Celery connects, so that any URL means here what it means to the workers.
    with Connection(settings.REDIS_URL, transport_options={**patience, "max_retries": 0}) as broker:
        try:
            broker.default_channel.client.ping()  # type: ignore[attr-defined]
        except Exception as error:
            logger.warning("Redis is not available: %s", error)
            return "redis"
    return ""
