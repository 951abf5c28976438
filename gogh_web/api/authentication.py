"""`Authorization: Bearer TOKEN`, for users and for jobs, and the rule for admins' routes."""

import re
from typing import Any

from django.conf import settings
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
from rest_framework.permissions import BasePermission
from rest_framework.request import Request

from gogh_web.accounts.bearer import is_of_a_job, secret_of, token_of
from gogh_web.accounts.job_credentials import JobCredential
from gogh_web.accounts.models import ApiToken, User

# What a job's credential opens. A route that is not listed is closed to it.
_READING = (
    "GET (jobs|nodes|node-summaries|partitions|shares|me|snapshots)/.*|POST (estimate|jobs/check)/"
)
_STEERING = "PATCH jobs/{job}/|POST jobs/{job}/(cancel|hold|release|requeue|signal)/"
# A copy has its original's environment, which only that job's own nodes know already.
_ON_ITSELF = f"{_STEERING}|POST jobs/{{job}}/resubmit/"
_AS_ITS_OWNER = (
    f"{_STEERING.format(job='[0-9]+')}|POST jobs/((cancel|hold|release|requeue)/)?"
    "|POST snapshots/.*"
)


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[User, ApiToken | JobCredential] | None:
        if token := token_of(request):
            if isinstance(token, JobCredential):
                _check_open_to(token, request)
            return token.user, token
        if is_of_a_job(request):
            raise AuthenticationFailed("This job's credential has ended with its attempt.")
        if secret_of(request) is not None:
            raise AuthenticationFailed("This is not an API token, or it was revoked.")
        return None

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


def _check_open_to(credential: JobCredential, request: Request) -> None:
    call = f"{request.method} {request.path_info.removeprefix('/api/v1/')}"
    if settings.JOB_CREDENTIALS == "owner":
        routes = [_READING, _AS_ITS_OWNER, _ON_ITSELF.format(job=credential.job_id)]
        scope = "to submit, read and steer jobs"
    else:
        routes = [_READING, _STEERING.format(job=credential.job_id)]
        scope = "on this site, to read jobs and to steer its own"
    if "environment" in request.query_params or not re.fullmatch("|".join(routes), call):
        raise PermissionDenied(
            f"A job's credential serves only {scope}. "
            "For more, give the job GOGH_URL and GOGH_TOKEN."
        )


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
