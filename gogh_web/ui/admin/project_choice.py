"""A form that names projects, and asks before it creates one."""

from collections.abc import Sequence

from django import forms

from gogh_web.accounts.enrolment import UnknownProjectsError, require_projects


class AsksBeforeCreating(forms.Form):
    """Its template includes `admin/new_projects.html`."""

    unknown: UnknownProjectsError | None = None

    def may_create(self, names: Sequence[str]) -> bool:
        """False until the admin has agreed to these very names, if any of them is unknown."""
        try:
            require_projects(None, names, create=False)
        except UnknownProjectsError as unknown:
            self.unknown = unknown
            return self.data.get("create") == ",".join(unknown.names)
        return True
