"""Writes the audit trail. Call it in the transaction that makes the change."""

import os
import pwd
from collections.abc import Mapping

from gogh_web.accounts.audit.models import AuditEntry
from gogh_web.accounts.models import User

GOGH_ITSELF = "GOGH itself"


def record(actor: User | str | None, action: str, subject: str, detail: str = "") -> None:
    """With no `actor` it was done with `gogh-server`. An `action` reads like "node.drain"."""
    name = str(actor) if actor else f"gogh-server, as {_unix_account()}"
    AuditEntry.objects.create(
        actor=_storable(name)[:200],
        action=action,
        subject=_storable(subject)[:300],
        detail=_storable(detail),
    )


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> str:
    """A detail that gives the old and new value of what changed, or "" if nothing did."""
    return "; ".join(
        f"{name}: {_shown(before[name])} → {_shown(value)}"
        for name, value in after.items()
        if value != before[name]
    )


def _shown(value: object) -> str:
    return "none" if value is None or value == "" else str(value)


def _unix_account() -> str:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container that was given a bare uid
        name = f"uid {os.getuid()}"
    sudoer = os.environ.get("SUDO_USER")
    return f"{name} (sudo by {sudoer})" if sudoer else name


def _storable(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, and Postgres takes no NUL."""
    return text.replace("\0", "\\0").encode(errors="backslashreplace").decode()
