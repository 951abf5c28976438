"""gunicorn's threaded worker, in which a client that stalls holds no thread.

The stock one gives a connection a thread before its request has come, waits for that without a
limit, and waits in its main loop for each client to close. Here the main loop's selector does all
the waiting. The asynchronous workers are no way out: gevent's would block on SQLite, and the ASGI
worker has no limit on a first request's headers.
"""

import contextlib
import fcntl
import resource
import selectors
import socket
import termios
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from gunicorn import http
from gunicorn.workers.gthread import ThreadWorker

from gogh_common.protocol import LONG_POLL_S, WAIT_PATH
from gogh_common.tunnel import RELAY_PATH
from gogh_web.infra.outages import may_have_missed_reports
from gogh_web.middleware.incoming import PIECE_BYTES, IncomingRequest

# Beyond either, the connection that has waited longest is dropped.
MOST_WAITING = 10_000
MOST_WAITING_BYTES = 256 * 2**20
# Many clients read no answer until they have sent all, and would see a reset if it were closed.
LINGER_S = 5.0
UNREAD_ANSWER_S = 60
SWEEP_INTERVAL_S = 0.5
# A main loop that has stood still for this long has accepted no report meanwhile.
STANDSTILL_S = 5.0

Connection = Any  # gunicorn's TConn


class Worker(ThreadWorker):
    """gunicorn's `nr_conns` leaves out the connections that wait here, and those of tunnels.

    `relay` is given a tunnel's connection and two of its headers, and says whether it keeps it.
    `hold` is given a long poll, and says whether it will call back when that is to be served.
    """

    relay: Callable[[socket.socket, str, str], bool]
    hold: Callable[[str, str, float, Callable[[], None]], bool]

    def init_process(self) -> None:
        files, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        files = max(files, min(most_files, 2 * MOST_WAITING))
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, most_files))
        self._most_waiting = min(MOST_WAITING, files // 2)
        self._arriving: dict[Connection, IncomingRequest] = {}
        self._closing_until_s: dict[Connection, float] = {}
        self._served: dict[Connection, IncomingRequest] = {}
        self._taken_over: set[Connection] = set()
        self._held: set[Connection] = set()
        self._waiting_bytes = 0
        self._swept_s: float | None = None
        super().init_process()

    def enqueue_req(self, conn: Connection) -> None:
        """For a new connection, and for one that was kept alive and has more to say."""
        self.nr_conns -= 1
        conn.sock.setblocking(False)
        incoming = self._arriving[conn] = IncomingRequest(conn)
        if conn.parser:
            incoming.add(conn.parser.unreader.take_buffered())
        self._waiting_bytes += incoming.size
        # By number, since TLS puts another socket object in this one's place.
        conn.descriptor = conn.sock.fileno()
        self.poller.register(conn.descriptor, selectors.EVENT_READ, partial(self._receive, conn))
        if incoming.is_ready:
            self._hold_or_serve(conn)
        self._make_room()

    def handle_request(self, req: Any, conn: Connection) -> bool:
        if req.path == RELAY_PATH:
            headers = dict(req.headers)
            given = [headers.get(name, "") for name in ("AUTHORIZATION", "UPGRADE")]
            if self.relay(conn.sock, *given):
                self._taken_over.add(conn)
            return False
        if self._served[conn].is_whole:
            req._expected_100_continue = False  # its body has come
        else:
            req.force_close()
        try:
            return bool(super().handle_request(req, conn))
        except TimeoutError:
            return False

    def finish_request(self, conn: Connection, fs: Future[bool]) -> None:
        del self._served[conn]
        if not fs.cancelled() and not fs.exception() and fs.result():
            super().finish_request(conn, fs)
            return
        self.nr_conns -= 1
        if conn in self._taken_over:
            self._taken_over.remove(conn)
            return
        try:
            conn.sock.shutdown(socket.SHUT_WR)
            conn.sock.setblocking(False)
        except OSError:
            conn.close()
            return
        self._closing_until_s[conn] = time.monotonic() + LINGER_S
        self.poller.register(conn.descriptor, selectors.EVENT_READ, partial(self._discard, conn))

    def murder_pending(self) -> None:
        """gunicorn calls this in each turn of its main loop, so at least once a second."""
        now_s = time.monotonic()
        if self._swept_s and now_s < self._swept_s + SWEEP_INTERVAL_S:
            return
        is_full = len(self._served) >= self.cfg.threads
        if is_full or now_s > (self._swept_s or now_s) + STANDSTILL_S:
            may_have_missed_reports.set()
        self._swept_s = now_s
        for incoming in [one for one in self._arriving.values() if one.deadline_s < now_s]:
            incoming.time_out()
            self._drop(incoming.connection)
        for conn in [one for one, until_s in self._closing_until_s.items() if until_s < now_s]:
            self._drop(conn)
        for conn in self._served.keys() - self._taken_over if is_full else ():
            _cut_if_unread(conn.sock)

    def _receive(self, conn: Connection, _descriptor: int) -> None:
        if (incoming := self._arriving.get(conn)) is None:
            return  # dropped since the selector answered
        had = incoming.size
        is_open = incoming.receive()
        self._waiting_bytes += incoming.size - had
        if incoming.is_ready and conn not in self._held:
            self._hold_or_serve(conn)
        elif not is_open or (conn in self._held and incoming.size > had):
            self._drop(conn)
        self._make_room()

    def _hold_or_serve(self, conn: Connection) -> None:
        """A held poll counts among the arriving, and so is under the same limits."""
        incoming = self._arriving[conn]
        path, _, query = incoming.target.partition("?")
        if path == WAIT_PATH and incoming.is_whole:
            release = partial(self.method_queue.defer, self._release, conn)
            if self.hold(incoming.header(b"authorization"), query, LONG_POLL_S, release):
                incoming.deadline_s += LONG_POLL_S
                self._held.add(conn)
                return
        self._serve(conn)

    def _release(self, conn: Connection) -> None:
        if conn in self._held:
            self._serve(conn)

    def _serve(self, conn: Connection) -> None:
        incoming = self._served[conn] = self._arriving[conn]
        self._forget(conn)
        conn.parser = http.get_parser(self.cfg, incoming.pieces(), conn.client)
        if not conn.initialized:
            conn.initialized = True
            with contextlib.suppress(OSError):  # not on a Unix socket
                timeout_ms = 1000 * UNREAD_ANSWER_S
                conn.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, timeout_ms)
        self.nr_conns += 1
        super().enqueue_req(conn)

    def _discard(self, conn: Connection, _descriptor: int) -> None:
        with contextlib.suppress(OSError):
            if conn not in self._closing_until_s or conn.sock.recv(PIECE_BYTES):
                return
        self._drop(conn)

    def _make_room(self) -> None:
        while len(self._arriving) + len(self._closing_until_s) > self._most_waiting:
            self._drop(next(iter(self._closing_until_s or self._arriving)))
            may_have_missed_reports.set()
        while self._waiting_bytes > MOST_WAITING_BYTES:
            self._drop(next(conn for conn, incoming in self._arriving.items() if incoming.size))
            may_have_missed_reports.set()

    def _drop(self, conn: Connection) -> None:
        self._forget(conn)
        conn.close()

    def _forget(self, conn: Connection) -> None:
        self.poller.unregister(conn.descriptor)
        self._closing_until_s.pop(conn, None)
        self._held.discard(conn)
        if incoming := self._arriving.pop(conn, None):
            self._waiting_bytes -= incoming.size


def _cut_if_unread(link: socket.socket) -> None:
    """Free a thread whose client does not take its answer."""
    with contextlib.suppress(OSError, ValueError):
        if any(fcntl.ioctl(link, termios.TIOCOUTQ, bytes(4))):
            socket.socket.shutdown(link, socket.SHUT_RDWR)  # below TLS, which the thread is using
