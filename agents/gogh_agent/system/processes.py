"""Finds and signals processes through /proc. A process is a pid plus its start time."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from gogh_agent.system.procfs import read

SESSION_HOST_NAME = "gogh-session"

_LONGEST_AGO_S = 366 * 86_400.0


@dataclass(frozen=True)
class Process:
    """Its start time tells it from a later process with the same pid."""

    pid: int
    start_ticks: int


@dataclass(frozen=True)
class Status:
    """A process as /proc/PID/stat shows it."""

    process: Process
    name: str
    parent_pid: int
    session: int
    dead: bool


@dataclass(frozen=True)
class Boot:
    """One run of the machine. Times in state files are `time.monotonic()` of a named boot."""

    id: str
    unix_s: float

    def is_current(self) -> bool:
        return self.id == _boot_id()

    def on_current_clock(self, time_s: float) -> float:
        if self.is_current():
            return time_s
        # Either boot's wall clock may be wrong by decades, and the server refuses such times.
        return max(-_LONGEST_AGO_S, min(0.0, time_s + self.unix_s - current_boot().unix_s))


@functools.cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def current_boot() -> Boot:
    return Boot(_boot_id(), time.time() - time.monotonic())


def status(pid: int) -> Status | None:
    head, _, tail = read(f"/proc/{pid}/stat").rpartition(b")")
    fields = tail.split()
    if len(fields) < 20:
        return None
    return Status(
        process=Process(pid, start_ticks=int(fields[19])),
        name=head.partition(b"(")[2].decode(errors="replace"),
        parent_pid=int(fields[1]),
        session=int(fields[3]),
        # A process whose first thread has ended shows as a zombie while its other threads run.
        dead=fields[0] in (b"Z", b"X") and int(fields[17]) <= 1,
    )


def identify(pid: int) -> Process:
    """A process that cannot have vanished: this one, or a child that was not waited for."""
    found = status(pid)
    if found is None:
        raise ProcessLookupError(f"process {pid} is not in /proc")
    return found.process


def take_name(name: str) -> None:
    """Sets this process's `Status.name`."""
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text(name)


def is_alive(process: Process) -> bool:
    found = status(process.pid)
    return found is not None and found.process == process and not found.dead


def send(process: Process, signal_number: int) -> None:
    if is_alive(process):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, signal_number)


def everyone(but: Container[int] = ()) -> list[Status]:
    pids = (int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit())
    return [found for pid in pids if pid not in but and (found := status(pid)) is not None]


def outside_sessions() -> list[Status]:
    """Without session hosts. What was started through one then descends from no supervisor."""
    return [found for found in everyone() if found.name != SESSION_HOST_NAME]


def is_in_session(pid: int) -> bool:
    return any(found.name == SESSION_HOST_NAME for found in lineage(pid))


def by_parent(among: list[Status]) -> dict[int, list[Status]]:
    children: dict[int, list[Status]] = {}
    for candidate in among:
        children.setdefault(candidate.parent_pid, []).append(candidate)
    return children


def descendants(root_pids: Iterable[int], among: list[Status]) -> set[Process]:
    children = by_parent(among)
    found: set[Process] = set()
    parents = list(root_pids)
    while parents:
        for child in children.pop(parents.pop(), []):
            found.add(child.process)
            parents.append(child.process.pid)
    return found


def oldest_first(root_pid: int, among: list[Status]) -> list[Process]:
    """The order for signals: a shell that outlived its child would go on to its next command."""
    return sorted(descendants([root_pid], among), key=lambda one: (one.start_ticks, one.pid))


def reap_children() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def signal_descendants(*signal_numbers: int) -> bool:
    """Signals every process below this one. Returns whether there was any."""
    found = oldest_first(os.getpid(), everyone())
    for process in found:
        for number in signal_numbers:
            send(process, number)
    return bool(found)


def lineage(pid: int) -> Iterator[Status]:
    """The process, its parent, and so on up."""
    seen = set()
    while pid not in seen and (found := status(pid)) is not None:
        seen.add(pid)
        yield found
        pid = found.parent_pid


def started_s(process: Process) -> float:
    """On the monotonic clock."""
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - process.start_ticks / os.sysconf("SC_CLK_TCK")
    return time.monotonic() - age_s


def exit_code(pid: int) -> int | None:
    """Of a dead process that its parent has not waited for."""
    fields = _stat_fields(pid)
    return shell_code(os.waitstatus_to_exitcode(int(fields[49]))) if len(fields) >= 50 else None


def shell_code(return_code: int) -> int:
    """Python gives a death by signal N as -N, and a shell as 128 + N."""
    return return_code if return_code >= 0 else 128 - return_code


def cpu_ticks(pid: int, with_children: bool = False) -> int:
    """Children count only once they have been waited for."""
    return sum(map(int, _stat_fields(pid)[11 : 15 if with_children else 13]))


def has_terminal(pid: int) -> bool:
    return _stat_fields(pid)[4:5] not in ([], [b"0"])


def _stat_fields(pid: int) -> list[bytes]:
    return read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def catches(pid: int, signal_number: int) -> bool:
    """Whether the process has a handler for the signal."""
    return _is_in_mask(pid, b"SigCgt", signal_number)


def ignores(pid: int, signal_number: int) -> bool:
    return _is_in_mask(pid, b"SigIgn", signal_number)


def _is_in_mask(pid: int, mask: bytes, signal_number: int) -> bool:
    try:
        _, _, rest = read(f"/proc/{pid}/status").partition(b"\n%s:" % mask)
        return bool(int(rest.split()[0], 16) >> (signal_number - 1) & 1)
    except (IndexError, ValueError):
        return False


def programs(pid: int) -> list[str]:
    """The file names of its executable, and of the script or module that this may be running."""
    try:
        words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        try:
            executable = Path(f"/proc/{pid}/exe").readlink()
        except PermissionError:  # In a container, even root may not look into another's process.
            executable = Path(os.fsdecode(words[0]))
    except OSError:
        return []
    named = [word for word in words if not word.startswith(b"-")][:2]
    return [executable.name, *(Path(os.fsdecode(word)).name for word in named)]


def was_started_with(pid: int, variable: str, value: str) -> bool:
    return f"{variable}={value}".encode() in read(f"/proc/{pid}/environ").split(b"\0")
