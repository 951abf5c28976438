"""Says what an SSH client may ask of a job. The relay has already checked that it is the owner."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import socket
from typing import Any

import asyncssh

from gogh_agent.sessions import ports
from gogh_agent.sessions.commands import Commands
from gogh_agent.sessions.files import Files
from gogh_agent.sessions.job_input import JobInput
from gogh_agent.store.attempt_folder import Launch
from gogh_common import ssh
from gogh_common.protocol import Stdin

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# A web request or a notebook's cell is longer, and the ping of a forgotten tab is shorter.
_LEAST_ACTIVE_BYTES = 200


class Sessions:
    """Of a job that `has_ended`, files can be read and nothing else."""

    def __init__(
        self, launch: Launch, job_input: JobInput, key: asyncssh.SSHKey, has_ended: bool
    ) -> None:
        self._job_input = job_input
        self._commands = Commands(launch, job_input.note_activity)
        self._options = asyncssh.SSHServerConnectionOptions(
            server_factory=_NoLogin if has_ended else functools.partial(_Forwarding, job_input),
            server_host_keys=[key],
            process_factory=None if has_ended else self._open,
            sftp_factory=functools.partial(Files, launch.directory, has_ended),
            allow_scp=True,
            encoding=None,
            line_editor=False,
            agent_forwarding=False,
            **ssh.OPTIONS,
        )

    async def serve(self, link: socket.socket) -> None:
        connection = await asyncssh.run_server(link, config=None, options=self._options)
        await connection.wait_closed()

    async def _open(self, channel: asyncssh.SSHServerProcess) -> None:
        name, _, offset = (channel.subsystem or "").partition(" ")
        kind = self._job_input.kind
        with contextlib.suppress(OSError, asyncssh.Error):
            if not name:
                await self._commands.run(channel)
            elif name == ssh.TERMINAL and kind is Stdin.TERMINAL and offset.isdecimal():
                await self._job_input.attach(channel, int(offset))
            elif name == ssh.INPUT and kind is Stdin.PIPE:
                await self._job_input.feed(channel)
            elif name == ssh.PORTS:
                channel.stdout.write(" ".join(map(str, sorted(ports.listening()))).encode())
                channel.exit(0)
            else:
                channel.exit(1)


class _NoLogin(asyncssh.SSHServer):
    def begin_auth(self, username: str) -> bool:
        return False


class _Forwarding(_NoLogin):
    def __init__(self, job_input: JobInput) -> None:
        self._job_input = job_input

    def connection_made(self, conn: asyncssh.SSHServerConnection) -> None:
        self._connection = conn

    def connection_requested(
        self, dest_host: str, dest_port: int, orig_host: str, orig_port: int
    ) -> Any:
        if dest_host in _LOOPBACK:
            own = ports.listening()
            if dest_port not in own:
                reason = ssh.not_listening(dest_port, list(own))
                raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, reason)
            dest_host = own[dest_port]
        channel = self._connection.create_tcp_channel(max_pktsize=ssh.PIECE_BYTES)
        return channel, functools.partial(self._forward, dest_host, dest_port)

    def unix_connection_requested(self, dest_path: str) -> bool:
        return True

    async def _forward(
        self, host: str, port: int, reader: asyncssh.SSHReader, writer: asyncssh.SSHWriter
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            service = await asyncio.open_connection(host, port, limit=ssh.PIECE_BYTES)
            await ssh.join((reader, writer), service, self._note)

    def _note(self, request: bytes) -> None:
        if len(request) >= _LEAST_ACTIVE_BYTES:
            self._job_input.note_activity()
