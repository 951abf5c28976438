"""Runs a further command in the job, with the job's account, environment, GPUs and limits."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Callable

import asyncssh

from gogh_agent import slurm
from gogh_agent.sessions import descriptors
from gogh_agent.store import containers
from gogh_agent.store.attempt_folder import HOOKS_VARIABLE, Launch
from gogh_agent.system import processes, terminals
from gogh_common.shells import START_SHELL

_NOT_EXECUTABLE = 126
# What a command leaves in the background may hold its terminal for ever.
_LAST_OUTPUT_S = 0.2


class Commands:
    """It reaps every child, since orphans become this process's children too."""

    def __init__(self, launch: Launch, note_activity: Callable[[], None]) -> None:
        self._launch = launch
        self._note_activity = note_activity
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._loop = asyncio.get_event_loop()
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    async def run(self, channel: asyncssh.SSHServerProcess) -> None:
        has_terminal = channel.term_type is not None
        ours, theirs = _terminal(channel) if has_terminal else _pipes()
        try:
            child = self._start(channel, theirs, has_terminal)
        except (OSError, ValueError) as error:
            channel.stderr.write(f"[gogh] Could not start it: {error}\r\n".encode(errors="replace"))
            channel.exit(_NOT_EXECUTABLE)
            _close(ours)
            return
        finally:
            _close(theirs)
        exit_code = self._exits[child.pid] = self._loop.create_future()
        feeding = asyncio.ensure_future(self._feed(channel, ours[0], has_terminal, child.pid))
        finishing = asyncio.ensure_future(self._finish(channel, ours[1:], exit_code))
        try:
            await channel.wait_closed()
        finally:
            if not exit_code.done():
                _signal(child.pid, "HUP")
            child.returncode = 0  # or `subprocess` would wait for its pid
            feeding.cancel()
            finishing.cancel()
            await asyncio.gather(feeding, finishing, return_exceptions=True)
            _close(ours[1:])

    def _start(
        self, channel: asyncssh.SSHServerProcess, streams: list[int], has_terminal: bool
    ) -> subprocess.Popen[bytes]:
        launch = self._launch
        environment = {**launch.environment}
        if launch.assignment.slurm:
            environment.update(slurm.variables(launch.assignment, os.uname().nodename))
        # What it reports is not the job's progress.
        environment.pop(HOOKS_VARIABLE, None)
        environment.pop("TERM", None)
        if channel.term_type:
            environment["TERM"] = channel.term_type
        command = ["/bin/sh", "-c", channel.command or START_SHELL]
        command, environment = containers.inside(launch, command, environment)
        return subprocess.Popen(
            command,
            cwd=launch.directory,
            env=environment,
            stdin=streams[0],
            stdout=streams[1],
            stderr=streams[-1],
            start_new_session=True,
            preexec_fn=(lambda: terminals.control(0)) if has_terminal else None,
        )

    async def _feed(
        self, channel: asyncssh.SSHServerProcess, stdin: int, is_terminal: bool, pid: int
    ) -> None:
        terminal = stdin if is_terminal else None
        try:
            async for data in descriptors.typed(channel, terminal, lambda name: _signal(pid, name)):
                self._note_activity()
                with contextlib.suppress(OSError):  # It need not read all of its input.
                    async for _ in descriptors.write(stdin, data):
                        pass
        finally:
            os.close(stdin)

    async def _finish(
        self, channel: asyncssh.SSHServerProcess, outputs: list[int], exit_code: asyncio.Future[int]
    ) -> None:
        pairs = zip(outputs, [channel.stdout, channel.stderr])
        if channel.term_type is None:
            await asyncio.gather(*(self._copy(source, sink) for source, sink in pairs))
        else:
            await self._copy(outputs[0], channel.stdout, exit_code)
        channel.exit(await asyncio.shield(exit_code))

    async def _copy(
        self, source: int, sink: asyncssh.SSHWriter, until: asyncio.Future[int] | None = None
    ) -> None:
        while data := await _read(source, until):
            self._note_activity()
            sink.write(data)
            await sink.drain()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if exit_code := self._exits.pop(ended[0], None):
                    exit_code.set_result(processes.shell_code(os.waitstatus_to_exitcode(ended[1])))


async def _read(source: int, until: asyncio.Future[int] | None) -> bytes:
    """Empty at the end, and also if nothing comes for a moment once `until` is done."""
    reading = asyncio.ensure_future(descriptors.read(source))
    try:
        await asyncio.wait([reading, until or reading], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([reading], timeout=_LAST_OUTPUT_S)
        return reading.result() if reading.done() else b""
    finally:
        reading.cancel()
        await asyncio.wait([reading])


def _terminal(channel: asyncssh.SSHServerProcess) -> tuple[list[int], list[int]]:
    """This process's ends and the command's, with standard input first."""
    outer, inner = os.openpty()
    os.set_blocking(outer, False)
    descriptors.fit(outer, channel)
    return [outer, os.dup(outer)], [inner, os.dup(inner)]


def _pipes() -> tuple[list[int], list[int]]:
    (stdin, fed), (printed, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
    for ours in (fed, printed, errors):
        os.set_blocking(ours, False)
    return [fed, printed, errors], [stdin, stdout, stderr]


def _signal(group: int, name: str) -> None:
    with contextlib.suppress(KeyError, OSError):
        os.killpg(group, signal.Signals[f"SIG{name}"])


def _close(ends: list[int]) -> None:
    for end in ends:
        os.close(end)
