"""`Authorization: Bearer TOKEN`, for users' API tokens, and the rule for admins' routes."""

from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from gogh_web.accounts.bearer import secret_of, token_of
from gogh_web.accounts.models import ApiToken, User


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ApiToken] | None:
        if token := token_of(request):
            return token.user, token
        if secret_of(request) is not None:
            raise AuthenticationFailed("This is not an API token, or it was revoked.")
        return None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = BearerAuthentication
    name = "bearerAuth"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def user_of(request: Request) -> User:
    assert isinstance(request.user, User), "every route needs a login"
    return request.user


class IsAdmin(BasePermission):
    message = "Only an admin may do this."

    def has_permission(self, request: Request, view: Any) -> bool:
        return request.user.is_superuser
