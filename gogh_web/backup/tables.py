"""A site's tables as its applied migrations left them, and their rows as JSON can hold them."""

import base64
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from datetime import timedelta
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.migrations.loader import MigrationLoader
from django.db.models.functions import Cast

from gogh_web.backup.archive import Row

_MICROSECOND = timedelta(microseconds=1)
_NATIVE = (
    *(models.IntegerField, models.FloatField, models.BooleanField),
    *(models.CharField, models.TextField, models.JSONField),
)
_UNBOUNDED = (models.BinaryField, models.TextField, models.JSONField)
_ROWS_PER_FETCH = 2000

Migration = tuple[str, str]
Conversion = Callable[[Any], Any]


class Table:
    """A JSON column travels as its text, which keeps JSON's null apart from SQL's."""

    def __init__(self, model: type[models.Model]) -> None:
        self.model = model
        self.name = model._meta.db_table
        self.fields = list(model._meta.local_concrete_fields)
        self.columns = [str(field.column) for field in self.fields]

    def has_rows(self) -> bool:
        return self.model._base_manager.exists()

    def read(self) -> Generator[Row, None, None]:
        selected = [
            Cast(field.attname, models.TextField())
            if isinstance(field, models.JSONField)
            else field.attname
            for field in self.fields
        ]
        is_unbounded = any(isinstance(field, _UNBOUNDED) for field in self.fields)
        rows = self.model._base_manager.order_by("pk").values_list(*selected)
        fetched: Any = _one_by_one(rows) if is_unbounded else rows.iterator(_ROWS_PER_FETCH)
        # Else a traceback would keep the cursor open, and the connection busy.
        with closing(fetched):
            yield from converted(map(list, fetched), [_encoder(field) for field in self.fields])

    def decoders(self) -> list[Conversion | None]:
        """For each column, what turns the archive's value into the database driver's."""
        return [_decoder(field) for field in self.fields]

    def last_id(self) -> int | None:
        """It can be above every row's, if the newest were deleted."""
        if not self.model._meta.auto_field:
            return None
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("SELECT MAX(seq) FROM sqlite_sequence WHERE name = %s", [self.name])
            else:
                sequence = "pg_get_serial_sequence(%s, %s)"
                cursor.execute(f"SELECT pg_sequence_last_value({sequence})", self._id_column())
            (issued,) = cursor.fetchone()
        highest = self.model._base_manager.aggregate(pk=models.Max("pk", default=0))["pk"]
        return max(issued or 0, highest)

    def go_on_after(self, last_id: int) -> None:
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [self.name])
                cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [self.name, last_id])
            elif last_id > 0:
                statement = "SELECT setval(pg_get_serial_sequence(%s, %s), %s)"
                cursor.execute(statement, [*self._id_column(), last_id])

    def _id_column(self) -> list[str]:
        return [connection.ops.quote_name(self.name), str(self.model._meta.pk.column)]


def tables_after(loader: MigrationLoader, migrations: Iterable[Migration]) -> list[Table]:
    """These may be an older release's, which today's models would misread."""
    apps = loader.project_state(sorted(migrations)).apps
    stored = [model for model in apps.get_models(include_auto_created=True) if model._meta.managed]
    tables = [Table(model) for model in stored if not model._meta.proxy]
    return sorted(tables, key=lambda table: table.name)


def converted(
    rows: Iterable[list[Any]], conversions: list[Conversion | None]
) -> Iterator[list[Any]]:
    steps = [(index, convert) for index, convert in enumerate(conversions) if convert]
    for row in rows:
        for index, convert in steps:
            if row[index] is not None:
                row[index] = convert(row[index])
        yield row


def _one_by_one(rows: models.QuerySet[Any, Any]) -> Iterator[Any]:
    """For rows that may be large. On Postgres, a cursor would take a round trip for each."""
    if connection.vendor != "postgresql":
        yield from rows.iterator(1)
        return
    with connection.cursor() as cursor, connection.wrap_database_errors:
        yield from cursor.stream(*rows.query.sql_with_params())


def _encoder(field: models.Field) -> Conversion | None:
    if isinstance(field, models.ForeignKey):
        return _encoder(field.target_field)
    if isinstance(field, models.BinaryField):
        return lambda data: base64.b64encode(data).decode()
    if isinstance(field, models.DurationField):
        return lambda duration: duration // _MICROSECOND
    return None if isinstance(field, _NATIVE) else str


def _decoder(field: models.Field) -> Conversion | None:
    if isinstance(field, models.ForeignKey):
        return _decoder(field.target_field)
    if isinstance(field, models.BinaryField):
        return base64.b64decode
    # Each use of `connection` itself would look the thread's one up again.
    database = connections[DEFAULT_DB_ALIAS]
    if isinstance(field, models.DurationField):
        return lambda count: field.get_db_prep_save(count * _MICROSECOND, database)
    if isinstance(field, _NATIVE):
        return None
    return lambda text: field.get_db_prep_save(field.to_python(text), database)
