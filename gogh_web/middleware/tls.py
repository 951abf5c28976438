"""Tells whether a request came over TLS, when a proxy may have ended it."""

from collections.abc import Callable
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase, HttpResponseRedirect

from gogh_web.accounts.addresses import is_from_trusted_proxy
from gogh_web.middleware.refusals import PROGRAMS_PATHS

Handler = Callable[[HttpRequest], HttpResponseBase]


def find_scheme(get_response: Handler) -> Handler:
    """A page is redirected only when it is known to be plain, since a wrong guess would loop."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if settings.PUBLIC_URL.startswith("https:"):
            scheme = _forwarded_scheme(request)
            if scheme == "http" and _is_plain_page(request):
                return HttpResponseRedirect(settings.PUBLIC_URL + request.get_full_path())
            if scheme == "https" or _is_for_public_address(request):
                request.META["wsgi.url_scheme"] = "https"
        return get_response(request)

    return middleware


def _forwarded_scheme(request: HttpRequest) -> str:
    said = request.META.get("HTTP_X_FORWARDED_PROTO", "")
    return said.partition(",")[0].strip() if said and is_from_trusted_proxy(request) else ""


def _is_plain_page(request: HttpRequest) -> bool:
    # Browsers send Sec-Fetch-Mode only where it is safe: an outer proxy has then ended TLS.
    is_page = request.method == "GET" and not request.path_info.startswith(PROGRAMS_PATHS)
    return is_page and "HTTP_SEC_FETCH_MODE" not in request.META


def _is_for_public_address(request: HttpRequest) -> bool:
    return request.META.get("HTTP_HOST") == urlsplit(settings.PUBLIC_URL).netloc
