"""The rule for new names of users, projects, nodes and partitions. Stored names are not checked."""

import re
import unicodedata
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model

from gogh_web.accounts.models import plain_name
from scheduler.errors import InputError
from scheduler.formats.text_files import quoted


def check_new(row: Model, name: str) -> None:
    """Raises InputError unless this user, project or node, stored or not, may take the name."""
    column: Any = row._meta.get_field(_column(row))
    try:
        plain_name(name)
        column.run_validators(name)
    except ValidationError as refusal:
        joined = "-".join(name.lower().split())
        advice = f" Try {joined}." if re.fullmatch(plain_name.regex, joined[:100]) else ""
        raise InputError(
            f"{quoted(name)} cannot be a {row._meta.model_name}'s name. "
            f"{refusal.messages[0]}{advice * (joined != name.lower())}".rstrip(".")
        ) from None
    check_free(row, name)


def check_free(row: Model, name: str) -> None:
    """Raises InputError if another row has the name, in any case."""
    others = type(row)._default_manager.exclude(pk=row.pk).values_list(_column(row), flat=True)
    # Not in SQL, since SQLite knows the cases of ASCII letters only.
    alike = [other for other in others if _folded(other) == _folded(name)]
    kind = row._meta.model_name
    if name in alike:
        raise InputError(f"a {kind} named {name} already exists")
    if alike:
        raise InputError(
            f"a {kind} named {alike[0]} already exists, and {name} differs from that only in case"
        )


def _column(row: Model) -> str:
    return getattr(row, "USERNAME_FIELD", "name")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
