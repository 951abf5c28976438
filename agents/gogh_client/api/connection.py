"""One HTTP exchange. No redirect is followed, since it would carry the token to where it points."""

from __future__ import annotations

import contextlib
import http.client
from collections.abc import Mapping
from typing import NamedTuple

from gogh_common import connections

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
    is_sent = False
    try:
        route = connections.route(url, ca_file, timeout_s, connections.proxy_for(url))
        with contextlib.closing(route.connection) as link:
            usual = {"User-Agent": "gogh", "Connection": "close", **route.headers}
            link.request(method, route.target, body, {**usual, **headers})
            is_sent = True
            with link.getresponse() as response:
                return Reply(response.status, response.reason, response.headers, response.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NoReplyError(_CAUSES.get(type(error), error), is_sent) from None
