"""A connection between two nodes of a job, authenticated by the job's secret.

Each side answers the other's random challenge, and every message is then signed. Nothing is
encrypted.
"""

from __future__ import annotations

import contextlib
import hmac
import ipaddress
import json
import os
import select
import socket
import struct
from collections.abc import Iterator
from typing import Any

Message = dict[str, Any]
# For each connection that has yet to authenticate: its challenge, and its answer so far.
_Challenges = dict[socket.socket, tuple[bytes, bytearray]]

PATIENCE_S = 30.0

_TOKEN_BYTES = 32
_HEAD = struct.Struct("!II")
_MOST_UNAUTHENTICATED = 128
# An idle connection must survive firewalls' timeouts, and an outage of up to an hour.
_KEEP_ALIVE = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 60, socket.TCP_KEEPCNT: 60}


class Link:
    """Carries messages, each with optional bytes. A closed or broken link raises OSError."""

    def __init__(self, connection: socket.socket, key: bytes, *, called: bool) -> None:
        self.connection = connection
        self._key = key
        self._side = int(called)
        self._sent = self._received = 0

    def fileno(self) -> int:
        return self.connection.fileno()

    def close(self) -> None:
        self.connection.close()

    def send(self, message: Message, data: bytes = b"") -> None:
        text = json.dumps(message).encode()
        body = _HEAD.pack(len(text), len(data)) + text + data
        self.connection.sendall(body + self._signature(self._side, self._sent, body))
        self._sent += 1

    def receive(self) -> tuple[Message, bytes]:
        head = _read(self.connection, _HEAD.size)
        text_bytes, data_bytes = _HEAD.unpack(head)
        rest = _read(self.connection, text_bytes + data_bytes)
        expected = self._signature(1 - self._side, self._received, head + rest)
        if not hmac.compare_digest(_read(self.connection, _TOKEN_BYTES), expected):
            raise ConnectionError("a message was changed on its way")
        self._received += 1
        return json.loads(rest[:text_bytes]), rest[text_bytes:]

    def _signature(self, side: int, count: int, body: bytes) -> bytes:
        return _sign(self._key, struct.pack("!BQ", side, count), body)


def pair() -> tuple[Link, Link]:
    """For two processes of one node."""
    near, far = socket.socketpair()
    return Link(near, b"", called=False), Link(far, b"", called=True)


def connect(address: str, port: int, secret: str) -> Link:
    with contextlib.ExitStack() as unless_proven:
        connection = socket.create_connection((address, port), PATIENCE_S)
        unless_proven.enter_context(connection)
        answer = os.urandom(_TOKEN_BYTES)
        key = _sign(secret.encode(), _read(connection, _TOKEN_BYTES), answer)
        connection.sendall(answer + _sign(key, b"caller"))
        if not hmac.compare_digest(_read(connection, _TOKEN_BYTES), _sign(key, b"called")):
            raise ConnectionError("what listens there is not of this job")
        unless_proven.pop_all()
    return Link(_settled(connection), key, called=False)


def listen(address: str, port: int) -> socket.socket:
    """On every interface, unless `address` is a number that this machine has."""
    with contextlib.suppress(ValueError, OSError):
        family = socket.AF_INET6 if ipaddress.ip_address(address).version == 6 else socket.AF_INET
        return socket.create_server((address, port), family=family)
    if socket.has_dualstack_ipv6():
        return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server(("", port))


def callers(listener: socket.socket, secret: str, pause_s: float) -> Iterator[Link | None]:
    """Yields authenticated connections, and None at least every `pause_s`.

    A caller that sends nothing does not block the others.
    """
    unauthenticated: _Challenges = {}
    try:
        while True:
            for ready in select.select([listener, *unauthenticated], [], [], pause_s)[0]:
                if ready is listener:
                    _challenge(listener, unauthenticated)
                elif link := _hear(ready, unauthenticated, secret):
                    yield link
            if len(unauthenticated) > _MOST_UNAUTHENTICATED:
                oldest = next(iter(unauthenticated))
                del unauthenticated[oldest]
                oldest.close()
            yield None
    finally:
        for connection in unauthenticated:
            connection.close()


def _challenge(listener: socket.socket, unauthenticated: _Challenges) -> None:
    with contextlib.suppress(OSError):
        connection, _ = listener.accept()
        challenge = os.urandom(_TOKEN_BYTES)
        unauthenticated[connection] = challenge, bytearray()
        connection.sendall(challenge)


def _hear(connection: socket.socket, unauthenticated: _Challenges, secret: str) -> Link | None:
    challenge, heard = unauthenticated[connection]
    with contextlib.suppress(OSError):
        more = connection.recv(2 * _TOKEN_BYTES - len(heard))
        heard += more
        if more and len(heard) < 2 * _TOKEN_BYTES:
            return None
        key = _sign(secret.encode(), challenge, bytes(heard[:_TOKEN_BYTES]))
        if hmac.compare_digest(heard[_TOKEN_BYTES:], _sign(key, b"caller")):
            connection.sendall(_sign(key, b"called"))
            link = Link(_settled(connection), key, called=True)
            del unauthenticated[connection]
            return link
    del unauthenticated[connection]
    connection.close()
    return None


def _settled(connection: socket.socket) -> socket.socket:
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in {socket.TCP_NODELAY: 1, **_KEEP_ALIVE}.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection


def _sign(key: bytes, *parts: bytes) -> bytes:
    return hmac.digest(key, b"".join(parts), "sha256")


def _read(connection: socket.socket, size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (more := connection.recv(min(size - len(data), 1 << 20))):
            raise ConnectionError("the connection was closed")
        data += more
    return bytes(data)
