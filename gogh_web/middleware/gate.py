"""The middleware that finds who is calling, and holds them to the limits."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, HttpResponseBase

from gogh_common.protocol import HEARTBEAT_PATH, JOIN_PATH, REPORT_PATH, WAIT_PATH
from gogh_web.accounts.bearer import token_of
from gogh_web.accounts.models import User
from gogh_web.middleware import bodies, failures, precedence, rates
from gogh_web.middleware.refusals import refusal

# A throttled node would be taken for lost, and a throttled probe would get the server restarted.
_NEVER_THROTTLED = {REPORT_PATH, HEARTBEAT_PATH, WAIT_PATH, JOIN_PATH, "/healthz", "/readyz"}


class Gate:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self._get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        if request.path_info in _NEVER_THROTTLED:
            return self._answer(request)
        with precedence.for_person():
            return self._answer(request)

    def _answer(self, request: HttpRequest) -> HttpResponseBase:
        try:
            refused = _check(request)
        except Exception as error:
            if (refused := failures.answer(request, error)) is None:
                raise
        return refused or self._get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return failures.answer(request, error)


def _check(request: HttpRequest) -> HttpResponse | None:
    if request.path_info in _NEVER_THROTTLED:
        return bodies.check(request, None)
    if "\0" in request.path_info:  # nothing has such a name, and Postgres cannot look for one
        return refusal(request, 404, "Nothing has this address.")
    user = _user_of(request)
    return rates.check(request, user) or bodies.check(request, user)


def _user_of(request: HttpRequest) -> User | None:
    """The view needs the same answer, and both ways of finding it keep theirs."""
    if token := token_of(request):
        return token.user
    return request.user if isinstance(request.user, User) else None
