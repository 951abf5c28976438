"""The route /api/v1/me/, and for admins /api/v1/users/ and /api/v1/projects/."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.core import exceptions
from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework import generics, serializers, status, viewsets
from rest_framework.decorators import action
from rest_framework.generics import get_object_or_404
from rest_framework.request import Request
from rest_framework.response import Response

from gogh_web.accounts import names
from gogh_web.accounts.addresses import site_url_of
from gogh_web.accounts.enrolment import project_named, user_named
from gogh_web.accounts.models import Project, User
from gogh_web.api.authentication import IsAdmin, user_of
from gogh_web.api.housekeeping import Retirable
from gogh_web.jobs.request_fields import Strict
from gogh_web.operations import user_admin
from gogh_web.operations.housekeeping import projects, users
from scheduler.errors import InputError

_NAME = r"[\w.@+-]+"


class UserSerializer(serializers.ModelSerializer):
    admin = serializers.BooleanField(source="is_superuser")
    default_project = serializers.CharField(allow_null=True)
    projects = serializers.ListField(source="projects.all", child=serializers.CharField())

    class Meta:
        model = User
        fields = ["username", "admin", "default_project", "projects", "unix_name", "email"]


class EmailField(serializers.EmailField):
    def __init__(self) -> None:
        help_text = "Where mail about jobs goes. Empty for none."
        super().__init__(required=False, allow_blank=True, max_length=254, help_text=help_text)


class OwnChange(Strict):
    email = EmailField()


class Me(generics.RetrieveAPIView):
    """Whose token this is."""

    serializer_class = UserSerializer

    def get_object(self) -> User:
        return user_of(self.request)

    @extend_schema(request=OwnChange)
    def patch(self, request: Request) -> Response:
        """Set your e-mail address. Only an admin sets `unix_name`, at users/NAME/."""
        user = user_of(request)
        User.objects.filter(pk=user.pk).update(**OwnChange.read(request.data))
        user.refresh_from_db()
        return self.get(request)


class ManagedUserSerializer(UserSerializer):
    active = serializers.BooleanField(source="is_active")

    class Meta(UserSerializer.Meta):
        fields = [*UserSerializer.Meta.fields, "active"]


class SavedUserSerializer(ManagedUserSerializer):
    warnings = serializers.SerializerMethodField(help_text="Such as that no node runs their jobs.")

    class Meta(ManagedUserSerializer.Meta):
        fields = [*ManagedUserSerializer.Meta.fields, "warnings"]

    def get_warnings(self, user: User) -> list[str]:
        return user_admin.warnings_about(user)


class UserDetails(Strict):
    admin = serializers.BooleanField(required=False)
    unix_name = serializers.CharField(
        required=False,
        allow_blank=True,
        validators=[user_admin.check_unix_name],
        help_text="Agents that are root run the user's jobs as this account. Empty for none.",
    )
    email = EmailField()


class NewUser(UserDetails):
    username = serializers.CharField(max_length=150)
    projects = serializers.ListField(
        child=serializers.CharField(),
        required=False,
        max_length=100,
        help_text="The first is the default. With none, the user gets their own.",
    )
    create_projects = serializers.BooleanField(
        default=True, help_text="False refuses a project that does not exist."
    )


class UserChange(UserDetails):
    username = serializers.CharField(required=False, help_text="A new name.")
    active = serializers.BooleanField(required=False, help_text="False disables the user.")
    default_project = serializers.CharField(required=False)


class LinkSerializer(serializers.Serializer):
    link = serializers.CharField(help_text="Logs the user in once, within a day.")


class ProjectSerializer(serializers.ModelSerializer):
    members = serializers.ListField(source="members.all", child=serializers.CharField())

    class Meta:
        model = Project
        fields = ["name", "members", "retired_at"]


class NewProject(Strict):
    name = serializers.CharField(max_length=64)
    members = serializers.ListField(child=serializers.CharField(), default=list, max_length=1000)


class UserViewSet(viewsets.ReadOnlyModelViewSet):
    """The site's users. For admins."""

    permission_classes = [IsAdmin]
    queryset = User.objects.select_related("default_project").prefetch_related("projects")
    queryset = queryset.order_by("username")
    serializer_class = ManagedUserSerializer
    lookup_field = "username"
    lookup_value_regex = _NAME

    @extend_schema(request=NewUser, responses={201: SavedUserSerializer})
    def create(self, request: Request) -> Response:
        """Add a user. They first log in by a link."""
        with _all_or_nothing():
            user = user_admin.add_user(user_of(request), **NewUser.read(request.data))
        return Response(SavedUserSerializer(user).data, status.HTTP_201_CREATED)

    @extend_schema(request=UserChange, responses=SavedUserSerializer)
    def partial_update(self, request: Request, username: str) -> Response:
        """Rename, map, disable or promote a user. The last admin cannot be disabled or demoted."""
        user, changes = self.get_object(), UserChange.read(request.data)
        with _all_or_nothing():
            if "username" in changes:
                users.rename(user_of(request), user, changes.pop("username"))
            if "default_project" in changes:
                changes["default_project"] = project_named(changes["default_project"])
            user_admin.change_user(user_of(request), user, **changes)
        return Response(SavedUserSerializer(user).data)

    def destroy(self, request: Request, username: str) -> Response:
        """Delete a user who has never had a job. Disable any other."""
        users.delete(user_of(request), self.get_object())
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(request=None, responses={201: LinkSerializer})
    @action(["POST"], detail=True)
    def link(self, request: Request, username: str) -> Response:
        """Make a login link, which replaces the user's earlier one."""
        link = user_admin.issue_link(user_of(request), self.get_object(), site_url_of(request))
        return Response({"link": link}, status.HTTP_201_CREATED)


class ProjectViewSet(Retirable):
    """The projects and their members. For admins."""

    permission_classes = [IsAdmin]
    queryset = Project.objects.prefetch_related("members").order_by("name")
    serializer_class = ProjectSerializer
    housekeeping = projects
    lookup_field = "name"
    lookup_value_regex = _NAME

    @extend_schema(request=NewProject)
    def create(self, request: Request) -> Response:
        """Add a project."""
        wanted = NewProject.read(request.data)
        with _all_or_nothing():
            names.check_new(Project(), wanted["name"])
            members = [user_named(name) for name in wanted["members"]]
            project = user_admin.add_members(user_of(request), wanted["name"], members, create=True)
        return Response(ProjectSerializer(project).data, status.HTTP_201_CREATED)

    @extend_schema(request=None, responses={200: ProjectSerializer})
    @action(["PUT", "DELETE"], detail=True, url_path=f"members/(?P<username>{_NAME})")
    def member(self, request: Request, name: str, username: str) -> Response:
        """PUT adds the user to the project, and DELETE takes them out."""
        user = get_object_or_404(User, username=username)
        project = self.get_object()
        if request.method == "PUT":
            user_admin.add_members(user_of(request), project.name, [user])
        else:
            user_admin.remove_members(user_of(request), project, [user])
        return Response(ProjectSerializer(self.get_object()).data)


@contextmanager
def _all_or_nothing() -> Iterator[None]:
    try:
        with transaction.atomic():
            yield
    except InputError as refusal:
        raise serializers.ValidationError(f"{refusal}.") from None
    except exceptions.ValidationError as refusal:
        raise serializers.ValidationError(refusal.messages) from None
