"""What the steps of one job share: where its nodes are, and which cores and GPUs are taken.

It is a file in memory that the script's process holds open. Only the job's user can open it, and
nothing is left to clean up. A step takes a core or a GPU by locking one byte, so whatever ends the
step frees them.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gogh_agent.system import atomic_files

VARIABLE = "GOGH_SLURM_ALLOCATION"

# Above those that scripts and shells choose for themselves.
_FIRST_KEPT_DESCRIPTOR = 300
_STEP_COUNT_BYTES = 12
_SLOTS_PER_KIND = 1 << 20
_KINDS = ("cores", "gpus")


@dataclass(frozen=True)
class Allocation:
    """`cores` and `gpus` are per node. The first node needs no port, since `srun` runs there.

    `nodes` are the names in the node list. They are the addresses too, if there are no `addresses`.
    `first_only` are the first node's names and addresses that other nodes cannot use.
    `directory` and `python_path` are the script's as it started.
    """

    nodes: list[str]
    ports: list[int]
    secret: str
    cores: int
    gpus: int
    script_pid: int
    supervisor_pid: int
    addresses: list[str] = field(default_factory=list)
    hostnames: list[str] = field(default_factory=list)
    first_only: list[str] = field(default_factory=list)
    directory: str = ""
    python_path: str = ""

    def address_of(self, node: int) -> str:
        return (self.addresses or self.nodes)[node]

    def publish(self) -> str:
        """Returns the value for `VARIABLE`."""
        with atomic_files.nameless() as memory:
            os.fchmod(memory.fileno(), 0o600)
            memory.write(b"%0*d" % (_STEP_COUNT_BYTES, 0) + json.dumps(asdict(self)).encode())
            return f"/proc/{os.getpid()}/fd/{keep_open(memory.fileno())}"


def keep_open(descriptor: int) -> int:
    """A copy that the script inherits."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD, _FIRST_KEPT_DESCRIPTOR)


class Bookings:
    """One step's view of the allocation."""

    def __init__(self, path: str | None) -> None:
        try:
            self._file = Path(path or "").open("r+b", buffering=0)  # noqa: SIM115
        except OSError:
            raise ValueError("srun works only in a batch script, on its job's first node") from None
        self.allocation = Allocation(**json.loads(self._file.read()[_STEP_COUNT_BYTES:]))

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """No other step books anything meanwhile."""
        fcntl.lockf(self._file, fcntl.LOCK_EX, 1, 0)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, 0)

    def next_step_id(self) -> int:
        with self.turn():
            step_id = int(os.pread(self._file.fileno(), _STEP_COUNT_BYTES, 0))
            os.pwrite(self._file.fileno(), b"%0*d" % (_STEP_COUNT_BYTES, step_id + 1), 0)
        return step_id

    def take(self, node: int, kind: str, count: int) -> list[int] | None:
        """The numbers of those taken, or None if too few are free."""
        taken: list[int] = []
        first = self._start(node) + _KINDS.index(kind) * _SLOTS_PER_KIND
        for slot in range(getattr(self.allocation, kind)):
            if len(taken) < count:
                with contextlib.suppress(BlockingIOError, PermissionError):
                    fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first + slot)
                    taken.append(slot)
        return taken if len(taken) == count else None

    def give_back(self, node: int) -> None:
        fcntl.lockf(self._file, fcntl.LOCK_UN, len(_KINDS) * _SLOTS_PER_KIND, self._start(node))

    def _start(self, node: int) -> int:
        return 1 + node * len(_KINDS) * _SLOTS_PER_KIND
