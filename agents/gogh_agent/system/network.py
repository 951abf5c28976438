"""How other machines reach this node's jobs: its names and addresses, and free ports."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import random
import signal
import socket
import threading
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import urlsplit

# Below the ports that Linux gives to outgoing connections, and below torchrun's own 29400 and
# 29500, so that nothing takes one before the job has bound it.
PORTS = range(20_000, 29_000)
_ANY_PORT = 9
_LOOK_UP_S = 2.0
_SIOCGIFADDR = 0x8915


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
        if own := source_address(_addresses_of(urlsplit(url).hostname)):
            return own
    return socket.gethostname()


def source_address(targets: Iterable[str]) -> str | None:
    """This machine's address on its route to one of these addresses."""
    # IPv4 first, since that is what most programs listen on.
    for target in sorted(targets, key=lambda address: ":" in address):
        family = socket.AF_INET6 if ":" in target else socket.AF_INET
        with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as trial:
            trial.connect((target, _ANY_PORT))
            return str(trial.getsockname()[0])
    return None


def resolve(names: Iterable[str]) -> dict[str, list[str]]:
    """Each name's addresses. It has none if DNS is slow to answer, as where there is no DNS."""
    found: dict[str, list[str]] = {name: [] for name in names}

    def look_up(name: str) -> None:
        # It may outlive the call, and must not take the signals that the caller blocks later.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with contextlib.suppress(OSError, UnicodeError):
            found[name] = _addresses_of(name)

    threads = [threading.Thread(target=look_up, args=[name], daemon=True) for name in found]
    for thread in threads:
        thread.start()
    until_s = time.monotonic() + _LOOK_UP_S
    for thread in threads:
        thread.join(max(0.0, until_s - time.monotonic()))
    return dict(found)


def is_loopback(address: str) -> bool:
    return address == "::1" or address.startswith("127.")


def interfaces() -> dict[str, str]:
    """The name of the interface that has each address. Loopback and link-local are left out."""
    found = {}
    with contextlib.suppress(OSError):
        for line in Path("/proc/net/if_inet6").read_text().splitlines():
            digits, _, _, scope, _, name = line.split()
            if int(scope, 16) == 0:
                found[socket.inet_ntop(socket.AF_INET6, bytes.fromhex(digits))] = name
    with contextlib.suppress(OSError), socket.socket() as any_socket:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):
                # A struct ifreq: 16 bytes of name, and then a struct sockaddr_in.
                answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                found[socket.inet_ntoa(answer[20:24])] = name
    return {address: name for address, name in found.items() if not is_loopback(address)}


def _addresses_of(host: str | None) -> list[str]:
    entries = socket.getaddrinfo(host, _ANY_PORT, type=socket.SOCK_DGRAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in entries))
