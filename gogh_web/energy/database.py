"""What the ledger needs of Postgres and SQLite that the ORM does not give."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connection, transaction
from django.db.models import BigIntegerField, Func, Model

ROWS_PER_INSERT = 500


class Microseconds(Func):
    """A time as whole microseconds of Unix time."""

    template = "(date_part('epoch', %(expressions)s) * 1000000)::bigint"
    output_field = BigIntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        # Its date functions round to milliseconds, which could move an interval over a bound.
        template = (
            "(CAST(round((julianday(substr(%(expressions)s, 1, 19)) - 2440587.5) * 86400)"
            " AS INTEGER) * 1000000 + CAST(substr(%(expressions)s, 21, 6) AS INTEGER))"
        )
        return self.as_sql(compiler, connection, template=template, **extra)


class Total(Func):
    """Turns a sum of whole numbers into one, where Postgres would send a slower decimal."""

    template = "CAST(COALESCE(%(expressions)s, 0) AS bigint)"
    output_field = BigIntegerField()

    def get_db_converters(self, connection: Any) -> list[Any]:
        return []  # Django would call `int` on each value


class Nearest(Func):
    """The nearest whole number. On Postgres, Django's `Round` goes through a slow decimal."""

    template = "CAST(ROUND(%(expressions)s) AS bigint)"
    output_field = BigIntegerField()


@contextmanager
def snapshot() -> Iterator[None]:
    """Reads in the block see one state, even during a roll-up. It locks nothing."""
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            # Spilling these queries or starting workers costs more than it gains.
            cursor.execute(
                "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;"
                " SET LOCAL work_mem = '32MB';"
                " SET LOCAL max_parallel_workers_per_gather = 0"
            )
            yield
    else:
        with connection.cursor() as cursor:
            # `atomic` would take SQLite's write lock.
            cursor.execute("SAVEPOINT reading")
            try:
                yield
            finally:
                cursor.execute("RELEASE reading")


def add_rows(
    model: type[Model], key: Sequence[str], columns: Sequence[str], rows: Sequence[Sequence[Any]]
) -> None:
    """Insert rows of `key` and `columns`, or add them to those that are there.

    Of `first_ms` the least is kept, and of `last_ms` the greatest.
    """
    table = model._meta.db_table
    least, greatest = ("MIN", "MAX") if connection.vendor == "sqlite" else ("LEAST", "GREATEST")
    merges = {"first_ms": least + "({}, {})", "last_ms": greatest + "({}, {})"}
    updates = ", ".join(
        f"{name} = " + merges.get(name, "{} + {}").format(f"{table}.{name}", f"excluded.{name}")
        for name in columns
    )
    one_row = f"({', '.join(['%s'] * (len(key) + len(columns)))})"
    with connection.cursor() as cursor:
        for start in range(0, len(rows), ROWS_PER_INSERT):
            batch = rows[start : start + ROWS_PER_INSERT]
            cursor.execute(
                f"INSERT INTO {table} ({', '.join([*key, *columns])})"
                f" VALUES {', '.join([one_row] * len(batch))}"
                f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}",
                [value for row in batch for value in row],
            )
