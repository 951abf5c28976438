"""Thousands of ids in one query."""

from collections.abc import Iterable

from django.db.models.expressions import RawSQL


def written_out(ids: Iterable[int]) -> RawSQL | list[int]:
    """For an `in` lookup. SQLite takes only so many parameters, and each costs Django 5 µs."""
    text = ", ".join([f"{each:d}" for each in set(ids)])
    return RawSQL(text, []) if text else []
