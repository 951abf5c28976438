"""Users, their projects, and their ways in: API tokens, login links and single sign-on."""

from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import AbstractUser
from django.core.validators import RegexValidator
from django.db import models
from django.urls import reverse
from django.utils import timezone

from gogh_web.accounts.secrets import digest_of, new_secret
from gogh_web.infra import rows

LOGIN_LINK_LIFETIME = timedelta(hours=24)

plain_name = RegexValidator(
    r"\A\w[\w.@+-]*\Z", "A name has letters, digits and . @ + - _ only, and starts with a letter."
)


class ProjectQuerySet(models.QuerySet["Project"]):
    def current(self) -> "ProjectQuerySet":
        return self.filter(retired_at=None)


class Project(models.Model):
    """A retired one takes no new jobs or members. Its members still see its jobs and bills."""

    name = models.CharField(max_length=64, unique=True, validators=[plain_name])
    retired_at = models.DateTimeField(null=True, blank=True)

    objects = ProjectQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name


class User(AbstractUser):
    """An admin is a superuser. Agents that run as root start their jobs as `unix_name`."""

    unix_name = models.CharField(max_length=64, blank=True)
    projects = models.ManyToManyField(Project, related_name="members")
    default_project = models.ForeignKey(Project, models.PROTECT, null=True, related_name="+")

    @property
    def role(self) -> str:
        return "disabled" if not self.is_active else "admin" if self.is_superuser else "user"

    def usable_projects(self) -> ProjectQuerySet:
        """Retired ones too, for their history. Jobs go only to the `current` ones."""
        projects = Project.objects.all() if self.is_superuser else self.projects.all()
        return projects.order_by("name")

    def usable_project(self, project_id: int | None) -> Project | None:
        if self.is_superuser:
            return next(iter(rows.by_id(Project, [project_id]).values()), None)
        return next(iter(_project_with_member(project_id, self.pk)), None)


@rows.prepared
def _project_with_member(project_id: int, user_id: int) -> ProjectQuerySet:
    return Project.objects.filter(pk=project_id, members=user_id)


class ApiToken(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(default=timezone.now)
    revoked_at = models.DateTimeField(null=True)

    @classmethod
    def issue(cls, user: User, name: str) -> tuple["ApiToken", str]:
        """A new token and its secret, which cannot be read again."""
        secret = new_secret("gogh")
        return cls.objects.create(user=user, name=name, digest=digest_of(secret)), secret

    @classmethod
    def usable(cls) -> "models.QuerySet[ApiToken]":
        return cls.objects.filter(revoked_at=None, user__is_active=True)

    @classmethod
    def find(cls, secret: str) -> "ApiToken | None":
        found = _usable_token(digest_of(secret))
        rows.attach(found, "user")
        return found[0] if found else None

    def revoke(self) -> None:
        ApiToken.objects.filter(pk=self.pk, revoked_at=None).update(revoked_at=timezone.now())


@rows.prepared
def _usable_token(digest: str) -> "models.QuerySet[ApiToken]":
    return ApiToken.usable().filter(digest=digest)


class LoginLink(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    @classmethod
    def issue(cls, user: User, base_url: str = "") -> str:
        """A URL that logs the user in once. It replaces their earlier links."""
        secret = new_secret("login")
        cls.objects.filter(user=user).delete()
        expires_at = timezone.now() + LOGIN_LINK_LIFETIME
        cls.objects.create(user=user, digest=digest_of(secret), expires_at=expires_at)
        return (base_url or settings.PUBLIC_URL) + reverse("login-link", args=[secret])

    @classmethod
    def find(cls, secret: str) -> "LoginLink | None":
        usable = cls.objects.filter(expires_at__gt=timezone.now(), user__is_active=True)
        return usable.select_related("user").filter(digest=digest_of(secret)).first()

    @classmethod
    def redeem(cls, secret: str) -> User | None:
        if (link := cls.find(secret)) is None:
            return None
        deleted, _ = cls.objects.filter(pk=link.pk).delete()
        return link.user if deleted else None


class SsoIdentity(models.Model):
    """Who a user is at an OpenID provider."""

    user = models.ForeignKey(User, models.CASCADE, related_name="identities")
    issuer = models.TextField()
    subject = models.CharField(max_length=255)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_identity"),
            models.UniqueConstraint(fields=["issuer", "user"], name="one_identity_per_issuer"),
        ]


class LoginTry(models.Model):
    """A password that was wrong, or is being checked, once for each limit that it counts for."""

    counter = models.CharField(max_length=64, db_index=True)
    at = models.DateTimeField(default=timezone.now, db_index=True)
