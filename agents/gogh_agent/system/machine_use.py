"""Says what besides GOGH's jobs uses this machine, and would be lost if it were switched off."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path

from gogh_agent.system import processes, procfs

# Debian and Red Hat give people the user ids from here, and `nobody` the last.
_FIRST_PERSON, _NOBODY = 1000, 65534
_NO_LOGIN = 2**32 - 1
_KERNEL_PID = 2
# These stay for as long as a user's services may linger, whether or not any runs.
_USER_MANAGER = ("systemd", "(sd-pam)")
# The second is in an argument of gunicorn and of Celery, which the first turns into.
_SERVER = re.compile(rb"gogh-server|gogh_web")
_BUSY_CORES = 0.5
_SHORTEST_WINDOW_S = 2.0


class MachineUse:
    def __init__(self) -> None:
        self._looked_s, self._busy_s, self._busy_cores = time.monotonic(), _busy_s(), 0.0

    def reason(self) -> str:
        """Empty if nothing does. Ask only while the node has no job."""
        # A large machine has thousands of kernel threads, and one read lists them.
        kernel_threads = procfs.read(f"/proc/{_KERNEL_PID}/task/{_KERNEL_PID}/children").split()
        everyone = processes.everyone(but=set(map(int, kernel_threads)))
        if not any(one.name == "kthreadd" for one in everyone):  # a container, or hidepid
            return "its agent cannot see the machine's other processes"
        found = next(filter(None, map(use_by, everyone)), "")
        return found or "its processors are busy" * self._is_busy()

    def _is_busy(self) -> bool:
        """With a backup, an upgrade or a container, say, that no person's account runs."""
        if (now_s := time.monotonic()) >= self._looked_s + _SHORTEST_WINDOW_S:
            busy_s = _busy_s()
            self._busy_cores = (busy_s - self._busy_s) / (now_s - self._looked_s)
            self._looked_s, self._busy_s = now_s, busy_s
        return self._busy_cores >= _BUSY_CORES


def use_by(one: processes.Status) -> str:
    """A process keeps its login's user id, also under `tmux`, `nohup` or `sudo`."""
    pid = one.process.pid
    if one.name == processes.SESSION_HOST_NAME:
        return "a user is copying files"
    is_own = os.getpid() in (pid, one.parent_pid)
    if is_own or one.dead or _KERNEL_PID in (pid, one.parent_pid) or one.name in _USER_MANAGER:
        return ""
    named = f"({one.name}, pid {pid})"
    if _SERVER.search(procfs.read(f"/proc/{pid}/cmdline")):
        return f"it runs the GOGH server {named}"
    login_uid = int(procfs.read(f"/proc/{pid}/loginuid") or _NO_LOGIN)
    if login_uid == 0 or _is_person(login_uid):
        return f"it has a login session {named}"
    return f"a user's process runs there {named}" * _is_person(_uid(pid))


def _is_person(uid: int) -> bool:
    return uid >= _FIRST_PERSON and uid not in (_NOBODY, _NO_LOGIN)


def _uid(pid: int) -> int:
    return procfs.figures(f"/proc/{pid}/status").get("Uid", 0)


def _busy_s() -> float:
    """The time of all cores in programs and in the kernel."""
    ticks = Path("/proc/stat").read_text(encoding="ascii").split(maxsplit=4)[1:4]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
