"""A byte stream between a user and a job. Both ends call the server's relay, which joins them.

Each end makes an HTTP request with its ticket, and the answer 101 turns that connection into the
stream. SSH runs over it. The tickets have told both ends who the other is, so SSH checks no key.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import select
import socket
import ssl
import threading
import time
from collections.abc import Callable

from gogh_common import connections

PROTOCOL = "gogh-ssh"
RELAY_PATH = "/api/v1/relay/"

_TIMEOUT_S = 30.0
_PIECE_BYTES = 256 * 1024
_CHECK_INTERVAL_S = 5.0


class TunnelError(Exception):
    """`status` is that of the server's answer, or 0 if none came."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Upgrade(http.client.HTTPResponse):
    """It is read unbuffered, since the other end's first bytes follow at once."""

    def __init__(self, link: socket.socket, *arguments: int, method: str | None = None) -> None:
        super().__init__(link, method=method)
        self.fp.close()
        self.fp = link.makefile("rb", buffering=0)  # type: ignore[assignment]


def dial(url: str, ticket: str, ca_file: str | None, proxy: str) -> socket.socket:
    """Returns a plain socket once the other end has come."""
    request, target, _ = connections.route(
        url + RELAY_PATH, ca_file, _TIMEOUT_S, proxy, is_upgraded=True
    )
    request.response_class = _Upgrade
    headers = {"Authorization": f"Bearer {ticket}", "Connection": "Upgrade", "Upgrade": PROTOCOL}
    try:
        request.request("GET", target, headers=headers)
        link, reply = request.sock, request.getresponse()
        if reply.status != 101:
            with contextlib.closing(request):
                raise TunnelError(_refusal(reply), reply.status)
    except (OSError, http.client.HTTPException) as error:
        request.close()
        raise TunnelError(f"Cannot reach the relay at {url}: {error}.") from None
    link.settimeout(None)
    if not isinstance(link, ssl.SSLSocket):
        return link
    near, far = socket.socketpair()  # asyncio takes no socket that is already encrypted
    threading.Thread(target=pump, args=[link, far], daemon=True).start()
    return near


def _refusal(reply: http.client.HTTPResponse) -> str:
    try:
        return str(json.loads(reply.read(4096))["detail"])
    except (ValueError, TypeError, KeyError):
        return f"The relay answered {reply.status} {reply.reason}."


def pump(
    first: socket.socket, second: socket.socket, may_go_on: Callable[[], bool] = lambda: True
) -> None:
    """Copies both ways until either end closes, and then closes both.

    One thread serves both directions, since two may not share a TLS socket.
    """
    unsent = {first: memoryview(b""), second: memoryview(b"")}
    check_at_s = time.monotonic() + _CHECK_INTERVAL_S
    with first, second, contextlib.suppress(OSError, EOFError):
        first.setblocking(False)
        second.setblocking(False)
        while True:
            obstacles = [_move(first, second, unsent), _move(second, first, unsent)]
            if all(obstacles):
                _wait([obstacle for obstacle in obstacles if obstacle])
            if time.monotonic() >= check_at_s:
                if not may_go_on():
                    return
                check_at_s = time.monotonic() + _CHECK_INTERVAL_S


def _move(
    source: socket.socket, sink: socket.socket, unsent: dict[socket.socket, memoryview]
) -> tuple[socket.socket, int] | None:
    """Passes one piece on, or returns the socket and the event that this has to wait for."""
    awaited, event = source, select.POLLIN
    try:
        if not unsent[sink]:
            unsent[sink] = memoryview(source.recv(_PIECE_BYTES))
            if not unsent[sink]:
                raise EOFError
        awaited, event = sink, select.POLLOUT
        unsent[sink] = unsent[sink][sink.send(unsent[sink]) :]
    except ssl.SSLWantReadError:
        return awaited, select.POLLIN
    except ssl.SSLWantWriteError:
        return awaited, select.POLLOUT
    except BlockingIOError:
        return awaited, event
    return None


def _wait(obstacles: list[tuple[socket.socket, int]]) -> None:
    events: dict[socket.socket, int] = {}
    for link, event in obstacles:
        events[link] = events.get(link, 0) | event
    poller = select.poll()
    for link, event in events.items():
        poller.register(link, event)
    poller.poll(1000 * _CHECK_INTERVAL_S)
