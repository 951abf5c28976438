"""SSH over a tunnel, and this process's standard streams as asyncio can use them."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Awaitable

import asyncssh

from gogh_client.cli import terminal
from gogh_common import ssh

# What a connection that breaks can raise.
BROKEN = (OSError, asyncssh.Error, asyncio.IncompleteReadError)


@contextlib.asynccontextmanager
async def connect(link: socket.socket) -> AsyncIterator[asyncssh.SSHClientConnection]:
    """None of the user's SSH settings or keys are used."""
    os.environ.setdefault("USER", "gogh")  # asyncssh wants a name, which a container may lack
    connection = await asyncssh.connect(
        "job",
        sock=link,
        username="gogh",
        known_hosts=None,
        client_keys=None,
        agent_path=None,
        encoding=None,
        max_pktsize=ssh.PIECE_BYTES,
        **ssh.OPTIONS,
    )
    try:
        yield connection
    finally:
        connection.close()


async def first_of(*work: Awaitable[object]) -> object:
    """Runs them all until one ends or fails, and gives its result."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def read_input() -> bytes:
    """It waits without reading, so that nothing is taken from whoever reads next."""
    loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(0, is_ready.set)
    except (OSError, ValueError):  # a file is always ready
        await asyncio.sleep(0)
    else:
        try:
            await is_ready.wait()
        finally:
            loop.remove_reader(0)
    try:
        return os.read(0, ssh.PIECE_BYTES)
    except OSError:
        return b""


async def write_output(data: bytes, descriptor: int = terminal.STDOUT) -> None:
    """In a thread, so that the connection stays alive behind a pager."""
    await asyncio.to_thread(terminal.write_bytes, data, descriptor)
