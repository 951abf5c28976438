"""The agent's requests to the server, over HTTP."""

from __future__ import annotations

import contextlib
import email.utils
import http.client
import json
import urllib.parse
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gogh_agent.system.atomic_files import AgentError
from gogh_common import connections, tls, wire
from gogh_common.protocol import (
    ANSWER_TIMEOUT_S,
    HEARTBEAT_PATH,
    JOIN_PATH,
    LONG_POLL_S,
    PROTOCOL_VERSION,
    REPORT_PATH,
    WAIT_PATH,
    DesiredState,
    Handshake,
    Heartbeat,
    HeartbeatReply,
    JoinReply,
    Report,
    version_mismatch,
)

Reply = TypeVar("Reply")

# Far above a full node of jobs with the longest commands and environments that the server takes.
_LONGEST_REPLY_BYTES = 1024 * 1024 * 1024
_PIECE_BYTES = 64 * 1024
_LONGEST_DETAIL = 300


class LinkError(Exception):
    """No usable reply came. The message gives the cause."""


class _UnauthorizedError(LinkError):
    pass


@dataclass(frozen=True)
class Revision:
    revision: int


class ServerLink:
    """It follows no redirect, which would carry the token to wherever it points."""

    def __init__(self, url: str, token: str, ca_file: Path | None = None) -> None:
        self._ca_file = str(ca_file) if ca_file else None
        self.url = url.rstrip("/")
        self._proxy = connections.proxy_for(url)
        self._date = ""
        self._headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json",
            "Connection": "close",
            "User-Agent": "gogh-agent",
        }

    def join(self) -> tuple[JoinReply, str]:
        """Redeems an invitation. Also returns any version mismatch that the server overlooked."""
        reply = self._request(JOIN_PATH, Handshake(PROTOCOL_VERSION))
        return _read(JoinReply, reply), _mismatch(reply)

    def exchange(self, report: Report) -> DesiredState:
        reply = self._request(REPORT_PATH, report)
        if mismatch := _mismatch(reply):
            raise LinkError(mismatch)
        return _read(DesiredState, reply)

    def beat(self, heartbeat: Heartbeat) -> HeartbeatReply:
        return _read(HeartbeatReply, self._request(HEARTBEAT_PATH, heartbeat))

    def wait(self, revision: int) -> int:
        reply = self._request(
            f"{WAIT_PATH}?revision={revision}", None, LONG_POLL_S + ANSWER_TIMEOUT_S
        )
        return _read(Revision, reply).revision

    def greet(self, has_token: bool) -> float | None:
        """Checks the link, and changes nothing. Returns the server's clock, if it gives that."""
        try:
            if mismatch := _mismatch(self._request(f"{WAIT_PATH}?revision=-1", None)):
                raise LinkError(mismatch)
        except _UnauthorizedError:
            if has_token:
                raise
        date = email.utils.parsedate_tz(self._date)
        return email.utils.mktime_tz(date) if date else None

    def _request(self, path: str, message: object, timeout_s: float = ANSWER_TIMEOUT_S) -> object:
        body = None if message is None else wire.encode(message)
        try:
            route = connections.route(self.url + path, self._ca_file, timeout_s, self._proxy)
            with contextlib.closing(route.connection) as link:
                method = "GET" if body is None else "POST"
                link.request(method, route.target, body, {**self._headers, **route.headers})
                with link.getresponse() as response:
                    self._date = response.headers.get("Date", "")
                    if response.status < 300:
                        return wire.parse(_read_body(response))
                    kind = _UnauthorizedError if response.status == 401 else LinkError
                    raise kind(_explain_refusal(response, path))
        except wire.WireError as error:
            raise LinkError(f"the server's reply makes no sense: {error}") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            if distrust := tls.distrust(error, self._ca_file, "--ca-file"):
                raise LinkError(f"cannot trust {self.url}: {distrust}") from None
            raise LinkError(f"cannot reach {self.url}: {error}") from None


def _read(kind: type[Reply], reply: object) -> Reply:
    try:
        return wire.read(kind, reply)
    except wire.WireError as error:
        raise LinkError(f"the server's reply makes no sense: {error}") from None


def _mismatch(reply: object) -> str:
    return version_mismatch(PROTOCOL_VERSION, _read(Handshake, reply).protocol_version)


def _read_body(response: http.client.HTTPResponse) -> bytes:
    """In pieces, since Python 3.9 allocates all that one read asks for, however short the body."""
    body = bytearray()
    while len(body) < _LONGEST_REPLY_BYTES and (piece := response.read(_PIECE_BYTES)):
        body += piece
    return bytes(body)


def check(url: str, ca_file: Path | None) -> None:
    """Raises AgentError if no link could be made with these."""
    try:
        parts = urllib.parse.urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise AgentError(f"--server must be an address like https://gogh.example.org, not {url!r}")
    if ca_file is None:
        return
    if not url.lower().startswith("https:"):
        raise AgentError(f"--ca-file is for a server at https://, not {url}")
    try:
        tls.context(str(ca_file))
    except tls.AuthorityError as error:
        raise AgentError(str(error)) from None


def _explain_refusal(response: http.client.HTTPResponse, path: str) -> str:
    if 300 <= response.status < 400:
        target = response.headers.get("Location")
        return f"the server redirects to {target}; if that is right, give it as --server"
    try:
        detail = str(json.loads(_read_body(response))["detail"])
    except (OSError, ValueError, TypeError, KeyError, RecursionError, http.client.HTTPException):
        detail = str(response.reason)
    what = (
        "refused the node's token" if response.status == 401 and path != JOIN_PATH else "answered"
    )
    return f"the server {what} ({response.status}): {' '.join(detail.split())[:_LONGEST_DETAIL]}"
