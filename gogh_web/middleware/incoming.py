"""A request on its way in. It is gathered without a thread, and must keep coming."""

import contextlib
import logging
import ssl
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from gunicorn.asgi.parser import ParseError, PythonProtocol
from gunicorn.sock import ssl_wrap_socket

# A sender has this long, and one more second for each so many bytes, but never more in hand.
PATIENCE_S = 15.0
LEAST_BYTES_PER_S = 1000
PIECE_BYTES = 64 * 1024

_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
_TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"

logger = logging.getLogger(__name__)


class IncomingRequest:
    """`connection` is gunicorn's, and its socket does not block.

    A request `is_ready` for a thread when it is whole, malformed, or larger than any but an admin's
    upload may be. The gate refuses such a one unread, so only an admin can keep a thread waiting.
    """

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.deadline_s = time.monotonic() + PATIENCE_S
        self.size = self._body_size = 0
        self._pieces: deque[bytes] = deque()
        self._is_malformed = self._was_told_to_continue = False
        self._parser = PythonProtocol(on_body=self._count)

    @property
    def is_whole(self) -> bool:
        return bool(self._parser.is_complete)

    @property
    def is_ready(self) -> bool:
        return self.is_whole or self._is_malformed or self._is_large

    @property
    def target(self) -> str:
        return (self._parser.path or b"").decode("latin-1")

    def header(self, name: bytes) -> str:
        values = (value for given, value in self._parser.headers if given.lower() == name)
        return next(values, b"").decode("latin-1")

    @property
    def _is_large(self) -> bool:
        length = max(self._parser.content_length or 0, self._body_size)
        return bool(length > settings.DATA_UPLOAD_MAX_MEMORY_SIZE)

    def receive(self) -> bool:
        """Take what has come. False if the sender has gone. TLS shakes hands within `recv`."""
        connection = self.connection
        try:
            if connection.cfg.is_ssl and not isinstance(connection.sock, ssl.SSLSocket):
                connection.sock = ssl_wrap_socket(connection.sock, connection.cfg)
            piece = connection.sock.recv(PIECE_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return True
        except OSError as error:
            if not isinstance(connection.sock, ssl.SSLSocket) and connection.cfg.is_ssl:
                logger.warning("could not begin TLS; check the certificate and key: %s", error)
            return False
        self.add(piece)
        return bool(piece)

    def add(self, piece: bytes) -> None:
        if not piece:
            return
        self._pieces.append(piece)
        self.size += len(piece)
        earned_s = self.deadline_s + len(piece) / LEAST_BYTES_PER_S
        self.deadline_s = min(earned_s, time.monotonic() + PATIENCE_S)
        try:
            self._parser.feed(piece)
        except (ParseError, ValueError):
            self._is_malformed = True  # the thread's parser says why
        if not self._was_told_to_continue and not self.is_ready and self._expects_continue():
            self._was_told_to_continue = True
            self._say(_CONTINUE)

    def pieces(self) -> Iterator[bytes]:
        """For the thread: what was gathered, and the rest of a large body as it comes."""
        while self._pieces:
            yield self._pieces.popleft()
        link = self.connection.sock
        while self._is_large and not self.is_whole:
            link.settimeout(PATIENCE_S)
            yield link.recv(PIECE_BYTES)

    def time_out(self) -> None:
        if self.size:
            self._say(_TIMED_OUT)

    def _count(self, body: bytes) -> None:
        self._body_size += len(body)

    def _expects_continue(self) -> bool:
        is_expecting = self.header(b"expect").lower() == "100-continue"
        return is_expecting and self._parser.http_version == (1, 1)

    def _say(self, answer: bytes) -> None:
        with contextlib.suppress(OSError):
            self.connection.sock.send(answer)
