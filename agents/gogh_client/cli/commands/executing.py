"""`gogh exec`: a command inside a running job."""

from __future__ import annotations

import asyncio
import contextlib
import shlex
import signal
import socket
from argparse import Namespace

import asyncssh

from gogh_client.api import jobs
from gogh_client.cli import terminal
from gogh_client.cli.errors import CommandError
from gogh_client.cli.server import Server
from gogh_client.cli.sessions import keyboard, tunnels
from gogh_client.cli.sessions.connection import BROKEN, connect, first_of, read_input, write_output
from gogh_common import ssh


def execute(options: Namespace) -> int:
    server = Server()
    job_id = jobs.id_of(server, options.job)
    link = tunnels.open_one(server, job_id, rank=options.rank).link
    command = f"exec {shlex.join(options.program)}" if options.program else None
    with contextlib.suppress(keyboard.DetachedError, *BROKEN):
        if (exit_code := asyncio.run(_run(link, command))) is not None:
            return exit_code
    raise CommandError(f"The connection to job {job_id} ended before the command did.")


async def _run(link: socket.socket, command: str | None) -> int | None:
    has_terminal = terminal.is_interactive()
    async with connect(link) as connection:
        process = await connection.create_process(
            command, **(keyboard.request() if has_terminal else {})
        )
        if has_terminal:
            with keyboard.raw(process):
                await first_of(_print(process), keyboard.send_keys(process))
        else:
            asyncio.get_running_loop().add_signal_handler(signal.SIGINT, _interrupt, process)
            await first_of(_print(process), _send(process))
        return process.exit_status


def _interrupt(process: asyncssh.SSHClientProcess) -> None:
    """A second Ctrl-C ends this process, and the command is then hung up on."""
    asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)
    process.send_signal("INT")


async def _print(process: asyncssh.SSHClientProcess) -> None:
    async def copy(source: asyncssh.SSHReader, descriptor: int) -> None:
        while data := await source.read(ssh.PIECE_BYTES):
            await write_output(data, descriptor)

    await asyncio.gather(
        copy(process.stdout, terminal.STDOUT), copy(process.stderr, terminal.STDERR)
    )
    await process.wait_closed()


async def _send(process: asyncssh.SSHClientProcess) -> None:
    with contextlib.suppress(OSError):  # it has ended, and its last output is still to come
        while terminal.is_in_foreground() and (data := await read_input()):
            process.stdin.write(data)
            await process.stdin.drain()
        process.stdin.write_eof()
    await asyncio.Event().wait()
