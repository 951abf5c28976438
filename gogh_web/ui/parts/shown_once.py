"""Carries a new secret across a redirect, so that reloading its page does not make another.

It travels in a short-lived cookie, since the server stores only the hashes of secrets.
"""

import json
from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

_COOKIE = "gogh_shown_once"
_LIFETIME_S = 120


def redirect_showing(request: HttpRequest, path: str, **secrets: object) -> HttpResponse:
    """The page at `path` gets the secrets in its context once, if it uses `render_showing`."""
    response = redirect(path)
    response.set_signed_cookie(
        _COOKIE,
        json.dumps(secrets),
        salt=_salt(request, path),
        path=path,
        max_age=_LIFETIME_S,
        secure=bool(settings.SESSION_COOKIE_SECURE),
        httponly=True,
        samesite="Strict",
    )
    return response


def render_showing(
    request: HttpRequest, template: str, context: Mapping[str, Any], status: int = 200
) -> HttpResponse:
    carried = request.get_signed_cookie(_COOKIE, "", _salt(request, request.path), _LIFETIME_S)
    # Another tab's refresh in the background would use the secret up unseen.
    if not carried or request.method != "GET" or "X-Refresh" in request.headers:
        return render(request, template, context, status=status)
    response = render(request, template, {**context, **json.loads(carried)}, status=status)
    response.delete_cookie(_COOKIE, request.path, samesite="Strict")
    return response


def _salt(request: HttpRequest, path: str) -> str:
    return f"{request.user.pk} {path}"
