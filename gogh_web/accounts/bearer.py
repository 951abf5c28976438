"""Finds the API token, or a job's credential, in the header `Authorization: Bearer TOKEN`."""

from django.http import HttpRequest

from gogh_web.accounts import job_credentials
from gogh_web.accounts.job_credentials import JobCredential
from gogh_web.accounts.models import ApiToken
from gogh_web.accounts.secrets import bearer_secret

_TOKEN = "gogh.token"


def token_of(request: HttpRequest) -> ApiToken | JobCredential | None:
    """Looked up once for each request."""
    if _TOKEN not in request.META:
        secret = secret_of(request)
        find = job_credentials.find if is_of_a_job(request) else ApiToken.find
        request.META[_TOKEN] = find(secret) if secret else None
    return request.META[_TOKEN]


def is_of_a_job(request: HttpRequest) -> bool:
    return (secret_of(request) or "").startswith(job_credentials.PREFIX)


def secret_of(request: HttpRequest) -> str | None:
    return bearer_secret(request.META.get("HTTP_AUTHORIZATION", ""))
