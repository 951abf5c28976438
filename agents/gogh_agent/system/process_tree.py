"""Reads and pins the processes below a supervisor, through /proc. Any may end at any moment."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from pathlib import Path

from gogh_agent.system import processes
from gogh_agent.system.procfs import figures, read

_NOT_DATA = (b"/dev/", b"/proc/", b"/sys/", b"/memfd:", b"/SYSV", b"/usr/lib/", b"/usr/share/")


def _threads(pid: int) -> list[int]:
    try:
        return [int(entry.name) for entry in os.scandir(f"/proc/{pid}/task")]
    except OSError:
        return []


class Tree:
    """The descendants of a process at one moment. `threads` is by pid, parents first."""

    def __init__(self, root_pid: int) -> None:
        self._root_pid = root_pid
        self.threads: dict[int, list[int]] = {}
        if not Path(f"/proc/{root_pid}/task/{root_pid}/children").exists():
            found = processes.oldest_first(root_pid, processes.everyone())
            self.threads = {process.pid: _threads(process.pid) for process in found}
            return
        waiting = [root_pid]
        for pid in waiting:
            if pid not in self.threads:
                self.threads[pid] = _threads(pid)
                for thread in self.threads[pid]:
                    waiting += map(int, read(f"/proc/{pid}/task/{thread}/children").split())
        del self.threads[root_pid]

    def pin(self, cores: frozenset[int], former: Collection[int] = (), every: bool = False) -> None:
        """A thread that chose a subset of `cores` keeps it, unless that is the `former` set."""
        for threads in self.threads.values():
            for thread in threads:
                with contextlib.suppress(OSError):
                    own = os.sched_getaffinity(thread)
                    if own != cores and (every or own == former or not own <= cores):
                        os.sched_setaffinity(thread, cores)

    def resident_bytes(self) -> int:
        """A cheap upper bound on `held_bytes`: a shared page counts once for each process."""
        return sum(map(_resident_bytes, self.threads))

    def held_bytes(self) -> int:
        """Anonymous and shared memory, each page once. Takes some milliseconds for each GB."""
        return sum(map(_proportional_bytes, self.threads))

    def traffic_bytes(self) -> tuple[int, int, int] | None:
        """Bytes read, written and fetched from storage by all of the tree's processes, ever.

        The kernel adds a child's counts to its parent's when it is waited for.
        """
        root = self._root_pid
        itself, whole = figures(f"/proc/{root}/task/{root}/io"), figures(f"/proc/{root}/io")
        if not (itself and whole):
            return None
        counts = [whole, *(figures(f"/proc/{pid}/io") for pid in self.threads)]
        read_bytes, written_bytes, disk_bytes = (
            sum(one.get(name, 0) for one in counts) - itself[name]
            for name in ("rchar", "wchar", "read_bytes")
        )
        return read_bytes, written_bytes, disk_bytes

    def cpu_ticks(self) -> int:
        """Of these processes and their root, with all that they have waited for."""
        pids = (self._root_pid, *self.threads)
        return sum(processes.cpu_ticks(pid, with_children=True) for pid in pids)

    def waited_ticks(self) -> int:
        """How long the living threads have been ready to run, and had no core."""
        waited_ns = sum(
            sum(map(int, read(f"/proc/{pid}/task/{thread}/schedstat").split()[1:2]))
            for pid, threads in self.threads.items()
            for thread in threads
        )
        return waited_ns * os.sysconf("SC_CLK_TCK") // 10**9

    def is_runnable(self) -> bool:
        """Whether a thread is on a core just now, or waits for one."""
        return any(
            read(f"/proc/{pid}/task/{thread}/stat").rpartition(b") ")[2].startswith(b"R")
            for pid, threads in self.threads.items()
            for thread in threads
        )

    def mapped_bytes(self) -> int:
        """The size of the files that are mapped and are not code. Reading these is not counted."""
        sizes: dict[bytes, int] = {}
        code = set()
        for pid in self.threads:
            for line in read(f"/proc/{pid}/maps").splitlines():
                head, slash, rest = line.partition(b"/")
                path = slash + rest
                if not path or path.startswith(_NOT_DATA) or path.endswith(b"(deleted)"):
                    continue
                span, rights = head.split()[:2]
                if b"x" in rights:
                    code.add(path)
                start, _, end = span.partition(b"-")
                sizes[path] = max(sizes.get(path, 0), int(end, 16) - int(start, 16))
        return sum(size for path, size in sizes.items() if path not in code)


def _resident_bytes(pid: int) -> int:
    text = read(f"/proc/{pid}/status")
    sizes_kb = (text.partition(name)[2].split(None, 1) for name in (b"\nRssAnon:", b"\nRssShmem:"))
    return 1024 * sum(int(words[0]) for words in sizes_kb if words)


def _proportional_bytes(pid: int) -> int:
    sizes_kb = figures(f"/proc/{pid}/smaps_rollup")
    if "Pss_Anon" in sizes_kb:
        return 1024 * (sizes_kb["Pss_Anon"] + sizes_kb["Pss_Shmem"])
    # Older kernels do not split the proportional size by kind.
    if sizes_kb.get("Rss"):
        return _resident_bytes(pid) * sizes_kb["Pss"] // sizes_kb["Rss"]
    return _resident_bytes(pid)
