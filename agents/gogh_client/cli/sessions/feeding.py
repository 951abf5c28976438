"""Sends this process's standard input to a job that reads a pipe. No byte is lost or repeated."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import queue
import threading

import asyncssh

from gogh_client.api.transport import Transport
from gogh_client.cli.sessions.connection import BROKEN, connect, first_of
from gogh_client.cli.sessions.local_input import LocalInput
from gogh_client.cli.sessions.tunnels import Opened, Reconnector
from gogh_common import ssh


class Feeder:
    """A new attempt gets the input from its start."""

    def __init__(self, source: LocalInput) -> None:
        self._source = source
        self._wanted: queue.SimpleQueue[tuple[int, concurrent.futures.Future[bytes]]]
        self._wanted = queue.SimpleQueue()
        # Not an executor's thread, for which Python would wait as it exits.
        threading.Thread(target=self._read_on_request, daemon=True).start()

    def feed(self, server: Transport, job_id: int) -> None:
        """Returns when the job has ended."""
        for opened in Reconnector(server, job_id):
            with contextlib.suppress(*BROKEN):
                asyncio.run(self._feed(opened))

    async def _feed(self, opened: Opened) -> None:
        async with connect(opened.link) as connection:
            process: asyncssh.SSHClientProcess[bytes]
            process = await connection.create_process(subsystem=ssh.INPUT)
            offset = int(await process.stdout.readuntil(b"\n"))

            async def send(offset: int) -> None:
                while data := await self._read(offset):
                    offset += len(data)
                    process.stdin.write(data)
                    await process.stdin.drain()
                process.stdin.write_eof()
                await connection.wait_closed()

            await first_of(send(offset), connection.wait_closed())

    def _read(self, offset: int) -> asyncio.Future[bytes]:
        answer: concurrent.futures.Future[bytes] = concurrent.futures.Future()
        answer.set_running_or_notify_cancel()
        self._wanted.put((offset, answer))
        return asyncio.wrap_future(answer)

    def _read_on_request(self) -> None:
        while True:
            offset, answer = self._wanted.get()
            try:
                answer.set_result(self._source.read(offset))
            except Exception as error:
                answer.set_exception(error)
