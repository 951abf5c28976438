"""`gogh forward`: a job's port on this machine's loopback address, for as long as the job lives."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import socket
import time
from argparse import Namespace

import asyncssh

from gogh_client.api import jobs
from gogh_client.cli import terminal
from gogh_client.cli.commands.following import OUTAGE_RETRY_S, Commentary
from gogh_client.cli.errors import CommandError
from gogh_client.cli.server import Server
from gogh_client.cli.sessions.connection import BROKEN, connect, first_of
from gogh_client.cli.sessions.tunnels import Reconnector
from gogh_common import ssh

_LOOPBACK = "127.0.0.1"
_LOOK_S = 0.5
# Most servers listen within this time, and there is no wait to explain.
_EXPLAIN_AFTER_S = 10.0
# A log is up to 5 s behind its job.
_LOG_LOOKS = 12
_LOG_BYTES = 256 * 1024


def forward(options: Namespace) -> None:
    server = Server()
    job_id = jobs.id_of(server, options.job)
    job = server.get(f"jobs/{job_id}/")
    if job["state"] not in jobs.LIVE_STATES:
        raise CommandError(f"Job {job_id} has ended.")
    forwarding = _Forwarding(server, job_id, options)
    server.retry_s = OUTAGE_RETRY_S
    tunnels = Reconnector(server, job_id, options.rank, Commentary().tell)
    for opened in tunnels:
        with contextlib.suppress(*BROKEN):
            asyncio.run(forwarding.serve(opened.link))
    terminal.note(f"Job {job_id} has ended. {tunnels.job['reason']}")


def _listen(asked: int | None, port: int) -> socket.socket:
    """Unless one was asked for, any port will do where the job's own number is taken."""
    try:
        return socket.create_server((_LOOPBACK, port if asked is None else asked))
    except OSError as error:
        if asked is None:
            return socket.create_server((_LOOPBACK, 0))
        cause = os.strerror(error.errno or 0)
        raise CommandError(f"Cannot listen on port {asked}: {cause}.") from None


class _Forwarding:
    """The listener outlives each connection to the job, so callers wait through a break."""

    def __init__(self, server: Server, job_id: int, options: Namespace) -> None:
        self._server, self._job_id, self._as_json = server, job_id, options.json
        self._local_port, self._port = options.port
        self._listener: socket.socket | None = None
        self._link = ""
        self._problem = ""

    async def serve(self, link: socket.socket) -> None:
        async with connect(link) as self._connection:
            await first_of(self._accept(), self._connection.wait_closed())

    async def _accept(self) -> None:
        # First, since a job on this very machine must get its port before it is taken here.
        await self._wait_for_port()
        self._listener = self._listener or self._open_listener()
        sock = self._listener.dup()
        with contextlib.closing(
            await asyncio.start_server(self._pass_on, sock=sock, limit=ssh.PIECE_BYTES)
        ):
            await self._show_link()
            await asyncio.Event().wait()

    def _open_listener(self) -> socket.socket:
        listener = _listen(self._local_port, self._port)
        self._local_port = listener.getsockname()[1]
        document = {"id": self._job_id, "port": self._port, "local_port": self._local_port}
        address = f"{_LOOPBACK}:{self._local_port}"
        line = f"Port {self._port} of job {self._job_id} is at {address}. Ctrl-C stops this."
        terminal.print_result(self._as_json, document, [line])
        return listener

    async def _wait_for_port(self) -> None:
        began_s = time.monotonic()
        while True:
            answer = await self._connection.run(subsystem=ssh.PORTS)
            ports = [int(word) for word in (answer.stdout or b"").split()]
            if self._port in ports:
                return
            waited_s = time.monotonic() - began_s
            if waited_s > (_LOOK_S if ports else _EXPLAIN_AFTER_S):
                self._complain(f"{ssh.not_listening(self._port, ports)} Waiting for it.")
            await asyncio.sleep(min(jobs.LONGEST_PAUSE_S, jobs.pause_s(waited_s, waited_s)))

    async def _show_link(self) -> None:
        """Jupyter prints the address that opens it, with its token."""
        printed = rf"https?://[\w.-]+:{self._port}(/[\w./-]*\?token=[\w-]+)\s"
        for _ in range(_LOG_LOOKS):
            route = f"jobs/{self._job_id}/log/"
            log = await asyncio.to_thread(self._server.get, route, offset=-_LOG_BYTES)
            if paths := re.findall(printed, log["text"]):
                if paths[-1] != self._link:
                    terminal.note(f"Open http://{_LOOPBACK}:{self._local_port}{paths[-1]}")
                self._link = paths[-1]
                return
            await asyncio.sleep(_LOOK_S)

    async def _pass_on(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError, *BROKEN):
            try:
                remote = await self._connection.open_connection(
                    "localhost", self._port, max_pktsize=ssh.PIECE_BYTES
                )
            except asyncssh.ChannelOpenError as error:
                self._complain(error.reason)
            else:
                await ssh.join((reader, writer), remote)

    def _complain(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            terminal.note(problem)
