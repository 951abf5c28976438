"""A bad network between one agent and the server, on loopback."""

import http.client
import random
import sys
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gogh_common.protocol import REPORT_PATH

MISHAPS = (
    "request dropped",
    "reply dropped",
    "reply cut short",
    "request delayed",
    "reply delayed",
    "request repeated at once",
    "request repeated later",
)
CLEAN_PER_DECK = 14
LONGEST_DELAY_S = 2.0
OLD_REPORT_AGE = 20


class Proxy(ThreadingHTTPServer):
    """Fates are dealt from a shuffled deck, so all of them occur. `mishaps` counts the reports'.

    `statuses` counts the server's answers. Nothing gets through while it `is_cut`. Of several
    servers, each request goes to any one that takes the connection. `answers` counts them by server
    and path.
    """

    def __init__(self, server_addresses, seed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_faulty = self.is_cut = False
        self.mishaps, self.statuses, self.answers = Counter(), Counter(), Counter()
        self._upstreams = server_addresses
        self._random = random.Random(seed)
        self._decks = {"GET": [], "POST": []}
        self._lock = threading.Lock()
        self._taken_reports = deque(maxlen=OLD_REPORT_AGE)
        threading.Thread(target=self.serve_forever, args=[0.2], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], (OSError, http.client.HTTPException)):
            super().handle_error(request, client_address)

    def deal(self, method):
        """A request's fate, and how long any delay in it is."""
        with self._lock:
            deck = self._decks[method]
            if not deck:
                deck += [*MISHAPS, *[None] * CLEAN_PER_DECK]
                self._random.shuffle(deck)
            fate = deck.pop() if self.is_faulty else None
            if fate and method == "POST":
                self.mishaps[fate] += 1
            return fate, self._random.uniform(0.1, LONGEST_DELAY_S)

    def forward(self, *request):
        *first, last = random.sample(self._upstreams, len(self._upstreams))
        for address in first:
            with suppress(ConnectionRefusedError):
                return self._forward_to(address, *request)
        return self._forward_to(last, *request)

    def _forward_to(self, address, *request):
        connection = http.client.HTTPConnection(address, timeout=60)
        try:
            connection.request(*request)
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        with self._lock:
            self.statuses[response.status] += 1
            self.answers[address, request[1]] += response.status == 200
            if request[1] == REPORT_PATH and response.status == 200:
                self._taken_reports.append(request)
        return response.status, body

    def repeat(self, request, after_s=0.0):
        def send():
            time.sleep(after_s)
            with suppress(OSError, http.client.HTTPException):
                self.forward(*request)

        threading.Thread(target=send, daemon=True).start()

    def repeat_an_old_report(self):
        """As a router does that had it in a buffer when the link went down."""
        with suppress(OSError, http.client.HTTPException):
            self.forward(*self._taken_reports[0])


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if proxy.is_cut or len(body) < length:
            return
        request = (self.command, self.path, body or None, dict(self.headers))
        fate, delay_s = proxy.deal(self.command)
        match fate:
            case "request dropped":
                return
            case "request delayed":
                time.sleep(delay_s)
            case "request repeated at once":
                proxy.repeat(request)
            case "request repeated later":
                proxy.repeat(request, after_s=2 * delay_s)
        status, reply = proxy.forward(*request)
        if fate == "reply delayed":
            time.sleep(delay_s)
        if fate == "reply dropped" or proxy.is_cut:
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply[: len(reply) // 2] if fate == "reply cut short" else reply)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
