"""Clients on loopback that begin a request and never finish it, and come again when dropped."""

import resource
import selectors
import socket
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice

_POST = b"POST %s HTTP/1.1\r\nHost: localhost\r\nCookie: csrftoken=" + b"x" * 32 + b"\r\n%s\r\n\r\n"
# What each kind sends at once, and what it adds every second.
KINDS = {
    "nothing": (b"", b""),
    "half the headers": (b"GET / HTTP/1.1\r\nHost: localhost\r\n", b""),
    "trickled headers": (b"GET / HTTP/1.1\r\nHost: localhost\r\nX-Slow: ", b"x"),
    "half a form": (_POST % (b"/login/", b"Content-Length: 100000") + b"a=", b""),
    "a trickled report": (_POST % (b"/api/v1/agent/report/", b"Content-Length: 9999"), b" "),
    "trickled chunks": (_POST % (b"/api/v1/jobs/", b"Transfer-Encoding: chunked"), b"1\r\n \r\n"),
    "too large a body": (_POST % (b"/login/", b"Content-Length: 999999999"), b"x"),
    "no request, left open": (b"what?\r\n\r\n", b""),
    "half a second request": (b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\nGET / HT", b""),
}
_HALF_A_HANDSHAKE = (b"\x16\x03\x01\x02\x00\x01", b"\x00")
_LONGEST_S = 120


class Stallers(threading.Thread):
    """`dropped` counts, by kind, the connections that the server has ended."""

    def __init__(self, port, count, tls=None):
        super().__init__(daemon=True)
        self.kinds = KINDS | ({"half a handshake": _HALF_A_HANDSHAKE} if tls else {})
        self.dropped, self.opened = Counter(), 0
        self._port, self._tls = port, tls
        self._due = list(islice(cycle(self.kinds), count))
        self._open, self._answered = selectors.DefaultSelector(), []
        self._leaving = threading.Event()

    def __enter__(self):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))
        self.start()
        return self

    def __exit__(self, *_):
        self._leaving.set()
        self.join()
        for link in [key.fileobj for key in self._open.get_map().values()] + self._answered:
            link.close()
        self._open.close()

    def run(self):
        began_s = trickled_s = time.monotonic()
        while not self._leaving.is_set() and time.monotonic() < began_s + _LONGEST_S:
            for _ in range(min(50, len(self._due))):
                self._connect(self._due.pop())
            for key, _ in self._open.select(0 if self._due else 0.2):
                self._read(key.fileobj, key.data)
            if time.monotonic() > trickled_s + 1:
                trickled_s = time.monotonic()
                for key in list(self._open.get_map().values()):
                    with suppress(OSError):
                        key.fileobj.send(self.kinds[key.data][1])

    def _connect(self, kind):
        try:
            link = socket.create_connection(("127.0.0.1", self._port), timeout=0.5)
            if self._tls and kind in KINDS:
                link = self._tls.wrap_socket(link, server_hostname="localhost")
            link.sendall(self.kinds[kind][0])
        except OSError:
            self._due.insert(0, kind)
            return
        link.setblocking(False)
        self._open.register(link, selectors.EVENT_READ, kind)
        self.opened += 1

    def _read(self, link, kind):
        """One that was answered at once never closes its side, and does not come again."""
        try:
            if link.recv(65_536):
                return
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError:
            pass
        self._open.unregister(link)
        self.dropped[kind] += 1
        if kind in ("too large a body", "no request, left open"):
            self._answered.append(link)
        else:
            link.close()
            self._due.append(kind)
