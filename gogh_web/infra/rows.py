"""Reads and writes rows for reports, rounds, submissions and the API's list of jobs.

There the ORM takes longer to compose a statement than the database does to run it. The readers
here use Django's private compiler, so use the ORM wherever no measurement shows a gain.
"""

import functools
import json
from collections import defaultdict, namedtuple
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized
from datetime import datetime
from types import SimpleNamespace
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Expression, Field, Model, QuerySet
from django.db.models.base import ModelState
from django.db.models.query import ModelIterable

Row = TypeVar("Row", bound=Model)

# SQLite takes no more in one statement.
_MOST_PARAMETERS = 32_766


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


def prepared(compose: Callable[..., QuerySet[Any, Any]]) -> Callable[..., list[Any]]:
    """Decorates a function that gives a query, to compose it only once. A call returns its rows.

    The function gets placeholders, so it may only compare columns with its arguments. Those are
    numbers or text. The query gives whole instances of one model, or else a `values_list`.
    """

    @functools.cache
    def composed(_vendor: str, count: int) -> tuple[_Statement, type[Model] | None]:
        query: Any = compose(*map(_Argument, range(count)))
        return _Statement(query), query.model if query._iterable_class is ModelIterable else None

    @functools.wraps(compose)
    def run(*arguments: float | str | None) -> list[Any]:
        statement, model = composed(connections[DEFAULT_DB_ALIAS].vendor, len(arguments))
        found = statement.read(statement.sql, (), arguments)
        if model is None:
            return list(map(statement.row._make, found))
        return [_instance(model, statement.names, row) for row in found]

    return run


class _Argument(Expression):
    def __init__(self, index: int) -> None:
        super().__init__(Field())
        self.index = index

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, list[Any]]:
        return "%s", [self]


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

    def read(
        self, sql: str, parameters: Sequence[Any], arguments: Sequence[Any] = ()
    ) -> list[list[Any]]:
        own = (arguments[one.index] if type(one) is _Argument else one for one in self._parameters)
        connection = connections[DEFAULT_DB_ALIAS]
        found = list(map(list, fetch(sql, [*own, *parameters])))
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


def attached(owner: Model, name: str) -> Iterable[Any]:
    """As `.all()` of one of its relations, which builds a manager even for rows that were read."""
    known = vars(owner).get("_prefetched_objects_cache", ())
    return known[name] if name in known else getattr(owner, name).all()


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
            changed, names = {}, set[str]()
            for row, old in watched:
                if (new := vars(row)) != old:
                    changed[row.pk] = row
                    names.update(name for name in columns - names if new[name] != old[name])
            if names:
                update(model, list(changed.values()), sorted(names))
        self._as_read.clear()


def insert(new: Sequence[Model]) -> None:
    """Like `bulk_create`, for rows of one model that hold plain values. It sets their ids."""
    if not new:
        return
    connection, meta = connections[DEFAULT_DB_ALIAS], new[0]._meta
    fields: list[Any] = [field for field in meta.concrete_fields if field is not meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    most = _MOST_PARAMETERS // len(fields)
    for batch in (new[start : start + most] for start in range(0, len(new), most)):
        values = []
        for row in batch:
            row._prepare_related_fields_for_save("insert")  # type: ignore[attr-defined]
            values += [one.get_db_prep_save(vars(row)[one.attname], connection) for one in fields]
        each = ", ".join([f"({places(fields)})"] * len(batch))
        ids = fetch(f"INSERT INTO {meta.db_table} ({columns}) VALUES {each} RETURNING id", values)
        for row, (pk,) in zip(batch, sorted(ids), strict=True):
            row.pk, row._state.adding, row._state.db = pk, False, DEFAULT_DB_ALIAS


def update_where(model: type[Model], equal: Mapping[str, Any], **changes: Any) -> int:
    """Like `filter(**equal).update(**changes)`, for the model's own columns and plain values."""
    connection, values = connections[DEFAULT_DB_ALIAS], []

    def term(name: str, value: Any, if_null: str) -> str:
        field: Any = model._meta.get_field(name)
        if value is None:
            return f'"{field.column}" {if_null}'
        values.append(field.get_db_prep_save(value, connection))
        return f'"{field.column}" = %s'

    assignments = ", ".join(term(name, value, "= NULL") for name, value in changes.items())
    conditions = " AND ".join(term(name, value, "IS NULL") for name, value in equal.items())
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {model._meta.db_table} SET {assignments} WHERE {conditions}", values
        )
        return cursor.rowcount


def update(model: type[Model], rows: Sequence[Model], names: Sequence[str]) -> None:
    """Write these fields of these rows. Each must be named as its column is."""
    if rows:
        is_postgres = connections[DEFAULT_DB_ALIAS].vendor == "postgresql"
        (_update_from_json if is_postgres else _update_each)(model, rows, names)


def update_by_id(model: type[Model], changes: Mapping[int, Mapping[str, Any]]) -> None:
    """Like `update`, with no instances. Every row has new values for the same fields."""
    given: list[Any] = [SimpleNamespace(id=pk, pk=pk, **values) for pk, values in changes.items()]
    update(model, given, list(next(iter(changes.values()), ())))


def _update_from_json(model: type[Model], rows: Sequence[Model], names: Sequence[str]) -> None:
    table = model._meta.db_table
    assignments = ", ".join(f'"{name}" = given."{name}"' for name in names)
    records = [{name: vars(row)[name] for name in ("id", *names)} for row in rows]
    ids = "{" + ",".join(str(row.pk) for row in rows) + "}"
    with connections[DEFAULT_DB_ALIAS].cursor() as cursor:
        # Without the list of ids, the planner would expect many rows, and scan the table.
        cursor.execute(
            f"UPDATE {table} SET {assignments}"
            f" FROM json_populate_recordset(NULL::{table}, %s) AS given"
            f" WHERE {table}.id = given.id AND {table}.id = ANY(%s)",
            [json.dumps(records, default=datetime.isoformat), ids],
        )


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
