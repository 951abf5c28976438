"""One HTTP exchange. No redirect is followed, since it would carry the token to where it points.

Importing `urllib.request` takes as long as all the rest of a `gogh` command, so that is left for
those who need its proxies, or a host name that is not ASCII.
"""

from __future__ import annotations

import io
import os
import re
import socket
import sys
from collections.abc import Mapping
from urllib.parse import urlsplit

from gogh_common import tls

_LONGEST_LINE_BYTES = 65536


class Reply:
    """The names of `headers` are in lower case."""

    def __init__(self, status: int, reason: str, headers: dict[str, str], content: bytes) -> None:
        self.status, self.reason, self.headers, self.content = status, reason, headers, content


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
    headers = {"User-Agent": "gogh", **headers}
    if _may_have_proxy(url) or not url.isascii():
        return _through_urllib(method, url, headers, body, timeout_s, ca_file)
    is_sent = False
    try:
        message = _head(method, url, headers, body) + (body or b"")
        with _connect(url, timeout_s, ca_file) as link, link.makefile("rb") as stream:
            link.sendall(message)
            is_sent = True
            return _read_reply(stream)
    except (OSError, ValueError) as error:
        raise NoReplyError(error, is_sent) from None


def _may_have_proxy(url: str) -> bool:
    """Other systems than Linux also keep proxies in their own settings."""
    variable = f"{url.partition(':')[0]}_proxy"
    is_named = any(name.lower() == variable for name in os.environ)
    return (is_named or sys.platform != "linux") and not tls.is_loopback(url)


def _head(method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> bytes:
    _, _, host, target = url.split("/", 3)
    fields = {"Host": host, "Connection": "close", **headers}
    if body is not None:
        fields["Content-Length"] = str(len(body))
    lines = [f"{method} /{target} HTTP/1.1", *(f"{name}: {text}" for name, text in fields.items())]
    if " " in target or not all(line.isprintable() for line in lines):
        raise ValueError("the request has characters that HTTP cannot carry")
    return "\r\n".join([*lines, "", ""]).encode("ascii")


def _connect(url: str, timeout_s: float, ca_file: str | None) -> socket.socket:
    parts = urlsplit(url)
    context = tls.context(ca_file) if parts.scheme == "https" else None
    # As bytes, the name does not load the IDNA codec.
    address = (str(parts.hostname).encode(), parts.port or (443 if context else 80))
    link = socket.create_connection(address, timeout_s)  # type: ignore[arg-type]
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(link, server_hostname=parts.hostname) if context else link


def _read_reply(stream: io.BufferedReader) -> Reply:
    status = 100
    while status < 200:
        start = re.fullmatch(r"HTTP/1\.\d (\d{3}) ?(.*)", _line(stream))
        if start is None:
            raise ValueError("what answers there does not speak HTTP")
        status, reason, headers = int(start[1]), start[2], {}
        while line := _line(stream):
            name, _, text = line.partition(":")
            headers[name.lower()] = text.strip()
    if headers.get("transfer-encoding", "").lower() == "chunked":
        pieces = []
        while size := int(_line(stream).partition(";")[0], 16):
            pieces.append(_exactly(stream, size))
            _line(stream)
        return Reply(status, reason, headers, b"".join(pieces))
    length = headers.get("content-length")
    content = _exactly(stream, int(length)) if length else stream.read()
    return Reply(status, reason, headers, content)


def _line(stream: io.BufferedReader) -> str:
    line = stream.readline(_LONGEST_LINE_BYTES)
    if not line.endswith(b"\n"):
        raise ConnectionError("the connection closed before the answer was whole")
    return line.decode("latin-1").rstrip("\r\n")


def _exactly(stream: io.BufferedReader, size: int) -> bytes:
    content = stream.read(size)
    if len(content) != size:
        raise ConnectionError("the connection closed before the answer was whole")
    return content


def _through_urllib(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    timeout_s: float,
    ca_file: str | None,
) -> Reply:
    import http.client
    import urllib.error
    import urllib.request

    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.UnknownHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=tls.context(ca_file)))
    opener.add_handler(urllib.request.ProxyHandler())
    try:
        request = urllib.request.Request(url, body, dict(headers), method=method)
        with opener.open(request, timeout=timeout_s) as response:
            fields = {name.lower(): text for name, text in response.headers.items()}
            return Reply(response.status, response.reason, fields, response.read())
    except urllib.error.URLError as error:  # it wraps what fails before the request is out
        raise NoReplyError(error.reason, maybe_delivered=False) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise NoReplyError(error, maybe_delivered=True) from None
