"""`gogh-server backup`"""

import signal
import sys
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand, CommandParser

from gogh_web.backup import saving
from gogh_web.infra.console import tell
from gogh_web.management.base import tell_if_demo
from scheduler.errors import InputError


class Command(BaseCommand):
    help = (
        "Write the whole site, with its logs, models and secrets, to one file. It may be running."
    )
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="- is standard output")

    def handle(self, *args: Any, file: str, **options: Any) -> None:
        tell_if_demo()
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no draft is left
        if file != "-":
            with saving.replacing(Path(file)) as draft:
                manifest = saving.back_up(draft)
        elif sys.stdout.isatty():
            raise InputError("a backup is not text: name a file, or redirect standard output")
        else:
            manifest = saving.back_up(sys.stdout.buffer)
        tell(f"Backed up {manifest.rows:,} rows. The file holds the site's secrets.")
