"""A session host's life: it takes the job's account, and calls the relay with each ticket."""

from __future__ import annotations

import asyncio
import concurrent.futures.thread  # noqa: F401  See `main`.
import contextlib
import encodings.idna  # noqa: F401
import os
import signal
import socket
import sys

import asyncssh

from gogh_agent.sessions.job_input import JobInput
from gogh_agent.sessions.spawning import READY, HostStart, Ticket
from gogh_agent.sessions.ssh_server import Sessions
from gogh_agent.store import job_paths
from gogh_agent.system import prctl, processes, unix_accounts
from gogh_common import tls, tunnel, wire


def main() -> None:
    """All that it needs is loaded before it drops root, after which it may be unable to import."""
    processes.take_name(processes.SESSION_HOST_NAME)
    start = wire.decode(HostStart, sys.stdin.buffer.read())
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    launch = start.launch
    ca_file = launch.server.ca_file or None if launch.server else None
    if launch.server and launch.server.url.startswith("https:"):
        tls.context(ca_file)
    account = unix_accounts.look_up(launch.assignment.user) if launch.switches else None
    key = asyncssh.generate_private_key("ssh-ed25519")
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    if account is not None:
        account.become()
        prctl.hide_memory()
    prctl.become_subreaper()
    job_input = JobInput(start)
    if has_ended := start.link is None:
        launch = job_paths.settled(launch, account)
    sessions = Sessions(launch, job_input, key, has_ended)
    loop.run_until_complete(_serve(start, job_input, sessions, ca_file))
    os._exit(0)


async def _serve(
    start: HostStart, job_input: JobInput, sessions: Sessions, ca_file: str | None
) -> None:
    tickets = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(tickets), os.fdopen(start.tickets, "rb", 0)
    )
    if start.link is None:
        await _answer(await tickets.readline(), sessions, ca_file)
        return
    # Its owner should see the job's last words, so only the supervisor's word ends it.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: None)
    output, supervisor = await asyncio.open_connection(sock=socket.socket(fileno=start.link))
    supervisor.write(READY)
    answering = asyncio.ensure_future(_answer_all(tickets, sessions, ca_file))
    await job_input.follow(output, supervisor)
    answering.cancel()


async def _answer_all(
    tickets: asyncio.StreamReader, sessions: Sessions, ca_file: str | None
) -> None:
    calls = set()
    async for line in tickets:
        calls.add(call := asyncio.ensure_future(_answer(line, sessions, ca_file)))
        call.add_done_callback(calls.discard)


async def _answer(line: bytes, sessions: Sessions, ca_file: str | None) -> None:
    """If this fails, the server tells the owner that the node did not come."""
    ticket = wire.decode(Ticket, line)
    with contextlib.suppress(tunnel.TunnelError, asyncssh.Error, OSError):
        link = await asyncio.to_thread(tunnel.dial, ticket.url, ticket.text, ca_file, ticket.proxy)
        await sessions.serve(link)
