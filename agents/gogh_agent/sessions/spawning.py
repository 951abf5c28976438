"""Starts a session host, the process that answers the tunnels to one attempt."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.system import atomic_files
from gogh_common import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess

# What the host tells its supervisor.
READY, END_OF_INPUT = b"R", b"E"

_PACKAGES = Path(__file__).resolve().parents[2]
_CODE = (
    "import sys; sys.path.append(sys.argv[1]); from gogh_agent.sessions.host import main; main()"
)


@dataclass(frozen=True)
class Ticket:
    """One line on the pipe that the host reads. With the `text`, it calls the relay at `url`."""

    text: str
    url: str
    proxy: str = ""

    def to_line(self) -> bytes:
        return wire.encode(self) + b"\n"


@dataclass(frozen=True)
class HostStart:
    """The numbers are descriptors. A host with no `link` serves an ended job's files.

    The supervisor writes the terminal's output to the `link`, and closes it as the job ends. The
    host writes the job's input to `stdin`, and to `activity` whenever someone works in the job.
    """

    launch: Launch
    tickets: int
    link: int | None = None
    stdin: int | None = None
    activity: int | None = None


def spawn(
    start: HostStart, errors: int | None, enter_share: Callable[[], None] | None = None
) -> subprocess.Popen[bytes]:
    """It starts with this process's rights: the job's account may be unable to read Python."""
    import subprocess  # Few supervisors need it, and each would carry it.

    passed = (start.tickets, start.link, start.stdin, start.activity)
    with atomic_files.nameless() as settings:
        settings.write(wire.encode(start))
        settings.seek(0)
        try:
            return subprocess.Popen(
                [sys.executable, "-I", "-X", "utf8", "-c", _CODE, _PACKAGES],
                cwd="/",
                env={
                    name: value
                    for name, value in start.launch.network_variables.items()
                    if name.startswith("SSL_CERT_")
                },
                stdin=settings,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=[descriptor for descriptor in passed if descriptor is not None],
                start_new_session=True,
                preexec_fn=enter_share,
            )
        except subprocess.SubprocessError:
            raise OSError("the session host could not join the job's cgroup") from None
