"""Opens a tunnel to a job, and waits for a job that cannot be reached yet."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gogh_client.api import jobs, logins
from gogh_client.api.errors import RefusedError
from gogh_client.api.transport import Document, Transport
from gogh_client.cli import terminal
from gogh_common import connections, tunnel

_CONFLICT = 409
# No answer, a job that is not running there, and a server or a node that may come back.
PASSING = (0, _CONFLICT, 502, 503, 504)
_LONGEST_PAUSE_S = 1.0
# For how long tries may fail while the job runs and its node reports. It is short until one works.
_FIRST_PATIENCE_S = 60.0
_PATIENCE_S = 3600.0
_FEWEST_TRIES = 4


class Opened(NamedTuple):
    link: socket.socket
    attempt: int


def open_one(server: Transport, job_id: int, **wanted: object) -> Opened:
    given = {name: value for name, value in wanted.items() if value}
    asked = server.post(f"jobs/{job_id}/tunnel/", given)
    url, ca_file = server.login.url, logins.ca_file_of(server.login)
    try:
        link = tunnel.dial(url, asked["ticket"], ca_file, connections.proxy_for(url))
    except tunnel.TunnelError as error:
        raise RefusedError(str(error), error.status) from None
    return Opened(link, asked["attempt"])


class Reconnector:
    """Gives one tunnel after another, for as long as the job lives. `job` is its last state.

    `on_wait` hears of the job whenever there is no tunnel to be had. If the job runs but cannot be
    reached for too long, this raises RefusedError.
    """

    def __init__(
        self,
        server: Transport,
        job_id: int,
        rank: int | None = None,
        on_wait: Callable[[Document], None] = lambda job: None,
    ) -> None:
        self._server, self._job_id, self._rank, self._on_wait = server, job_id, rank, on_wait
        self.finished_attempt = 0
        self._patience_s = _FIRST_PATIENCE_S

    def __iter__(self) -> Iterator[Opened]:
        while opened := self._next():
            self._patience_s = _PATIENCE_S
            yield opened

    def _next(self) -> Opened | None:
        began_s, is_worth_asking = time.monotonic(), not self.finished_attempt
        problem = ""
        failed_at_s: list[float] = []
        while True:
            try:
                if is_worth_asking:
                    return open_one(self._server, self._job_id, rank=self._rank)
            except RefusedError as error:
                if error.status not in PASSING:
                    raise
                failed_at_s = [] if error.status == _CONFLICT else [*failed_at_s, time.monotonic()]
                self._check_patience(failed_at_s, error)
                if error.status != _CONFLICT and str(error) != problem:
                    terminal.note(f"{error} Trying again.")
                    problem = str(error)
            self.job = job = self._server.get(f"jobs/{self._job_id}/")
            if job["state"] not in jobs.LIVE_STATES:
                return None
            self._on_wait(job)
            is_worth_asking = job["state"] == "running" and job["attempt"] > self.finished_attempt
            waited_s = time.monotonic() - began_s
            time.sleep(min(_LONGEST_PAUSE_S, jobs.pause_s(waited_s, waited_s)))

    def _check_patience(self, failed_at_s: list[float], last: RefusedError) -> None:
        tries = len(failed_at_s)
        if tries >= _FEWEST_TRIES and failed_at_s[-1] - failed_at_s[0] >= self._patience_s:
            raise RefusedError(
                f"{last} That was try {tries:,}. Ask an admin to check that the node and this "
                "machine can both reach the server's relay.",
                last.status,
            )
