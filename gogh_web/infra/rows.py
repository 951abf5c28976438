"""Reads and writes rows for an agent's report, a round's snapshot and the API's list of jobs.

There the ORM takes longer to compose a statement than the database does to run it. The readers
here use Django's private compiler, so use the ORM wherever no measurement shows a gain.
"""

import functools
import json
from collections import defaultdict, namedtuple
from collections.abc import Callable, Collection, Iterable, Sequence, Sized
from datetime import datetime
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model, QuerySet
from django.db.models.base import ModelState

Row = TypeVar("Row", bound=Model)


class Fixed:
    """Decorates a function that gives the same `values_list` every time, to compose it only once.

    A call returns its rows as named tuples. `where` is SQL about their columns, which narrows them.
    """

    def __init__(self, compose: Callable[[], QuerySet[Any, Any]]) -> None:
        self._compose = compose
        self._by_vendor: dict[str, _Statement] = {}

    def __call__(self, where: str = "", parameters: Sequence[Any] = ()) -> list[Any]:
        vendor = connections[DEFAULT_DB_ALIAS].vendor
        if vendor not in self._by_vendor:
            self._by_vendor[vendor] = _Statement(self._compose())
        statement = self._by_vendor[vendor]
        sql = f"SELECT * FROM ({statement.sql}) AS fixed WHERE {where}" if where else statement.sql
        return list(map(statement.row._make, statement.read(sql, parameters)))


class _Statement:
    def __init__(self, query: QuerySet[Any, Any]) -> None:
        compiler: Any = query.query.get_compiler(DEFAULT_DB_ALIAS)
        self.sql, self._parameters = compiler.as_sql()
        columns = [column for column, _, _ in compiler.select]
        self.names = [alias or column.target.attname for column, _, alias in compiler.select]
        self.row: Any = namedtuple("Row", self.names)  # type: ignore[misc]
        self._conversions = [
            (index, convert, column)
            for index, (converters, column) in compiler.get_converters(columns).items()
            for convert in converters
        ]

    def read(self, sql: str, parameters: Sequence[Any]) -> list[list[Any]]:
        connection = connections[DEFAULT_DB_ALIAS]
        found = list(map(list, fetch(sql, [*self._parameters, *parameters])))
        for index, convert, column in self._conversions:
            for row in found:
                row[index] = convert(row[index], column, connection)
        return found


@functools.cache
def _all_of(model: type[Model], _vendor: str) -> _Statement:
    return _Statement(model._base_manager.order_by())


def select(
    model: type[Row],
    values: Collection[object],
    by: str = "id",
    *,
    lock: bool = False,
    skip_locked: bool = False,
) -> list[Row]:
    """The rows whose column `by` has one of these few values, by id, and locked in that order."""
    if not values:
        return []
    connection = connections[DEFAULT_DB_ALIAS]
    statement = _all_of(model, connection.vendor)
    sql = f"{statement.sql} WHERE {by} IN ({places(values)}) ORDER BY id"
    if lock and connection.features.has_select_for_update:
        sql += " FOR NO KEY UPDATE" + " SKIP LOCKED" * skip_locked
    found = statement.read(sql, list(values))
    return [_instance(model, statement.names, row) for row in found]


def _instance(model: type[Row], names: Sequence[str], values: Sequence[Any]) -> Row:
    """As `from_db` gives it, which sets each field through its descriptor."""
    row, state = model.__new__(model), ModelState()
    state.adding, state.db = False, DEFAULT_DB_ALIAS
    vars(row).update(zip(names, values, strict=True), _state=state)
    return row


def by_id(model: type[Row], ids: Iterable[int | None], *, lock: bool = False) -> dict[int, Row]:
    return {row.pk: row for row in select(model, set(ids) - {None}, lock=lock)}


def attach(owners: Sequence[Model], name: str) -> list[Any]:
    """Like `prefetch_related` of one relation, for a page of rows. Returns the related rows.

    Where each owner has many, `.all()` then gives a plain list of them, by id.
    """
    if not owners:
        return []
    relation: Any = owners[0]._meta.get_field(name)
    if relation.many_to_one:
        found = by_id(relation.related_model, (vars(row)[relation.attname] for row in owners))
        for row in owners:
            relation.set_cached_value(row, found.get(vars(row)[relation.attname]))
        return list(found.values())
    key, by_pk = relation.field, {row.pk: row for row in owners}
    for row in owners:
        vars(row).setdefault("_prefetched_objects_cache", {})[name] = []
    related = select(relation.related_model, by_pk, key.column)
    for row in related:
        owner = by_pk[vars(row)[key.attname]]
        key.set_cached_value(row, owner)
        vars(owner)["_prefetched_objects_cache"][name].append(row)
    return related


def fetch(sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def places(values: Sized) -> str:
    return ", ".join(["%s"] * len(values))


class Edits:
    """Saves what changed of many rows, in a statement per table.

    The caller holds locks that keep others from writing the columns that it changes.
    """

    def __init__(self) -> None:
        self._as_read: dict[type[Model], list[tuple[Model, dict[str, Any]]]] = defaultdict(list)

    def watch(self, rows: Iterable[Model]) -> None:
        """Changes show only where a field is assigned, not where its value is changed in place."""
        for row in rows:
            self._as_read[type(row)].append((row, vars(row).copy()))

    def save(self) -> None:
        for model, watched in self._as_read.items():
            columns = {field.attname for field in model._meta.concrete_fields}
            changed, names = {}, set()
            for row, old in watched:
                if (new := vars(row)) != old:
                    changed[row.pk] = row
                    names.update(name for name in columns - names if new[name] != old[name])
            if names:
                update(model, list(changed.values()), sorted(names))
        self._as_read.clear()


def update(model: type[Model], rows: Sequence[Model], names: Sequence[str]) -> None:
    """Write these fields of these rows. Each must be named as its column is."""
    if rows:
        is_postgres = connections[DEFAULT_DB_ALIAS].vendor == "postgresql"
        (_update_from_json if is_postgres else _update_each)(model, rows, names)


def _update_from_json(model: type[Model], rows: Sequence[Model], names: Sequence[str]) -> None:
    table = model._meta.db_table
    assignments = ", ".join(f'"{name}" = given."{name}"' for name in names)
    records = [{name: vars(row)[name] for name in ("id", *names)} for row in rows]
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        # Without the list of ids, the planner would expect many rows, and scan the table.
        cursor.execute(
            f"UPDATE {table} SET {assignments}"
            f" FROM json_populate_recordset(NULL::{table}, %s) AS given"
            f" WHERE {table}.id = given.id AND {table}.id = ANY(%s)",
            [json.dumps(records, default=_as_text), "{" + ",".join(str(r.pk) for r in rows) + "}"],
        )


def _as_text(value: datetime | bytes) -> str:
    return value.isoformat() if isinstance(value, datetime) else f"\\x{value.hex()}"


def _update_each(model: type[Model], rows: Sequence[Model], names: Sequence[str]) -> None:
    connection = connections[DEFAULT_DB_ALIAS]
    fields: list[Any] = [model._meta.get_field(name) for name in (*names, "id")]
    assignments = ", ".join(f'"{name}" = %s' for name in names)
    values = [
        [field.get_db_prep_save(vars(row)[field.attname], connection) for field in fields]
        for row in rows
    ]
    with connection.cursor() as cursor:
        cursor.executemany(f"UPDATE {model._meta.db_table} SET {assignments} WHERE id = %s", values)
