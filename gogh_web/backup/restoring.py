"""Loads a backup into an empty site, in one transaction, with its own release's tables."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from django.core.exceptions import ValidationError
from django.db import DatabaseError, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from gogh_web.backup import secret_files
from gogh_web.backup.archive import Reader, Row
from gogh_web.backup.for_postgres import Fitter
from gogh_web.backup.tables import Migration, Table, converted, tables_after
from gogh_web.infra import database, home, release
from scheduler.errors import InputError

_JOBS = "jobs_job"
# `migrate` and the server's processes fill these before anyone has used the site.
_HOUSEKEEPING = {
    *("auth_permission", "django_content_type", "django_session", "accounts_logintry"),
    *("cluster_site", "duties_duty", "energy_horizon"),
}
# How to drop each and how to make it again, with the indexes first. Unique ones stay.
_INDEXES_AND_FOREIGN_KEYS = """
    SELECT 1, 'DROP INDEX ' || indexrelid::regclass, pg_get_indexdef(indexrelid)
    FROM pg_index WHERE NOT indisunique AND indrelid = ANY(%(tables)s::regclass[])
    UNION ALL
    SELECT 2, concat(head, ' DROP ', name), concat(head, ' ADD ', name, pg_get_constraintdef(oid))
    FROM pg_constraint, concat('ALTER TABLE ', conrelid::regclass) AS head,
        concat('CONSTRAINT ', quote_ident(conname), ' ') AS name
    WHERE contype = 'f' AND conrelid = ANY(%(tables)s::regclass[])
    ORDER BY 1
"""


def restore(backup: Reader, skipped_job_ids: int) -> list[str]:
    """Returns what the admin should know. The site may then still need later migrations."""
    manifest, fitter = backup.manifest, Fitter()
    migrations = [(app, name) for app, name in manifest.migrations]
    tables = _tables_of(backup, migrations)
    _choose_site(manifest.demo)
    with ExitStack() as until_committed, _one_transaction():
        _drop_unused_site()
        _create_tables(migrations)
        with _checked_afterwards(tables):
            for table in tables:
                _load(backup, table, fitter)
                if (last_id := manifest.tables[table.name].last_id) is not None:
                    table.go_on_after(last_id + (skipped_job_ids if table.name == _JOBS else 0))
        until_committed.enter_context(secret_files.installed(manifest.secrets))
    home.remember_demo(home.is_demo())
    notes = fitter.notes()
    if not secret_files.is_key_in_use(manifest.secrets):
        notes.append("This site keeps its own secret key, so everyone has to log in again.")
    return notes


def _tables_of(backup: Reader, migrations: list[Migration]) -> list[Table]:
    loader = MigrationLoader(None)
    if unknown := release.unknown_migration(loader, migrations):
        raise InputError(
            f"{backup.name} is from a newer release ({backup.manifest.release}, with the migration"
            f" {unknown}): upgrade GOGH first"
        )
    tables = tables_after(loader, migrations)
    found = {name: sorted(entry.columns) for name, entry in backup.manifest.tables.items()}
    if found != {table.name: sorted(table.columns) for table in tables}:
        raise backup.damaged("its tables are not those that its migrations make")
    return tables


def _choose_site(demo: bool) -> None:
    """The demo or the real site, as the backup is, unless GOGH_DEMO says which."""
    is_embedded = not os.environ.get("DATABASE_URL")
    if demo != home.is_demo() and not os.environ.get(home.DEMO_VARIABLE):
        if is_embedded and home.database_file(not demo).exists():
            kinds = ("real site", "demo") if demo else ("demo", "real site")
            way_on = "it is the {}, and {}={} restores this {} beside it"
            _unused_tables(way_on.format(kinds[0], home.DEMO_VARIABLE, int(demo), kinds[1]))
        os.environ[home.DEMO_VARIABLE] = str(int(demo))
        if is_embedded:
            connection.close()
            connection.settings_dict["NAME"] = home.database_file(demo)
    home.prepare()


@contextmanager
def _one_transaction() -> Iterator[None]:
    # SQLite can alter tables in a transaction only if its foreign keys were turned off before.
    with connection.constraint_checks_disabled():
        try:
            with transaction.atomic():
                yield
        except DatabaseError as error:
            raise InputError(f"nothing was restored, because the database said: {error}") from None


def _drop_unused_site() -> None:
    """Compose and systemd run `migrate` by themselves, so an empty site may well have tables."""
    if not (tables := _unused_tables()):
        return
    tables.append(Table(MigrationRecorder.Migration))
    if connection.vendor == "postgresql":
        # Not before the first look, so that naming a running site by mistake does not pause it.
        _execute("LOCK TABLE {}", tables)
        _unused_tables()
        _execute("DROP TABLE {}", tables)
    else:
        for table in tables:
            _execute("DROP TABLE {}", [table])


def _unused_tables(way_on: str = "restore into a new GOGH_HOME or a new database") -> list[Table]:
    """The tables that the site has now. Raises InputError if anyone has used it."""
    loader = MigrationLoader(connection)
    refusal = f"the site in {connection.settings_dict['NAME']} is not empty"
    if unknown := release.unknown_migration(loader, loader.applied_migrations):
        raise InputError(f"{refusal} (it has the unknown migration {unknown}): {way_on}")
    tables = tables_after(loader, loader.applied_migrations)
    for table in tables:
        if table.name not in _HOUSEKEEPING and table.has_rows():
            raise InputError(f"{refusal} ({table.name} has rows): {way_on}")
    return tables


def _create_tables(migrations: list[Migration]) -> None:
    if set(migrations) == set(MigrationLoader(None).graph.nodes):
        database.create_if_empty()
    executor = MigrationExecutor(connection)
    if executor.loader.applied_migrations:
        return
    # Django puts the steps of a forward plan in order itself.
    plan = [(executor.loader.graph.nodes[migration], False) for migration in migrations]
    executor.migrate(migrations, plan)


@contextmanager
def _checked_afterwards(tables: list[Table]) -> Iterator[None]:
    """Postgres makes an index or checks a foreign key far sooner at once than row by row."""
    if connection.vendor != "postgresql":
        yield
        connection.check_constraints()
        return
    connection.check_constraints()  # a table with checks pending cannot be altered
    with connection.cursor() as cursor:
        cursor.execute(_INDEXES_AND_FOREIGN_KEYS, {"tables": [table.name for table in tables]})
        statements = cursor.fetchall()
        for _, drop, _ in reversed(statements):
            cursor.execute(drop)
        yield
        for _, _, create in statements:
            cursor.execute(create)
    _execute("ANALYZE {}", tables)


def _load(backup: Reader, table: Table, fitter: Fitter) -> None:
    stored = backup.manifest.tables[table.name].columns
    order = [stored.index(column) for column in table.columns]
    _execute("DELETE FROM {}", [table])  # a migration may have put rows there
    try:
        for batch in backup.batches(table.name):
            rows = converted(([row[index] for index in order] for row in batch), table.decoders())
            if connection.vendor == "postgresql":
                rows = converted(rows, fitter.conversions(table))
            _insert(table, list(rows))
    except (ValueError, TypeError, LookupError, OverflowError, ValidationError) as error:
        raise backup.damaged(f"a row of {table.name} cannot be read: {error}") from None


def _insert(table: Table, rows: list[Row]) -> None:
    quote = connection.ops.quote_name
    target = f"{quote(table.name)} ({', '.join(map(quote, table.columns))})"
    with connection.cursor() as cursor, connection.wrap_database_errors:
        if connection.vendor == "postgresql":
            with cursor.copy(f"COPY {target} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        else:
            marks = ", ".join(["%s"] * len(table.columns))
            cursor.executemany(f"INSERT INTO {target} VALUES ({marks})", rows)


def _execute(statement: str, tables: list[Table]) -> None:
    names = ", ".join(connection.ops.quote_name(table.name) for table in tables)
    with connection.cursor() as cursor:
        cursor.execute(statement.format(names))
