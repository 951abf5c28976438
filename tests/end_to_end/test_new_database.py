"""`up` makes a new site's tables directly, and they must be what the migrations would make."""

import sqlite3
from contextlib import closing

from tests.support.stack import Stack

CREATE = "from gogh_web.infra import database; database.create_if_empty()"


def clauses(statement):
    """Migrations add columns and constraints at a table's end, so their order is left out."""
    return sorted((statement or "").replace("(", ", ").replace(")", ", ").split(", "))


def described(stack):
    (path,) = stack.home.rglob("*.sqlite3")
    with closing(sqlite3.connect(path)) as database:
        entries = database.execute("SELECT type, name, sql FROM sqlite_master").fetchall()
        schema = {name: clauses(sql) for _, name, sql in entries if not name.startswith("sqlite_")}
        tables = [name for kind, name, _ in entries if kind == "table" and name in schema]
        rows = {
            name: database.execute(f"SELECT count(*) FROM {name}").fetchall() for name in tables
        }
        applied = sorted(database.execute("SELECT app, name FROM django_migrations"))
    return schema, rows, applied


def test_a_new_database_has_the_tables_indexes_and_rows_that_migrating_gives(tmp_path):
    direct, migrated = Stack(tmp_path / "direct"), Stack(tmp_path / "migrated")
    direct.server("shell", "--no-imports", f"--command={CREATE}")
    migrated.server("migrate", "--skip-checks")
    assert described(direct)[0]
    for ours, theirs in zip(described(direct), described(migrated), strict=True):
        assert ours == theirs
