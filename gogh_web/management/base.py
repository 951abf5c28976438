"""What the commands that open the site's database have in common."""

import os
import sys
from argparse import ArgumentTypeError
from typing import Any, NoReturn

from django.core.management import BaseCommand, call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from gogh_web.infra import home, new_database, release
from scheduler.errors import InputError


class SiteCommand(BaseCommand):
    requires_system_checks = []

    def execute(self, *args: Any, **options: Any) -> str | None:
        tell_if_demo()
        open_database(may_migrate=not os.environ.get("DATABASE_URL"))
        return super().execute(*args, **options)


def tell_if_demo() -> None:
    if home.is_demo() and not os.environ.keys() & {home.DEMO_VARIABLE, "DATABASE_URL"}:
        tell(f"Using the demo's data, as `up` last did; {home.DEMO_VARIABLE}=0 is the real site.")


def open_database(*, may_migrate: bool) -> None:
    """The embedded database migrates itself. A shared one waits for its admin to do that."""
    home.prepare()
    if may_migrate:
        new_database.create_if_empty()
    executor = MigrationExecutor(connection)
    if unknown := release.unknown_migration(executor.loader, executor.loader.applied_migrations):
        raise InputError(f"a newer release has migrated this database ({unknown}): upgrade GOGH")
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        if not may_migrate:
            raise InputError("the database is not up to date: run `gogh-server migrate`")
        call_command("migrate", verbosity=0, skip_checks=True)


def tell(message: str) -> None:
    """Standard output is for results; everything else goes here."""
    print(message, file=sys.stderr, flush=True)


def become(*arguments: str) -> NoReturn:
    """Replace this process with `python -m ...`, so that signals reach the server itself."""
    connection.close()
    os.execv(sys.executable, [sys.executable, "-P", "-m", *arguments])


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)
