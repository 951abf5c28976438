"""The server, with the patience that Slurm's commands have."""

from __future__ import annotations

import os

from gogh_client.cli.server import Server

# A job that asks to be requeued has only this chance, and submitit waits 60 s for the answer.
RETRY_IN_A_JOB_S = 45.0
RETRY_S = 3.0


def connect(sources: dict[str, str] | None = None) -> Server:
    retry_s = RETRY_IN_A_JOB_S if "GOGH_JOB_ID" in os.environ else RETRY_S
    return Server(retry_s=retry_s, sources=sources)
