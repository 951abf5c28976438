"""Finds the process that does a job's work, below its shells, and records its command line."""

from __future__ import annotations

import contextlib
import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.store.job_folder import JobFolder
from gogh_agent.store.programs import Change
from gogh_agent.supervisor.run_as_user import UserProcess
from gogh_agent.supervisor.script import copy_name
from gogh_agent.system import atomic_files, processes
from gogh_agent.system.process_tree import Tree
from gogh_agent.system.processes import Process
from gogh_agent.system.procfs import read
from gogh_agent.system.unix_accounts import Account
from gogh_common import config_files
from gogh_common.protocol import Program

_LOOK_S = 0.3
_LONGEST_SEARCH_S = 3.0
_BUSY_SHARE_OF_CORE = 0.1
_LONGEST_COMMAND_BYTES = 32 * 1024
_MOST_RECORDED_BYTES = 8 * 1024 * 1024
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*t?|julia|R|Rscript")
_UTILITY = re.compile(
    r"(?:ba|da|z|k|c|tc)?sh|sleep|tee|cat|cp|mv|rm|find|du|dd|grep|sed|[gm]?awk|sort|tail|xargs"
    r"|tar|(?:un|g|gun|b|p)?zip2?|pigz|xz|zstd|rsync|scp|ssh|wget|curl|aws|gsutil|rclone|git(?:-.*)?"
    r"|pip[\d.]*|uv|conda|mamba|micromamba|make|ninja|cmake|cc1(?:plus)?|gcc|g\+\+|ld|nvcc|cicc|ptxas"
    r"|nvidia-smi|nvitop|tensorboard|wandb(?:-.*)?|gpu_stats|raylet|gcs_server|gogh"
    r"|apptainer|Apptainer runtime parent.*|starter|(?:mk|un)squashfs|squashfuse\w*|fuse-overlayfs"
)
# What libraries start on a program's behalf.
_WORKER = re.compile(
    r"multiprocessing|loky|/compile_worker/|-packages/(?:wandb|ray)/|-m wandb"
    r"|gogh_agent[./](?:slurm|sessions)|^ray::"
)


class _Candidate(NamedTuple):
    process: Process
    command: list[str]
    is_script: bool
    busy_ticks: int
    ancestors: frozenset[int]


class ProgramWatch:
    """The job's program is its topmost busy process, or its newest script if none is busy."""

    def __init__(self, path: Path, launch: Launch, account: Account | None) -> None:
        self.due_s = time.monotonic() + _LOOK_S
        self._path, self._launch, self._account = path, launch, account
        self._descriptor: int | None = None
        self._current: _Candidate | None = None
        self._rival: Process | None = None
        self._count = 0
        self._ticks: dict[Process, int] = {}
        self._changed_s = self._looked_s = self._search_at_s = time.monotonic()

    def update(self) -> None:
        now_s = time.monotonic()
        if now_s < self.due_s:
            return
        self.due_s = now_s + _LOOK_S
        with contextlib.suppress(Exception):  # A failure here must not end the job.
            if self._current and not processes.is_alive(self._current.process):
                self._turn_to(None, now_s)
            if self._current is None or now_s >= self._search_at_s:
                self._search(now_s)
                self._search_at_s = now_s + min((now_s - self._changed_s) / 10, _LONGEST_SEARCH_S)

    def _search(self, now_s: float) -> None:
        least_ticks = _BUSY_SHARE_OF_CORE * (now_s - self._looked_s) * os.sysconf("SC_CLK_TCK")
        self._looked_s, current = now_s, self._current
        if current and self._ticks_since(current.process) >= least_ticks:
            self._rival = None
            return
        found = [one for one in self._candidates() if not current or one.command != current.command]
        busy = [one for one in found if one.busy_ticks >= least_ticks]
        pids = {one.process.pid for one in busy}
        topmost = [one for one in busy if not one.ancestors & pids]
        busiest = max(topmost, key=lambda one: one.busy_ticks, default=None)
        scripts = [one for one in found if one.is_script]
        if current is None:
            best = busiest or (scripts[-1] if scripts else None)
        elif busiest and busiest.is_script and busiest.process == self._rival:
            best = busiest
        else:
            best = next((one for one in scripts if current.process.pid in one.ancestors), None)
        self._rival = busiest.process if busiest else None
        if best is not None:
            self._turn_to(best, now_s)

    def _candidates(self) -> list[_Candidate]:
        """Parents come first. Forks of the supervisor are left out, and so are sessions."""
        own = read("/proc/self/cmdline")
        ancestors: dict[int, frozenset[int]] = {}
        in_sessions: set[int] = set()
        found = []
        for pid in Tree(os.getpid()).threads:
            status, line = processes.status(pid), read(f"/proc/{pid}/cmdline")
            if status is None:
                continue
            parent = status.parent_pid
            if status.name == processes.SESSION_HOST_NAME or parent in in_sessions:
                in_sessions.add(pid)
            if not line or line == own or pid in in_sessions:
                continue
            ancestors[pid] = ancestors.get(parent, frozenset()) | {parent}
            text = line[:_LONGEST_COMMAND_BYTES].rstrip(b"\0").decode(errors="replace")
            command = text.split("\0")
            names = [Path(word).name for word in command if not word.startswith("-")][:2] or ["sh"]
            is_script = bool(_INTERPRETER.fullmatch(names[0]))
            is_worker = _WORKER.search(" ".join(command[:6]))
            if not is_worker and not _UTILITY.fullmatch(names[-1] if is_script else names[0]):
                ticks = self._ticks_since(status.process)
                found.append(_Candidate(status.process, command, is_script, ticks, ancestors[pid]))
        self._ticks = {one.process: self._ticks[one.process] for one in found}
        return found

    def _ticks_since(self, process: Process) -> int:
        """The CPU time that it has used since the last call."""
        before, self._ticks[process] = self._ticks.get(process, 0), processes.cpu_ticks(process.pid)
        return self._ticks[process] - before

    def _turn_to(self, candidate: _Candidate | None, now_s: float) -> None:
        self._current, self._changed_s = candidate, now_s
        if self._descriptor is None:
            self._path.mkdir(mode=0o700, exist_ok=True)
            self._descriptor = atomic_files.open_private(
                self._path / "0", os.O_WRONLY | os.O_APPEND
            )
        descriptor = self._descriptor
        if candidate is None or os.fstat(descriptor).st_size > _MOST_RECORDED_BYTES:
            os.write(descriptor, Change(now_s, None).to_line())
            return
        index, self._count = self._count, self._count + 1
        os.write(descriptor, Change(now_s, index).to_line())
        command, directory = self._as_submitted(candidate.command), self._directory(candidate)
        names = config_files.named_in(command)

        def record() -> None:
            files = config_files.read(names, directory)
            is_made_for_it = directory == self._launch.directory
            is_made_for_it = is_made_for_it and not self._launch.assignment.directory
            program = Program(index, command, "" if is_made_for_it else directory, files)
            os.write(descriptor, Change(now_s, index, program).to_line())

        if names:
            os.close(UserProcess(self._account, record, keep=[descriptor]).descriptor)
        else:
            record()

    def _as_submitted(self, command: list[str]) -> list[str]:
        """A stored script may run from a copy, which is in a new place for each job."""
        script = self._launch.assignment.script
        if script is None:
            return command
        private = str(JobFolder.of(self._launch).script_path(script.path))
        hidden = copy_name(self._launch)
        return [script.path if word.endswith((private, hidden)) else word for word in command]

    def _directory(self, candidate: _Candidate) -> str:
        try:
            path = Path(f"/proc/{candidate.process.pid}/cwd").readlink()
        except OSError:  # In a container, even root may not look into another's process.
            return self._launch.directory
        return os.fsencode(path).decode(errors="replace")
