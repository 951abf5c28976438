"""Asks before a command creates a project."""

from collections.abc import Sequence

from gogh_web.accounts.enrolment import UnknownProjectsError, require_projects
from gogh_web.infra.console import agrees, tell
from scheduler.errors import InputError


def ask_before_creating(names: Sequence[str]) -> None:
    """A script cannot be asked, so it is told."""
    try:
        require_projects(None, names, create=False)
    except UnknownProjectsError as unknown:
        tell(f"T{str(unknown)[1:]}.")
        wanted = " and ".join(unknown.names)
        if not agrees(f"Create {wanted}?", unattended=True):
            raise InputError("nothing was changed") from None
        tell(f"Creating {wanted}. `gogh-server project` can rename or delete a project.")
