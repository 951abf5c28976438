"""A worker's copy of some rows of a table. Each read asks the database which of them have changed.

Every row has a stamp that the database itself gives it, so no writer has to remember the copy. On
Postgres that is `xmin`, the transaction that wrote this version of the row. SQLite has no such
column, so there it is the row's values as one text.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Generic, TypeVar

from django.db import connection
from django.db.models import QuerySet, TextField
from django.db.models.expressions import RawSQL

from gogh_web.infra import rows
from gogh_web.infra.id_lists import among

Kept = TypeVar("Kept")


class Mirror(Generic[Kept]):
    """Of the rows that `query` gives. The first of their `columns` is `id`.

    Each is kept as a named tuple, or as what `keep` makes of its values.

    A transaction must not read it between two of its own writes to one row.
    """

    def __init__(
        self,
        query: Callable[[], QuerySet[Any]],
        columns: Sequence[str],
        keep: Callable[[Sequence[Any]], Kept] | None = None,
    ) -> None:
        self._query, self._columns, self._keep = query, columns, keep
        self._rows = rows.Fixed(lambda: self._stamped().values_list(*columns, "stamp"))
        self._stamps_sql = functools.cache(self._compose_stamps)
        self._known: tuple[dict[int, str], dict[int, Kept]] = {}, {}

    def read(self) -> Mapping[int, Kept]:
        """By id, in that order. A row that has not changed gives the very same object as before."""
        stamps, kept = self._known
        present = dict(rows.fetch(*self._stamps_sql(connection.vendor)))
        if present == stamps:
            return kept
        kept, last_id = kept.copy(), next(reversed(kept), 0)
        outdated = [pk for pk, stamp in present.items() if stamps.get(pk) != stamp]
        for pk in outdated:
            del present[pk]
        found = self._rows(among("id", outdated) if present else "") if outdated else []
        for row in sorted(found, key=lambda row: row.id):
            present[row.id], kept[row.id] = row.stamp, self._keep(row[:-1]) if self._keep else row
        for pk in kept.keys() - present.keys() if len(kept) > len(present) else ():
            del kept[pk]
        if any(row.id < last_id and row.id not in stamps for row in found):
            kept = {pk: kept[pk] for pk in sorted(kept)}
        self._known = present, kept
        return kept

    def are_unchanged(self, ids: Collection[int]) -> bool:
        """Whether these rows are still as the last `read` found them."""
        if not ids:
            return True
        sql, parameters = self._stamps_sql(connection.vendor)
        found = rows.fetch(f"SELECT * FROM ({sql}) AS stamps WHERE {among('id', ids)}", parameters)
        return dict(found) == {pk: self._known[0].get(pk) for pk in ids}

    def _compose_stamps(self, _vendor: str) -> tuple[str, Sequence[Any]]:
        return self._stamped().values_list("id", "stamp").query.sql_with_params()

    def _stamped(self) -> QuerySet[Any]:
        query = self._query().order_by()
        table = query.model._meta.db_table
        values = ", ".join(f'{table}."{column}"' for column in self._columns)
        stamp = f"{table}.xmin" if connection.vendor == "postgresql" else f"json_array({values})"
        return query.annotate(stamp=RawSQL(stamp, [], TextField()))
