"""`gogh logs`: reads a job's output across its attempts, and waits for more."""

from __future__ import annotations

import time
from argparse import Namespace
from collections.abc import Callable

from gogh_client.api import jobs
from gogh_client.api.transport import Document
from gogh_client.cli import figures, terminal
from gogh_client.cli.server import Server

OUTAGE_RETRY_S = 3600.0
# Most jobs start within this time, and there is no wait to explain.
EXPLAIN_AFTER_S = 1.0


def logs(options: Namespace) -> None:
    texts: list[str] = []
    server = Server()
    emit: Callable[[str], None] = texts.append if options.json else terminal.write
    job_id = jobs.id_of(server, options.job)
    reader = LogReader(server, job_id, emit, options.attempt, options.rank, options.tail)
    reader.catch_up()
    if options.follow:
        server.retry_s = OUTAGE_RETRY_S
        reader.follow()
    if options.json:
        log = {"id": job_id, "text": "".join(texts), "skipped_bytes": reader.skipped_bytes}
        terminal.print_json({**log, "expired": True} if reader.expired else log)
    elif not reader.has_output and not reader.finished and options.tail != 0:
        terminal.note(f"No output yet. `gogh logs -f {options.job}` waits for it.")


class LogReader:
    """Passes the output to `emit` unchanged. What GOGH has to add goes to standard error."""

    def __init__(
        self,
        server: Server,
        job_id: int,
        emit: Callable[[str], None],
        attempt: int = 1,
        rank: int | None = None,
        tail: int | None = None,
    ) -> None:
        self._server = server
        self._job_id = job_id
        self._emit = emit
        self._at = jobs.LogPosition(attempt, tail)
        self._rank = rank
        self._commentary = Commentary()
        self._watching = False
        self.finished = False
        self.expired = False
        self.has_output = False
        self.skipped_bytes = 0

    def catch_up(self) -> None:
        """Read all that there is now."""
        while self._read_piece():
            pass

    def follow(
        self,
        between_reads: Callable[[], None] = lambda: None,
        pause: Callable[[float], None] = time.sleep,
    ) -> None:
        """Read until the job has ended."""
        self._watching = True
        began_s = heard_s = explained_s = time.monotonic()
        while not self.finished:
            between_reads()
            position = (self._at.attempt, self._at.offset)
            more = self._read_piece()
            now_s = time.monotonic()
            if position != (self._at.attempt, self._at.offset):
                heard_s = now_s
            if more or self.finished:
                continue
            if now_s - max(heard_s, explained_s) > EXPLAIN_AFTER_S:
                self._commentary.tell(self.job())
                explained_s = now_s
            pause(jobs.pause_s(now_s - began_s, now_s - heard_s))

    def job(self) -> Document:
        return self._server.get(f"jobs/{self._job_id}/")

    def _read_piece(self) -> bool:
        piece = self._at.read(self._server, self._job_id, self._rank)
        if piece["expired"]:
            self.expired = True
            terminal.note("The log has expired: this site deletes it some time after a job ends.")
        if skipped := piece["skipped_bytes"]:
            self.skipped_bytes += skipped
            terminal.note(
                f"{skipped:,} bytes were dropped here, after byte {self._at.offset:,} of attempt "
                f"{self._at.attempt}: only the start and the end of a long log are kept."
            )
        if text := piece["text"]:
            self._emit(text)
            self.has_output = True
        if piece["next_attempt"] != self._at.attempt:
            self._announce(piece["next_attempt"])
        self._at.pass_over(piece)
        self.finished = piece["finished"]
        return piece["more"]

    def _announce(self, number: int) -> None:
        """To someone who is watching, also why the last attempt ended and where this one runs."""
        where = ""
        if self._watching:
            job = self.job()
            for attempt in job["attempts"]:
                if attempt["number"] == self._at.attempt and (why := _why_it_ended(attempt)):
                    terminal.note(why)
                if attempt["number"] == number:
                    where = f", on {figures.place(attempt, job['simulated'])}"
        verb = "starts" if number > self._at.attempt else "goes on"
        terminal.note(f"Attempt {number} {verb} here{where}.")


class Commentary:
    """Says what has changed for a job that someone is waiting for."""

    def __init__(self) -> None:
        self._wait_reason = ""
        self._is_unreachable = False
        self._extension_s = 0.0
        self._begins_s = time.monotonic() + EXPLAIN_AFTER_S

    def tell(self, job: Document) -> None:
        if time.monotonic() < self._begins_s:
            return
        if job["state"] == "queued" and job["reason"] != self._wait_reason:
            self._wait_reason = job["reason"]
            start = figures.expected_start(job)
            terminal.note(f"Queued: {job['reason']}" + (f" It starts {start}." if start else ""))
        elif job["state"] == "running" and self._wait_reason:
            self._wait_reason = ""
            terminal.note(f"Running: {job['reason']}")
        self._tell_news(job)

    def _tell_news(self, job: Document) -> None:
        was_unreachable, self._is_unreachable = self._is_unreachable, figures.is_unreachable(job)
        if self._is_unreachable and not was_unreachable:
            terminal.note(f"Unreachable: {figures.silence(job)} The job may still be running.")
        elif was_unreachable and not self._is_unreachable and job["state"] == "running":
            terminal.note("The job can be reached again.")
        # A limit can grow with every report, so only a doubling of the extension is news.
        is_news = job["time_given_back_s"] >= max(1.0, 2 * self._extension_s)
        if is_news and figures.may_need_extension(job):
            self._extension_s = job["time_given_back_s"]
            terminal.note(f"Time limit: {figures.time_limit(job)}.")


def _why_it_ended(attempt: Document) -> str:
    if attempt["stop_message"] or not attempt["end_reason"]:
        return attempt["stop_message"]
    if attempt["end_reason"] == "exit_code":
        return f"Attempt {attempt['number']} exited with code {attempt['exit_code']}."
    return f"Attempt {attempt['number']} ended: {attempt['end_reason'].replace('_', ' ')}."
