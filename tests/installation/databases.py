"""Reads and fills a database by its driver alone, so as to share no fault with backups."""

import json
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
from django.apps import apps

AWKWARD_TEXT = "é\t\\N\n'\"%s😀"
# As SQLite stores them. A new kind of column has to be added here.
_AWKWARD = {
    "BigIntegerField": -(2**63),
    "BinaryField": bytes(range(256)),
    "BooleanField": 1,
    "DateTimeField": "2026-03-29 01:59:59.999999",
    "DecimalField": 0.123,
    "DurationField": 2**53 + 1,
    "FloatField": 0.1 + 0.2,
    "IntegerField": -(2**31),
    "JSONField": json.dumps({"big": 2**70, "small": 1e-300, "none": None, "": [AWKWARD_TEXT]}),
    "PositiveBigIntegerField": 2**63 - 1,
    "PositiveIntegerField": 2**31 - 1,
    "PositiveSmallIntegerField": 2**15 - 1,
    "TextField": AWKWARD_TEXT,
}


@contextmanager
def opened(place):
    """`place` is a Postgres URL, or the path of an SQLite file."""
    if isinstance(place, str):
        database = psycopg.connect(place, autocommit=True)
    else:
        database = sqlite3.connect(place, isolation_level=None, timeout=10)
    with closing(database):
        yield database


def table_names(database):
    query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    if isinstance(database, sqlite3.Connection):
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'sqlite_sequence'"
    return {name for (name,) in database.execute(query)}


def contents(place):
    """Each table's rows, in a form that is the same for both databases."""
    with opened(place) as database:
        # An earlier release's database may have a table that has since been dropped.
        models = apps.get_models(include_auto_created=True)
        names = table_names(database) & {model._meta.db_table for model in models}
        return {name: _rows(database, name) for name in names}


def fill_empty_tables(path):
    """Give every table a row, those of models that are added later too."""
    with opened(path) as database:
        for model in apps.get_models(include_auto_created=True):
            _some_key(database, model)


def _some_key(database, model):
    table = model._meta.db_table
    query = f'SELECT MAX("{model._meta.pk.column}") FROM {table}'
    if database.execute(query).fetchone()[0] is None:
        fields = [field for field in model._meta.concrete_fields if field != model._meta.auto_field]
        columns = ", ".join(f'"{field.column}"' for field in fields)
        values = [_value_for(database, field) for field in fields]
        marks = ", ".join("?" * len(values))
        database.execute(f"INSERT INTO {table} ({columns}) VALUES ({marks})", values)
    return database.execute(query).fetchone()[0]


def _value_for(database, field):
    if field.is_relation:
        return None if field.null else _some_key(database, field.related_model)
    if field.get_internal_type() == "CharField":
        return AWKWARD_TEXT[: field.max_length]
    return _AWKWARD[field.get_internal_type()]


def _rows(database, table):
    models = {model._meta.db_table: model for model in apps.get_models(include_auto_created=True)}
    fields = models[table]._meta.concrete_fields
    kinds = {field.column: field.get_internal_type() for field in fields}
    columns = [each[0] for each in database.execute(f"SELECT * FROM {table} LIMIT 0").description]
    selected = [
        f'CAST("{name}" AS text)' if kinds.get(name) == "JSONField" else f'"{name}"'
        for name in columns
    ]
    rows = [
        {name: _plain(value, kinds.get(name)) for name, value in zip(columns, row, strict=True)}
        for row in database.execute(f"SELECT {', '.join(selected)} FROM {table}")
    ]
    return {row[models[table]._meta.pk.column]: row for row in rows}


def _plain(value, kind):
    if isinstance(value, str) and kind == "JSONField":
        return [json.loads(value)]  # in a list, since JSON's null is not SQL's
    if isinstance(value, str) and kind == "DateTimeField":
        return datetime.fromisoformat(value).replace(tzinfo=UTC)
    if isinstance(value, timedelta):
        return value // timedelta(microseconds=1)
    return float(value) if isinstance(value, Decimal) else value
