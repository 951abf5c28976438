from typing import Any

from django.apps import AppConfig
from django.db.backends.signals import connection_created

from gogh_web.infra import write_lock


class SiteConfig(AppConfig):
    name = "gogh_web"

    def ready(self) -> None:
        connection_created.connect(_turn_off_jit)
        connection_created.connect(write_lock.install)


def _turn_off_jit(connection: Any, **_: Any) -> None:
    """Postgres can take seconds to compile a query that it then runs in milliseconds.

    A connection pooler would refuse this as a start-up option. Django's own pool signals at each
    loan of a connection, so the connection is marked.
    """
    session = connection.connection
    if connection.vendor == "postgresql" and not hasattr(session, "is_without_jit"):
        session.execute("SET jit = off")
        session.is_without_jit = True
