"""Finds the API token in a request's `Authorization: Bearer TOKEN` header."""

from django.http import HttpRequest

from gogh_web.accounts.models import ApiToken
from gogh_web.accounts.secrets import bearer_secret

_TOKEN = "gogh.token"


def token_of(request: HttpRequest) -> ApiToken | None:
    """Looked up once for each request."""
    if _TOKEN not in request.META:
        secret = secret_of(request)
        request.META[_TOKEN] = ApiToken.find(secret) if secret else None
    return request.META[_TOKEN]


def secret_of(request: HttpRequest) -> str | None:
    return bearer_secret(request.META.get("HTTP_AUTHORIZATION", ""))
