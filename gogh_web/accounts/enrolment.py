"""Adding users and projects."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from django.db import transaction

from gogh_web.accounts import names
from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import Project, User
from scheduler.errors import InputError


class UnknownProjectsError(InputError):
    """These `names` could be new projects, or slips. The caller asks which."""

    def __init__(self, unknown: Sequence[str]) -> None:
        known = list(Project.objects.current().values_list("name", flat=True))
        close = sorted(
            {each for name in unknown[:10] for each in get_close_matches(name, known, 1)}
        )
        hint = f" (did you mean {' or '.join(close)}?)" if close else ""
        super().__init__(f"there is no project named {' or '.join(unknown[:10])}{hint}")
        self.names = unknown


@transaction.atomic
def add_user(username: str, *, admin: bool = False, projects: Sequence[str] = ()) -> User:
    """The first project is the user's default. With none, they get one named after them."""
    user = User(username=User.normalize_username(username), is_superuser=admin)
    names.check_new(user, user.username)
    user.set_unusable_password()
    if not projects:
        try:
            names.check_free(Project(), user.username)
        except InputError as refusal:
            raise InputError(f"{refusal}; say which project to join") from None
    joined = [ensure_project(name) for name in projects or [user.username]]
    user.default_project = joined[0]
    user.save()
    user.projects.set(joined)
    return user


@transaction.atomic
def require_projects(actor: User | None, wanted: Iterable[str], *, create: bool) -> None:
    """With `create` it adds the unknown ones, and without it raises UnknownProjectsError.

    A name that no project may take raises a plain InputError.
    """
    known = set(Project.objects.values_list("name", flat=True))
    unknown = [name for name in dict.fromkeys(wanted) if name not in known]
    for name in unknown:
        names.check_new(Project(), name)
    if unknown and not create:
        raise UnknownProjectsError(unknown)
    for name in unknown:
        names.check_free(Project(), name)  # of those that were just added
        record(actor, "project.add", ensure_project(name).name)


def ensure_project(name: str) -> Project:
    """For a name that a person gave, call `require_projects` first."""
    Project(name=name).clean_fields()
    return Project.objects.get_or_create(name=name)[0]


def user_named(username: str) -> User:
    user = User.objects.filter(username=username).first()
    if user is None:
        raise InputError(f"there is no user named {username!r}")
    return user


def project_named(name: str) -> Project:
    project = Project.objects.filter(name=name).first()
    if project is None:
        raise InputError(f"there is no project named {name!r}")
    return project
