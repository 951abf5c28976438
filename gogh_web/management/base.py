"""What the commands that open the site's database have in common."""

import os
import sys
from argparse import ArgumentTypeError
from typing import Any, NoReturn

from django.core.management import BaseCommand
from django.db import connection

from gogh_web.infra import home
from gogh_web.infra.console import tell
from gogh_web.infra.database import open_database


class SiteCommand(BaseCommand):
    requires_system_checks = []

    def execute(self, *args: Any, **options: Any) -> str | None:
        tell_if_demo()
        open_database(may_migrate=not os.environ.get("DATABASE_URL"))
        return super().execute(*args, **options)


def tell_if_demo() -> None:
    if home.is_demo() and not os.environ.keys() & {home.DEMO_VARIABLE, "DATABASE_URL"}:
        tell(f"Using the demo's data, as `up` last did; {home.DEMO_VARIABLE}=0 is the real site.")


def become(*arguments: str) -> NoReturn:
    """Replace this process with `python -m ...`, so that signals reach the server itself."""
    connection.close()
    os.execv(sys.executable, [sys.executable, "-P", "-m", *arguments])


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a whole number of 1 or more, not {text!r}")
    return int(text)
