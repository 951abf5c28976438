"""`gogh logs`: reads a job's output across its attempts, and waits for more."""

from __future__ import annotations

import contextlib
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from gogh_client.cli import figures, terminal
from gogh_client.cli.errors import CommandError
from gogh_client.cli.server import Document, Server

OUTAGE_PATIENCE_S = 3600.0
SHORTEST_PAUSE_S = 0.04
LONGEST_PAUSE_S = 2.0
# Output reaches the server about once a second, so a long job gains nothing from asking faster.
STEADY_PAUSE_S = 0.5
# Most jobs start within this time, and there is no wait to explain.
EXPLAIN_AFTER_S = 1.0


def logs(options: Namespace) -> None:
    texts: list[str] = []
    server = Server()
    emit: Callable[[str], None] = texts.append if options.json else terminal.write
    reader = LogReader(server, options.id, emit, options.attempt, options.rank)
    reader.catch_up()
    if options.follow:
        reader.follow()
    if options.json:
        text = "".join(texts)
        terminal.print_json({"id": options.id, "text": text, "skipped_bytes": reader.skipped_bytes})
    elif not reader.has_output and not reader.finished:
        terminal.note(f"No output yet. `gogh logs -f {options.id}` waits for it.")


def pause_s(followed_s: float, quiet_s: float) -> float:
    """Short at first and just after output, longer when nothing comes."""
    shortest_s = min(STEADY_PAUSE_S, max(SHORTEST_PAUSE_S, followed_s / 40))
    return min(LONGEST_PAUSE_S, max(shortest_s, quiet_s / 10))


class LogReader:
    """Passes the output to `emit` unchanged. What GOGH has to add goes to standard error."""

    def __init__(
        self,
        server: Server,
        job_id: int,
        emit: Callable[[str], None],
        attempt: int = 1,
        rank: int | None = None,
    ) -> None:
        self._server = server
        self._route = f"jobs/{job_id}/"
        self._emit = emit
        self._attempt = attempt
        self._rank = rank
        self._offset = 0
        self._in_mid_line = False
        self._wait_reason = ""
        self._patient = False
        self.finished = False
        self.has_output = False
        self.skipped_bytes = 0

    def catch_up(self) -> None:
        """Read all that there is now."""
        while self._read_piece():
            pass

    def follow(self, between_reads: Callable[[], None] = lambda: None) -> None:
        """Read until the job has ended, through any restart of the server."""
        self._patient = True
        began_s = heard_s = explained_s = time.monotonic()
        while not self.finished:
            between_reads()
            position = (self._attempt, self._offset)
            more = self._read_piece()
            now_s = time.monotonic()
            if position != (self._attempt, self._offset):
                heard_s = now_s
            if more or self.finished:
                continue
            if now_s - max(heard_s, explained_s) > EXPLAIN_AFTER_S:
                self._explain_wait()
                explained_s = now_s
            time.sleep(pause_s(now_s - began_s, now_s - heard_s))

    def job(self) -> Document:
        return self._get("")

    def note(self, message: str) -> None:
        """A remark on a line of its own, even after a progress bar."""
        if self._in_mid_line:
            self._in_mid_line = False
            with contextlib.suppress(CommandError):
                terminal.write("\n", terminal.STDERR)
        terminal.note(message)

    def _get(self, route: str, **query: object) -> Any:
        def request() -> Any:
            return self._server.get(self._route + route, **query)

        return self._server.persist(request, OUTAGE_PATIENCE_S) if self._patient else request()

    def _read_piece(self) -> bool:
        piece = self._get("log/", attempt=self._attempt, offset=self._offset, rank=self._rank)
        if skipped := piece["skipped_bytes"]:
            self.skipped_bytes += skipped
            self.note(
                f"{skipped:,} bytes were dropped here, after byte {self._offset:,} of attempt "
                f"{self._attempt}: only the start and the end of a long log are kept."
            )
        if text := piece["text"]:
            self._emit(text)
            self.has_output = True
            self._in_mid_line = not text.endswith("\n")
        if piece["next_attempt"] != self._attempt:
            self._announce(piece["next_attempt"])
        self._attempt, self._offset = piece["next_attempt"], piece["next_offset"]
        self.finished = piece["finished"]
        return piece["more"]

    def _announce(self, number: int) -> None:
        """To someone who is watching, also why the last attempt ended and where this one runs."""
        where = ""
        if self._patient:
            job = self.job()
            for attempt in job["attempts"]:
                if attempt["number"] == self._attempt and attempt["stop_message"]:
                    self.note(attempt["stop_message"])
                if attempt["number"] == number:
                    where = f", on {figures.place(attempt, job['simulated'])}"
        self.note(f"Attempt {number} starts here{where}.")

    def _explain_wait(self) -> None:
        job = self.job()
        if job["state"] == "queued" and job["reason"] != self._wait_reason:
            self._wait_reason = job["reason"]
            self.note(f"Queued: {job['reason']}")
        elif job["state"] == "running" and self._wait_reason:
            self._wait_reason = ""
            self.note(f"Running: {job['reason']}")
