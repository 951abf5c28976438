"""Thousands of ids in one query. SQLite takes only so many parameters, so they are written out."""

from collections.abc import Iterable

from django.db.models.expressions import RawSQL


def written_out(ids: Iterable[int]) -> RawSQL | list[int]:
    """For an `in` lookup, where each parameter would also cost Django 5 µs."""
    return RawSQL(text, []) if (text := _listed(set(ids))) else []


def among(column: str, ids: Iterable[int]) -> str:
    """SQL for `rows.Fixed`."""
    return f"{column} IN ({_listed(ids) or 'NULL'})"


def _listed(ids: Iterable[int]) -> str:
    return ", ".join(map("{:d}".format, ids))
