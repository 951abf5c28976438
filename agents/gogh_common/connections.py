"""An HTTP connection to the server, direct or through the proxy that the environment names.

It uses `http.client` and not `urllib.request`, which would slow the start of every command.
"""

from __future__ import annotations

import base64
import http.client
import os
import sys
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from gogh_common import tls


def proxy_for(url: str) -> str:
    """The HTTP proxy that this process's variables, or macOS's settings, name for the server."""
    is_named = any(name.lower().endswith("_proxy") for name in os.environ)
    if tls.is_loopback(url) or (sys.platform == "linux" and not is_named):
        return ""
    import urllib.request

    parts = urlsplit(url)
    if urllib.request.proxy_bypass(parts.netloc):
        return ""
    return urllib.request.getproxies().get(parts.scheme, "")


class Route(NamedTuple):
    """A connection that is not open yet, with the target and the headers for its request."""

    connection: http.client.HTTPConnection
    target: str
    headers: dict[str, str]


def route(
    url: str, ca_file: str | None, timeout_s: float, proxy: str, is_upgraded: bool = False
) -> Route:
    """A proxy is asked for a tunnel if it could not read the request, or the request's sequel."""
    server, through = urlsplit(url), urlsplit(proxy if "//" in proxy else f"//{proxy}")
    login, _, proxy_host = through.netloc.rpartition("@")
    first = proxy_host or server.netloc
    connection = http.client.HTTPConnection(first, timeout=timeout_s)
    if server.scheme == "https":  # only then, since the system's authorities are slow to load
        context = tls.context(ca_file)
        connection = http.client.HTTPSConnection(first, timeout=timeout_s, context=context)
    secret = base64.b64encode(unquote(login).encode()).decode()
    for_proxy = {"Proxy-Authorization": f"Basic {secret}"} if login else {}
    if proxy and server.scheme == "http" and not is_upgraded:
        return Route(connection, url, for_proxy)
    if proxy:
        connection.set_tunnel(server.netloc, headers=for_proxy)
    return Route(connection, url[len(f"{server.scheme}://{server.netloc}") :], {})
