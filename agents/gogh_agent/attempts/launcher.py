"""Starts supervisors through a fork server, a process that has their code loaded."""

from __future__ import annotations

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from gogh_agent.devices.vendors import VENDORS
from gogh_agent.store.attempt_folder import AttemptFolder, Launch

# Without site-packages and the user's Python settings, it starts sooner and stays smaller.
_FLAGS = ("-I", "-S", "-X", "utf8")
# Each supervisor would carry these 1.7 MB. `inspect` is needed for a dataclass with no docstring.
_DEFERRED = ("inspect", "ipaddress", "selectors")
_CODE = (
    "import sys; sys.path.append(sys.argv[1]); "
    f"from gogh_common.deferring import defer; defer(*{_DEFERRED}); "
    "from gogh_agent.supervisor.fork_server import main; main()"
)
_TIMEOUT_S = 5.0
_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH"),
    *(name for vendor in VENDORS for name in vendor.inherited_variables),
)


class ExitPipe:
    """A pipe whose other end closes when a supervisor exits or fails to start."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._pipe = open(descriptor, "rb", buffering=0)  # noqa: SIM115

    def __del__(self) -> None:
        self._pipe.close()

    def is_closed(self) -> bool:
        return self._pipe.read(1) == b""


class Launcher:
    """The fork server is a new process, not a fork of the agent, so it never holds the token.

    Supervisors inherit its cgroup, which `house` may change, given its pid.
    """

    def __init__(self, house: Callable[[int], None]) -> None:
        self._house = house
        self._fork_server: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    def prepare(self) -> None:
        """Loads the fork server ahead of the first job. If that fails, `start` will say why."""
        if self._fork_server is None:
            with contextlib.suppress(OSError):
                self._fork_server = _new_fork_server(self._house)

    def start(self, folder: AttemptFolder, launch: Launch) -> ExitPipe:
        if not (launch.assignment.directory or launch.switches):
            Path(launch.directory).parent.mkdir(mode=0o700, exist_ok=True)
            Path(launch.directory).mkdir(mode=0o700, exist_ok=True)
        if self._fork_server is None or self._fork_server[0].poll() is not None:
            self.close()
            self._fork_server = _new_fork_server(self._house)
        fork_server, requests = self._fork_server
        # The cores that the agent may use can have changed since.
        os.sched_setaffinity(fork_server.pid, os.sched_getaffinity(0))
        reader, writer = os.pipe()
        exit_pipe = ExitPipe(reader)
        try:
            socket.send_fds(requests, [os.fsencode(folder.path)], [writer])
        finally:
            os.close(writer)
        return exit_pipe

    def close(self) -> None:
        """The fork server exits once it has served its pending requests."""
        if self._fork_server is not None:
            (fork_server, requests), self._fork_server = self._fork_server, None
            requests.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                fork_server.wait(_TIMEOUT_S)


def _new_fork_server(house: Callable[[int], None]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    ours.settimeout(_TIMEOUT_S)
    with theirs:
        fork_server = subprocess.Popen(
            [sys.executable, *_FLAGS, "-c", _CODE, Path(__file__).resolve().parents[2]],
            cwd="/",
            env=inherited_environment(),
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    house(fork_server.pid)
    return fork_server, ours


def inherited_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}
