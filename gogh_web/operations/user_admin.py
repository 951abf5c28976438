"""What admins do to users and projects, from a page, the API or the shell. Each is audited.

The `actor` is the admin, or None for `gogh-server`. A refusal is an InputError or Django's
ValidationError, and changes nothing.
"""

import re
from collections.abc import Sequence

from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from gogh_web.accounts import enrolment, names
from gogh_web.accounts.audit.trail import differences, record
from gogh_web.accounts.models import ApiToken, LoginLink, Project, User
from gogh_web.cluster import access
from gogh_web.cluster.models import Node
from gogh_web.jobs import transitions
from gogh_web.jobs.models import Job
from gogh_web.tasks import dispatch, registry
from scheduler.errors import InputError

# Wider than useradd's rule: directories hand out names like 1234567, a@example.org and LAB\a.
_UNIX_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@+\\-]{0,63}")


@transaction.atomic
def add_user(
    actor: User | None,
    username: str,
    *,
    admin: bool = False,
    projects: Sequence[str] = (),
    create_projects: bool = False,
    unix_name: str = "",
    email: str = "",
) -> User:
    names.check_new(User(), User.normalize_username(username))
    enrolment.require_projects(actor, projects, create=create_projects)
    user = enrolment.add_user(username, admin=admin, projects=projects)
    for project in user.projects.all():
        _check_not_retired(project)
    joined = ", ".join(project.name for project in user.projects.order_by("name"))
    record(actor, "user.add", user.username, f"{user.role}; projects: {joined}")
    map_user(actor, user, unix_name)
    set_email(actor, user, email)
    return user


@transaction.atomic
def change_user(
    actor: User | None,
    user: User,
    *,
    unix_name: str | None = None,
    email: str | None = None,
    default_project: Project | None = None,
    admin: bool | None = None,
    active: bool | None = None,
) -> None:
    """What is None stays as it is."""
    if unix_name is not None:
        map_user(actor, user, unix_name)
    if email is not None:
        set_email(actor, user, email)
    if default_project is not None:
        set_default_project(actor, user, default_project)
    if admin is not None:
        set_admin(actor, user, admin)
    if active is not None:
        set_active(actor, user, active)


def check_unix_name(name: str) -> None:
    """Only a node knows uids, so it is the agent that refuses root under another name."""
    if name.lower() == "root" or set(name) == {"0"}:
        raise ValidationError("Jobs never run as root: choose the user's own Unix account.")
    if name and not _UNIX_NAME.fullmatch(name):
        raise ValidationError(f"{name!r} is not the name of a Unix account.")


@transaction.atomic
def map_user(actor: User | None, user: User, unix_name: str) -> None:
    """An empty name takes the mapping away."""
    check_unix_name(unix_name)
    if _change(actor, "user.map" if unix_name else "user.unmap", user, unix_name=unix_name):
        dispatch.request(registry.ALLOCATE)


def warnings_about(user: User) -> list[str]:
    """What an admin who has just added or changed the user should know."""
    return list(filter(None, [shared_account_warning(user), no_node_warning(user)]))


def no_node_warning(user: User) -> str:
    if not user.is_active or access.nodes_open_to(user).in_service().exists():
        return ""
    kinds = set(Node.objects.in_service().values_list("switches_users", flat=True))
    remedies = {
        True: f"give them a Unix account (gogh-server user map {user} ACCOUNT)",
        False: f"allow them on a node (the Nodes page, or gogh-server node allow NODE {user})",
    }
    remedy = ", or ".join(text for kind, text in remedies.items() if kind in kinds)
    return f"No node will run the jobs of {user} until you {remedy or 'add a node that runs jobs'}."


def shared_account_warning(user: User) -> str:
    others = User.objects.filter(unix_name=user.unix_name).exclude(pk=user.pk).order_by("username")
    if not user.unix_name or not others:
        return ""
    return (
        f"{user.unix_name} is also the Unix account of {', '.join(map(str, others))}: "
        "their jobs can read each other's files."
    )


@transaction.atomic
def set_email(actor: User | None, user: User, email: str) -> None:
    User._meta.get_field("email").clean(email, user)
    _change(actor, "user.email", user, email=email)


@transaction.atomic
def set_admin(actor: User | None, user: User, admin: bool) -> None:
    if not admin:
        keep_an_admin_besides(user)
        # Or their jobs would go on starting as whoever ran `up`, which may be root.
        Node.objects.filter(first_admin=user).update(first_admin=None)
    if User.objects.filter(pk=user.pk, is_superuser=not admin).update(is_superuser=admin):
        record(actor, "user.promote" if admin else "user.demote", user.username)
    user.is_superuser = admin


@transaction.atomic
def set_active(actor: User | None, user: User, active: bool) -> None:
    """A disabled user's running jobs go on, and their queued ones wait."""
    if not active:
        keep_an_admin_besides(user)
        _withdraw_credentials(user)
    if User.objects.filter(pk=user.pk, is_active=not active).update(is_active=active):
        record(actor, "user.enable" if active else "user.disable", user.username)
        dispatch.request(registry.ALLOCATE)
    user.is_active = active


@transaction.atomic
def cancel_jobs(actor: User | None, user: User) -> int:
    live = list(Job.objects.live().filter(user=user).values_list("pk", flat=True))
    job_ids = transitions.cancel_all(live, actor or User(username="an admin"))
    if job_ids:
        record(actor, "user.cancel_jobs", user.username, f"jobs {', '.join(map(str, job_ids))}")
    return len(job_ids)


@transaction.atomic
def issue_link(actor: User | None, user: User, base_url: str) -> str:
    record(actor, "user.link", user.username)
    return LoginLink.issue(user, base_url)


@transaction.atomic
def issue_token(actor: User | None, user: User) -> str:
    token, secret = ApiToken.issue(user, "gogh-server")
    record(actor, "user.token", user.username, f"token {token.pk}")
    return secret


def usable_tokens() -> QuerySet[ApiToken]:
    tokens = ApiToken.objects.filter(revoked_at=None).select_related("user")
    return tokens.order_by("user__username", "-pk")


@transaction.atomic
def revoke_token(actor: User | None, token: ApiToken) -> None:
    if ApiToken.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        record(actor, "user.revoke_token", token.user.username, f"token {token.pk}")


@transaction.atomic
def disconnect_sso(actor: User | None, user: User) -> None:
    if user.identities.all().delete()[0]:
        record(actor, "user.disconnect_sso", user.username)


@transaction.atomic
def set_default_project(actor: User | None, user: User, project: Project) -> None:
    if not user.usable_projects().contains(project):
        raise InputError(f"{user} is not a member of {project}")
    _check_not_retired(project)
    _change(actor, "user.default_project", user, default_project=project)


def take_other_default(actor: User | None, user: User) -> Project | None:
    """For a user whose default project is gone: the first of their others, if they have one."""
    if successor := user.projects.current().order_by("name").first():
        set_default_project(actor, user, successor)
    return successor


@transaction.atomic
def add_members(
    actor: User | None, name: str, users: Sequence[User], *, create: bool = False
) -> Project:
    enrolment.require_projects(actor, [name], create=create)
    project = enrolment.project_named(name)
    _check_not_retired(project)
    for user in users:
        if not project.members.contains(user):
            project.members.add(user)
            record(actor, "project.add_member", name, user.username)
            if user.default_project not in set(user.usable_projects().current()):
                set_default_project(actor, user, project)
    return project


@transaction.atomic
def remove_members(actor: User | None, project: Project, users: Sequence[User]) -> None:
    """Whoever leaves their default project gets another of theirs as the default, if any."""
    for user in users:
        if project.members.contains(user):
            project.members.remove(user)
            record(actor, "project.remove_member", project.name, user.username)
            if user.default_project_id == project.pk:
                take_other_default(actor, user)


def _check_not_retired(project: Project) -> None:
    if project.retired_at:
        raise InputError(f"the project {project} is retired. Restore it, or choose another")


def _change(actor: User | None, action: str, user: User, **fields: object) -> bool:
    stored = User.objects.select_for_update(no_key=True).get(pk=user.pk)
    detail = differences({name: getattr(stored, name) for name in fields}, fields)
    if detail:
        User.objects.filter(pk=user.pk).update(**fields)
        record(actor, action, user.username, detail)
    user.refresh_from_db(fields=list(fields))
    return bool(detail)


def keep_an_admin_besides(user: User) -> None:
    # The lock keeps two admins from each removing the other at once.
    admins = User.objects.select_for_update(no_key=True).filter(is_superuser=True, is_active=True)
    if list(admins.order_by("pk")) == [user]:
        raise InputError(f"{user} is the last admin; make someone else an admin first")


def _withdraw_credentials(user: User) -> None:
    """For good, so that enabling the user again revives no stolen token, link or session."""
    now = timezone.now()
    user.tokens.filter(revoked_at=None).update(revoked_at=now)
    LoginLink.objects.filter(user=user).delete()
    for session in Session.objects.filter(expire_date__gt=now):
        if session.get_decoded().get("_auth_user_id") == str(user.pk):
            session.delete()
