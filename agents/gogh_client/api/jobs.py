"""What is done to jobs in more than one request, or with care for repeats."""

from __future__ import annotations

import os
import re
from datetime import datetime
from typing import Any

from gogh_client.api.errors import NotFoundError, RefusedError
from gogh_client.api.references import Reference
from gogh_client.api.transport import Document, Transport, no_such_job

LIVE_STATES = ("queued", "running")

SHORTEST_PAUSE_S = 0.04
LONGEST_PAUSE_S = 2.0
# Output reaches the server about once a second, so a long job gains nothing from asking faster.
STEADY_PAUSE_S = 0.5


def moment(timestamp: str) -> datetime:
    # Python reads "Z" only from 3.11 on.
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00"))


def find(server: Transport, reference: Reference) -> Document:
    if reference.task is None:
        return server.get(f"jobs/{reference.id}/")
    page = server.get("jobs/", array=reference.id, array_index=reference.task, page_size=1)
    if page["results"]:
        return page["results"][0]
    raise NotFoundError(no_such_job(reference))


def id_of(server: Transport, reference: Reference) -> int:
    return reference.id if reference.task is None else find(server, reference)["id"]


def tasks_of(
    server: Transport, array_id: int, limit: int = 0, **filters: Any
) -> tuple[list[Document], int]:
    """The first `limit` (0 for all) in the order of their indices, and how many there are."""
    return server.listing("jobs/", "id", limit, array=array_id, ordering="array_index", **filters)


def last_attempt(job: Document) -> Document:
    """The one that stands for a job that has any."""
    return next(one for one in job["attempts"] if one["number"] == job["attempt"])


def with_values(server: Transport, job_id: int) -> Document:
    """The job, with the values of its environment."""
    job = server.get(f"jobs/{job_id}/", environment="true")
    if job["environment"] is None:
        raise RefusedError("Only its owner may see the values of a job's environment.", 403)
    return job


class LogPosition:
    """Where to read a job's output next. An attempt that takes over again is not read twice."""

    def __init__(self, attempt: int = 1, tail: int | None = None) -> None:
        self.attempt, self.offset = attempt, 0
        self._tail = tail
        self._ends: dict[int, int] = {}

    def read(self, server: Transport, job_id: int, rank: int | None) -> Document:
        """With a `tail`, the server says in which attempt the first piece lies."""
        query = {"attempt": self.attempt, "offset": self.offset, "rank": rank, "tail": self._tail}
        piece = server.get(f"jobs/{job_id}/log/", **query)
        if self._tail is not None:
            self.attempt, self._tail = piece["attempt"], None
        return piece

    def pass_over(self, piece: Document) -> None:
        self._ends[self.attempt] = piece["end_offset"]
        is_back = piece["next_attempt"] < self.attempt
        self.attempt = piece["next_attempt"]
        self.offset = self._ends.get(self.attempt, 0) if is_back else piece["next_offset"]


def key_header(key: str | None) -> dict[str, str]:
    """An idempotency key makes it safe to ask for a job again when the answer was lost."""
    if key is not None and not re.fullmatch(r"[!-~]([ -~]{0,198}[!-~])?", key):
        raise ValueError("An idempotency key must be 1 to 200 printable ASCII characters.")
    return {"Idempotency-Key": key or os.urandom(16).hex()}


def outlive_own_job() -> None:
    """For a command that may stop the job that it runs in, and whose caller checks its exit."""
    if "GOGH_JOB_ID" in os.environ:
        import signal

        signal.signal(signal.SIGTERM, signal.SIG_IGN)


def pause_s(followed_s: float, quiet_s: float) -> float:
    """Between two polls: short at first and just after news, longer when nothing comes."""
    shortest_s = min(STEADY_PAUSE_S, max(SHORTEST_PAUSE_S, followed_s / 40))
    return min(LONGEST_PAUSE_S, max(shortest_s, quiet_s / 10))
