"""Renames and deletes users. The project that a user was given for their own goes with them."""

from django.db import transaction

from gogh_web.accounts import names
from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.models import Project, User
from gogh_web.operations import user_admin
from gogh_web.operations.housekeeping import projects
from scheduler.errors import InputError


@transaction.atomic
def rename(actor: User | None, user: User, name: str) -> list[str]:
    old, name, own_project = user.username, User.normalize_username(name), _own_project(user)
    if name == old:
        return ["Nothing changed."]
    names.check_new(user, name)
    user.username = name
    user.save(update_fields=["username"])
    record(actor, "user.rename", f"{old} → {name}")
    notes = [f"The user {old} is now {name}, and logs in by that name."]
    if own_project:
        try:
            notes += projects.rename(actor, own_project, name)
        except InputError as refusal:
            notes.append(f"Their project keeps its name: {refusal}.")
    return notes


def why_kept(user: User) -> str:
    if not user.jobs.exists():
        return ""
    return (
        f"{user} has had jobs, and their history and bills are kept."
        " Disable the user, and rename them to free the name"
    )


@transaction.atomic
def delete(actor: User | None, user: User) -> list[str]:
    if reason := why_kept(user):
        raise InputError(reason)
    if user == actor:
        raise InputError("you cannot delete yourself. Ask another admin")
    user_admin.keep_an_admin_besides(user)
    own_project = _own_project(user)
    joined = ", ".join(sorted(map(str, user.projects.all()))) or "none"
    record(actor, "user.delete", user.username, f"{user.role}; projects: {joined}")
    User.objects.filter(pk=user.pk).delete()
    notes = [f"The user {user} is deleted."]
    if own_project and not projects.why_kept(own_project):
        notes += projects.delete(actor, own_project)
    return notes


def _own_project(user: User) -> Project | None:
    project = user.projects.filter(name=user.username).first()
    return project if project and project.members.count() == 1 else None
