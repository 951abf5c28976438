"""`gogh cp`: files out of a job's directory on its node, or into that of a running job."""

from __future__ import annotations

import asyncio
import glob
import os
import re
import socket
from argparse import Namespace
from pathlib import Path
from typing import Any

import asyncssh

from gogh_client.api import jobs
from gogh_client.api.errors import RefusedError
from gogh_client.api.references import Reference
from gogh_client.cli import terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.server import Server
from gogh_client.cli.sessions import tunnels
from gogh_client.cli.sessions.connection import BROKEN, connect

_IN_A_JOB = re.compile(r"([0-9]+(?:_[0-9]+)?):(.*)", re.DOTALL)
# A job that ends takes its connections with it, and its files can then be read again.
_TRIES = 4
_NO_ANSWER = 504


def copy(options: Namespace) -> int:
    *sources, target = (_split(word) for word in [*options.sources, options.target])
    owners = {job for job, _ in sources}
    if len(owners) > 1 or (None in owners) == (target[0] is None):
        raise UsageError(
            "Copy from one job to here, or from here to a job, as in `gogh cp 12:results .`"
        )
    server = Server()
    job_id = jobs.id_of(server, Reference.parse(target[0] or owners.pop() or ""))
    paths, is_upload = [path for _, path in sources], target[0] is not None
    for tries_left in reversed(range(_TRIES)):
        try:
            link = tunnels.open_one(server, job_id, rank=options.rank, files=not is_upload).link
            failures = asyncio.run(_copy(link, paths, target[1], is_upload))
        except RefusedError as error:
            if error.status not in tunnels.PASSING or error.status == _NO_ANSWER or not tries_left:
                raise
        except BROKEN as error:
            if not tries_left:
                raise CommandError(f"The copy is not complete: {error}.") from None
        else:
            for failure in failures:
                terminal.note(failure)
            return 1 if failures else 0
    raise AssertionError


def _split(word: str) -> tuple[str | None, bytes]:
    match = _IN_A_JOB.fullmatch(word)
    job, path = match.groups() if match else (None, word)
    return job, os.fsencode(path.rstrip("/") or path or ".")


async def _copy(
    link: socket.socket, paths: list[bytes], target: bytes, is_upload: bool
) -> list[str]:
    """As `cp -a` does. Returns what could not be copied, and why."""
    failures = []

    def note(error: Any, path: bytes = b"") -> None:
        if isinstance(error, (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection)):
            raise error
        cause = getattr(error, "reason", None) or error.strerror
        failures.append(f"Cannot copy {os.fsdecode(path or error.srcpath)}: {cause}.")

    async with connect(link) as connection, connection.start_sftp_client() as sftp:
        for path in paths:
            try:
                found = [path] if is_upload else await _matches(sftp, path)
                is_folder = (
                    await sftp.isdir(target) if is_upload else Path(os.fsdecode(target)).is_dir()
                )
                if len(paths) + len(found) > 2 and not is_folder:
                    raise UsageError(
                        f"To copy several files, {os.fsdecode(target)} must be a folder."
                    )
                transfer = sftp.put if is_upload else sftp.get
                await transfer(
                    found, target, recurse=True, preserve=True, sparse=False, error_handler=note
                )
            except (asyncssh.SFTPError, OSError) as error:
                note(error, path)
    return failures


async def _matches(sftp: asyncssh.SFTPClient, path: bytes) -> list[Any]:
    """A name with * or ? is a pattern, unless a file has that very name."""
    is_pattern = glob.has_magic(path) and not await sftp.lexists(path)
    return list(await sftp.glob(path)) if is_pattern else [path]
