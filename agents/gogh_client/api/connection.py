"""One HTTP exchange. No redirect is followed, since it would carry the token to where it points."""

from __future__ import annotations

import http.client
import urllib.error
import urllib.request
from collections.abc import Mapping
from typing import NamedTuple

from gogh_common import tls

_CAUSES: dict[type, str] = {
    http.client.IncompleteRead: "the connection closed before the answer was whole",
    http.client.BadStatusLine: "what answers there does not speak HTTP",
    http.client.InvalidURL: "the request has characters that HTTP cannot carry",
}


class Reply(NamedTuple):
    status: int
    reason: str
    headers: http.client.HTTPMessage
    content: bytes


class NoReplyError(Exception):
    def __init__(self, cause: object, maybe_delivered: bool) -> None:
        self.cause, self.maybe_delivered = cause, maybe_delivered


def exchange(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    timeout_s: float,
    ca_file: str | None,
) -> Reply:
    # Unlike `build_opener`'s, this one has no handler that follows redirects or raises on a status.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if url.startswith("https:"):  # only then, since the system's authorities are slow to load
        opener.add_handler(urllib.request.HTTPSHandler(context=tls.context(ca_file)))
    if not tls.is_loopback(url):
        opener.add_handler(urllib.request.ProxyHandler())
    try:
        request = urllib.request.Request(
            url, body, {"User-Agent": "gogh", **headers}, method=method
        )
        with opener.open(request, timeout=timeout_s) as response:
            return Reply(response.status, response.reason, response.headers, response.read())
    except urllib.error.URLError as error:  # it wraps what fails before the request is out
        raise NoReplyError(error.reason, maybe_delivered=False) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        is_sent = not isinstance(error, http.client.InvalidURL)
        raise NoReplyError(_CAUSES.get(type(error), error), is_sent) from None
