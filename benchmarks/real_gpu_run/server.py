"""A small server on loopback that speaks the agent protocol. The agent's tests use it too."""

import base64
import json
import sys
import threading
from collections.abc import Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from gogh_common import wire
from gogh_common.protocol import (
    PROTOCOL_VERSION,
    REPORT_PATH,
    Acknowledgement,
    Assignment,
    AttemptReport,
    DesiredState,
    Report,
    SpeedSample,
)


class Handler(BaseHTTPRequestHandler):
    server: "Server"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        is_agent = self.headers["Authorization"] == f"Bearer {self.server.token}"
        if self.path == REPORT_PATH and is_agent:
            self.answer_report(wire.decode(Report, body))
        else:
            self.answer(401, b'{"detail": "Unknown token."}')

    def do_GET(self) -> None:
        server = self.server
        known = self.path.partition("revision=")[2]
        with server.changed:
            server.changed.wait_for(lambda: str(server.revision) != known, timeout=5)
        reply = {"revision": server.revision, "protocol_version": PROTOCOL_VERSION}
        self.answer(200, json.dumps(reply).encode())

    def answer_report(self, report: Report) -> None:
        self.answer(200, wire.encode(self.server.take(report)))

    def answer(self, status: int, body: bytes, headers: Iterable[tuple[str, object]] = ()) -> None:
        self.send_response(status)
        for name, value in [("Content-Length", len(body)), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


class Server(ThreadingHTTPServer):
    """Keeps every report, and by key what each attempt has sent."""

    def __init__(self, token: str, interval_s: float, handler: type[Handler] = Handler) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = token
        self.changed = threading.Condition()
        self.revision = 0
        self.interval_s, self.output_interval_s = interval_s, 0.0
        self.assignments: dict[str, Assignment] = {}
        self.latest: dict[str, AttemptReport] = {}
        self.logs: dict[str, bytearray] = {}
        self.offsets: dict[str, int] = {}
        self.speed_samples: dict[str, list[SpeedSample]] = {}
        self.reports: list[Report] = []
        self.complete: set[str] = set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], (ConnectionError, wire.WireError)):
            super().handle_error(request, client_address)

    def take(self, report: Report) -> DesiredState:
        with self.changed:
            receipts = [self.take_attempt(attempt) for attempt in report.attempts]
            self.reports.append(report)
            intervals_s = self.interval_s, self.output_interval_s
            return DesiredState(
                self.revision, list(self.assignments.values()), receipts, *intervals_s
            )

    def take_attempt(self, attempt: AttemptReport) -> Acknowledgement:
        key = attempt.key
        data, offset = base64.b64decode(attempt.log_base64), self.offsets.get(key, 0)
        self.logs.setdefault(key, bytearray()).extend(data[max(0, offset - attempt.log_offset) :])
        self.offsets[key] = max(offset, attempt.log_offset + len(data))
        speed_samples = self.speed_samples.setdefault(key, [])
        speed_samples.extend(
            [one for one in attempt.speed_samples if one.index >= len(speed_samples)]
        )
        self.latest[key] = attempt
        if attempt.ending:
            self.assignments.pop(key, None)
            if self.offsets[key] == attempt.log_size:
                self.complete.add(key)
        return Acknowledgement(key, self.offsets[key], len(speed_samples), key in self.complete)

    def order(self, key: str, assignment: Assignment | None) -> None:
        with self.changed:
            self.assignments.pop(key, None)
            if assignment:
                self.assignments[key] = assignment
            self.revision += 1
            self.changed.notify_all()
