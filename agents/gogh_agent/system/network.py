"""How other machines reach this node's jobs: its address, and ports for them to listen on."""

from __future__ import annotations

import contextlib
import errno
import random
import socket
from collections.abc import Collection
from urllib.parse import urlsplit

# Below the ports that Linux gives to outgoing connections, and below torchrun's own 29400 and
# 29500, so that nothing takes one before the job has bound it.
PORTS = range(20_000, 29_000)
_ANY_PORT = 9


def free_port(taken: Collection[int | None]) -> int:
    """Chosen at random, so that two agents on one machine do not choose the same."""
    dual_stack = socket.has_dualstack_ipv6()
    for port in random.sample(PORTS, len(PORTS)):
        if port in taken:
            continue
        family = socket.AF_INET6 if dual_stack else socket.AF_INET
        with contextlib.suppress(OSError), socket.socket(family) as trial:
            if dual_stack:
                trial.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            trial.bind(("", port))
            return port
    raise OSError(errno.EADDRINUSE, f"no port from {PORTS[0]} to {PORTS[-1]} is free")


def address_towards(url: str) -> str:
    """This machine's address on its route to the URL's host, or else its name. Sends nothing."""
    with contextlib.suppress(OSError, UnicodeError):
        routes = socket.getaddrinfo(urlsplit(url).hostname, _ANY_PORT, type=socket.SOCK_DGRAM)
        # IPv4 first, since that is what most programs listen on.
        for family, kind, _, _, target in sorted(routes, key=lambda route: route[0]):
            with contextlib.suppress(OSError), socket.socket(family, kind) as trial:
                trial.connect(target)
                return str(trial.getsockname()[0])
    return socket.gethostname()
