"""Writes a backup: one snapshot of a site that may be running, and may await its migrations."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.utils import timezone

from gogh_web.backup import archive, secret_files
from gogh_web.backup.archive import Manifest, TableEntry
from gogh_web.backup.tables import Table, tables_after
from gogh_web.energy.database import snapshot
from gogh_web.infra import home, release
from scheduler.errors import InputError


def back_up(file: IO[bytes]) -> Manifest:
    if connection.vendor == "sqlite" and not Path(connection.settings_dict["NAME"]).exists():
        raise _no_site()
    with snapshot():
        loader = MigrationLoader(connection)
        applied = sorted(loader.applied_migrations)
        if not applied:
            raise _no_site()
        if unknown := release.unknown_migration(loader, applied):
            raise InputError(
                f"a newer release has migrated this database ({unknown}): back it up with that one"
            )
        created_at, tables = timezone.now(), tables_after(loader, applied)
        with archive.writing(file) as writer:
            manifest = Manifest(
                release=release.version(),
                created_at=created_at.isoformat(timespec="seconds"),
                database=connection.vendor,
                demo=_is_simulated(tables),
                migrations=[list(migration) for migration in applied],
                tables={table.name: _add(writer, table) for table in tables},
                secrets=secret_files.read(),
            )
            writer.add_manifest(manifest)
    return manifest


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A private file that takes the place of `path` once it is whole and on the disk."""
    _check_replaceable(path)
    path = path.resolve()
    try:
        descriptor, draft = tempfile.mkstemp(prefix=".gogh-backup-", dir=path.parent)
    except OSError as error:
        raise InputError(f"cannot write in {path.parent}: {error.strerror}") from None
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None
    finally:
        Path(draft).unlink(missing_ok=True)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if not path.stat().st_size or archive.has_signature(file):
                return
    raise InputError(f"{path} exists and is not a backup, so it is not replaced")


def _add(writer: archive.Writer, table: Table) -> TableEntry:
    with closing(table.read()) as rows:
        return TableEntry(table.columns, writer.add_table(table.name, rows), table.last_id())


def _is_simulated(tables: list[Table]) -> bool:
    """`up` looks for a site of simulated GPUs in the demo's directory, wherever it came from."""
    sites = (table.model._base_manager for table in tables if table.name == "cluster_site")
    kinds = [kind for site in sites for kind in site.values_list("simulated", flat=True)]
    return home.is_demo() if kinds in ([], [None]) else kinds[0]


def _no_site() -> InputError:
    return InputError(
        f"there is no site in {connection.settings_dict['NAME']}; check GOGH_HOME and DATABASE_URL"
    )
