"""Which account is a person's at the provider. A name or an e-mail address never decides that."""

from contextlib import suppress
from dataclasses import dataclass

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db import IntegrityError, transaction

from gogh_web.accounts.audit.trail import record
from gogh_web.accounts.enrolment import add_user
from gogh_web.accounts.models import Project, SsoIdentity, User, plain_name
from scheduler.errors import InputError

_ADVICE = (
    "If you have an account here, log in by password or link, and connect single sign-on on your "
    "account page. Otherwise ask an admin for one."
)


@dataclass(frozen=True)
class Person:
    """Whom the provider vouches for. Only `issuer` and `subject` say who that is."""

    issuer: str
    subject: str
    suggested_name: str
    verified_email: str


def user_for(person: Person) -> User:
    """The account that they have connected, or a new one if the site gives those out."""
    identity = SsoIdentity.objects.filter(issuer=person.issuer, subject=person.subject).first()
    user = identity.user if identity else _sign_up(person)
    if not user.is_active:
        raise InputError(f"Your account, {user}, is not enabled. Ask an admin to enable it.")
    return user


def connect(user: User, person: Person) -> None:
    try:
        with transaction.atomic():
            _, is_new = SsoIdentity.objects.get_or_create(
                user=user, issuer=person.issuer, subject=person.subject
            )
            if is_new:
                record(user, "user.connect_sso", user.username, _described(person))
    except IntegrityError:
        raise InputError(
            "That identity is connected to another account, or your account to another identity. "
            "Disconnect it there first."
        ) from None


def _sign_up(person: Person) -> User:
    if settings.OIDC_NEW_USERS == "none":
        raise InputError(f"No account is connected to this identity. {_ADVICE}")
    name = person.suggested_name
    taken = f"The name {name} is taken. {_ADVICE}"
    try:
        # Plain ASCII, so that nobody passes for someone else by a letter that looks the same.
        if not (name.isascii() and name.isprintable()):
            raise ValidationError("not plain")
        plain_name(name)
        namesakes = User.objects.filter(username__iexact=name)
        if namesakes.exists() or Project.objects.filter(name__iexact=name).exists():
            raise InputError(taken)
        return _add(person)
    except ValidationError:
        raise InputError(f"The provider gave no name that can be used here. {_ADVICE}") from None
    except IntegrityError:
        raise InputError(taken) from None


@transaction.atomic
def _add(person: Person) -> User:
    user = add_user(person.suggested_name)
    user.is_active = settings.OIDC_NEW_USERS == "all"
    with suppress(ValidationError):
        validate_email(person.verified_email)
        user.email = person.verified_email if len(person.verified_email) <= 254 else ""
    user.save()
    SsoIdentity.objects.create(user=user, issuer=person.issuer, subject=person.subject)
    record(user, "user.sign_up", user.username, f"{user.role}; {_described(person)}")
    return user


def _described(person: Person) -> str:
    return f"subject {person.subject} at {person.issuer}"
