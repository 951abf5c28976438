"""Watches a service's replica: when it is ready for requests, and when it has been drained."""

from __future__ import annotations

import contextlib
import http.client
import ipaddress
import math
import sys
import threading
from typing import NamedTuple

from gogh_agent.system import procfs

# A retired replica stays at least this long, for balancers to notice that it is not listed.
NOTICE_S = 10.0
_QUIET_S = 3.0
_CHECK_INTERVAL_S = 1.0
_HEALTH_TIMEOUT_S = 10.0
# The kernel's numbers for the states of a TCP socket.
_LISTENING = b"0A"
_OPEN = (b"01", b"03", b"08")  # established, being set up, or closed by the client alone


class _Socket(NamedTuple):
    address: bytes
    peer: bytes
    state: bytes


class Replica:
    """Once `is_ready` is true, it stays true."""

    def __init__(self, port: int, health_path: str) -> None:
        self.is_ready = False
        self._port = port
        self._health_path = health_path
        self._check: threading.Thread | None = None
        self._check_at_s = 0.0
        self._retired_s = self._drained_by_s = self._used_s = math.inf
        self._peers: set[bytes] = set()

    def look(self, now_s: float) -> None:
        if self.is_ready or now_s < self._check_at_s or (self._check and self._check.is_alive()):
            return
        self._check_at_s = now_s + _CHECK_INTERVAL_S
        hosts = [_host(one.address) for one in _sockets(self._port) if one.state == _LISTENING]
        if hosts and self._health_path:
            # A replica that is slow to answer must not hold up the agent.
            self._check = threading.Thread(target=self._ask, args=[hosts[0]], daemon=True)
            self._check.start()
        elif hosts:
            self.is_ready = True

    def _ask(self, host: str) -> None:
        connection = http.client.HTTPConnection(host, self._port, timeout=_HEALTH_TIMEOUT_S)
        with contextlib.suppress(OSError, ValueError, http.client.HTTPException):
            connection.request("GET", self._health_path)
            self.is_ready = 200 <= connection.getresponse().status < 300
        connection.close()

    def retire(self, drain_s: float, now_s: float) -> None:
        if self._retired_s == math.inf:
            self._retired_s, self._drained_by_s, self._used_s = now_s, now_s + drain_s, now_s

    def is_drained(self, now_s: float) -> bool:
        """Call at every tick. Closed connections stay in /proc for a while, so none is missed."""
        if self._retired_s == math.inf:
            return False
        sockets = _sockets(self._port)
        peers = {one.peer for one in sockets}
        if peers - self._peers or any(one.state in _OPEN for one in sockets):
            self._used_s = now_s
        self._peers = peers
        quiet_at_s = max(self._retired_s + NOTICE_S, self._used_s + _QUIET_S)
        return now_s >= min(quiet_at_s, self._drained_by_s)


def _sockets(port: int) -> list[_Socket]:
    """This machine's TCP sockets with that local port."""
    suffix, found = b":%04X" % port, []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        for line in procfs.read(table).splitlines():
            fields = line.split() if suffix in line else None
            if fields and fields[1].endswith(suffix):
                found.append(_Socket(fields[1].removesuffix(suffix), fields[2], fields[3]))
    return found


def _host(address: bytes) -> str:
    """The kernel prints an address as words of 32 bits, each in the machine's byte order."""
    words = (int(address[start : start + 8], 16) for start in range(0, len(address), 8))
    host = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    if host.is_unspecified:
        return "127.0.0.1" if host.version == 4 else "::1"
    return str(host)
