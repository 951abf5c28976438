"""Makes a job with no GPU give way to the others, when cores or memory are short."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from gogh_agent.system import procfs
from gogh_agent.system.process_tree import Tree

_FIRST_TO_BE_KILLED = 1000
_LOWEST_NICE = 19
_LOWEST_WEIGHT, _USUAL_WEIGHT = 1, 100


def volunteer_for_oom_kill() -> None:
    """For the calling process and all that it starts."""
    _write(Path("/proc/self/oom_score_adj"), _FIRST_TO_BE_KILLED)


def set_idle(tree: Tree, cgroup: Path | None, is_idle: bool) -> None:
    """Lets the processes run only when no other wants their cores. Only root can fully undo that.

    The kernel first divides a core among groups, and a thread's policy counts only within its own.
    The groups are cgroups where those have the cpu controller, and otherwise may be sessions.
    """
    if cgroup is not None and (cgroup / "cpu.weight").exists():
        _write(cgroup / "cpu.weight", _LOWEST_WEIGHT if is_idle else _USUAL_WEIGHT)
    nice = _LOWEST_NICE if is_idle else 0
    for pid, threads in tree.threads.items():
        autogroup = Path(f"/proc/{pid}/autogroup")
        if procfs.read(autogroup).split()[-1:] not in ([], [b"%d" % nice]):
            _write(autogroup, nice)
        for thread in threads:
            with contextlib.suppress(OSError):
                if (os.sched_getscheduler(thread) == os.SCHED_IDLE) != is_idle:
                    policy = os.SCHED_IDLE if is_idle else os.SCHED_OTHER
                    os.sched_setscheduler(thread, policy, os.sched_param(0))


def _write(path: Path, number: int) -> None:
    with contextlib.suppress(OSError):
        path.write_text(str(number))
