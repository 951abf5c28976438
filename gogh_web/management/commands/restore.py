"""`gogh-server restore`"""

import shutil
import sys
import tempfile
from argparse import ArgumentTypeError
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from django.core.management import BaseCommand, CommandParser
from django.db import connection

from gogh_web.backup import restoring
from gogh_web.backup.archive import Reader
from gogh_web.infra.console import tell
from gogh_web.infra.database import open_database
from gogh_web.jobs.models import Job

SKIPPED_JOB_IDS = 100_000
MOST_SKIPPED_JOB_IDS = 10**9


class Command(BaseCommand):
    help = "Load a backup into an empty site: in GOGH_HOME, or in the database of DATABASE_URL."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", metavar="FILE", help="- is standard input")
        parser.add_argument(
            "--skip-job-ids",
            type=_count,
            default=SKIPPED_JOB_IDS,
            metavar="N",
            help="leave out so many ids, lest a new job get the checkpoints and output files of one"
            f" that came after the backup; 0 if none did (default: {SKIPPED_JOB_IDS})",
        )

    def handle(self, *args: Any, file: str, skip_job_ids: int, **options: Any) -> None:
        with _seekable(file) as content:
            backup = Reader(content, "standard input" if file == "-" else file)
            notes = restoring.restore(backup, skip_job_ids)
        manifest, place = backup.manifest, connection.settings_dict["NAME"]
        tell(f"Restored {manifest.rows:,} rows, as of {manifest.created_at}, into {place}.")
        for note in notes:
            tell(note)
        open_database(may_migrate=True)
        if live := Job.objects.live().count():
            tell(f"Jobs that were queued or running: {live}. Any that have ended since run again.")


@contextmanager
def _seekable(name: str) -> Iterator[IO[bytes]]:
    with ExitStack() as files:
        source = sys.stdin.buffer if name == "-" else files.enter_context(Path(name).open("rb"))
        if source.seekable():
            yield source
        else:
            copy = files.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > MOST_SKIPPED_JOB_IDS:
        raise ArgumentTypeError(f"must be from 0 to {MOST_SKIPPED_JOB_IDS}, not {text!r}")
    return int(text)
