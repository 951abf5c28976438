"""Tracks the node's attempts, from creating or adopting their folders to removing them."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from gogh_agent.attempts.attempt import Attempt
from gogh_agent.attempts.sweeper import Sweeper
from gogh_agent.devices.energy import Meter
from gogh_agent.store import scratch
from gogh_agent.store.attempt_folder import AttemptFolder, Launch, attempts_path
from gogh_agent.store.job_folder import JobFolder
from gogh_agent.store.state import AttemptLedger, StateDirectory
from gogh_agent.system import cgroup, processes

logger = logging.getLogger(__name__)


class AttemptRegistry:
    """It starts by adopting the attempts that an earlier agent left."""

    def __init__(self, directory: StateDirectory, meters: Mapping[str, Meter]) -> None:
        self.attempts: dict[str, Attempt] = {}
        self._path = attempts_path(directory.path)
        self._state = directory.state
        self._meters = meters
        self._sweeper = Sweeper()
        self._adopt()

    def running(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts.values() if attempt.folder.end is None]

    def folder_for(self, key: str) -> AttemptFolder:
        if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", key):
            return AttemptFolder(self._path / key)
        import hashlib  # No server of ours gives such a key, and the module takes 0.5 MB.

        digest = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
        return AttemptFolder(self._path / f"_{digest}")

    def add(self, folder: AttemptFolder, launch: Launch) -> Attempt:
        self._sweeper.wait_for(folder.path)
        try:
            folder.create(launch)
        except OSError:
            scratch.remove(launch.scratch)
            raise
        assignment = launch.assignment
        logger.info("Accepted attempt %s of job %d", assignment.key, assignment.job_id)
        return self._track(folder, launch)

    def forget(self, attempt: Attempt) -> None:
        if attempt.launch.cgroup is not None:
            # A supervisor that was killed leaves its cgroup behind.
            cgroup.remove(attempt.launch.cgroup.path)
        JobFolder.of(attempt.launch).leave_spool()
        scratch.remove(attempt.launch.scratch)
        # The launch record goes first, so that a half-removed folder is never adopted.
        attempt.folder.launch_path.unlink(missing_ok=True)
        self._sweeper.remove(attempt.folder.path)
        del self.attempts[attempt.key], self._state.attempts[attempt.key]
        for other in self._neighbours(attempt):
            other.outlive(attempt)
        in_use = {other.launch.directory for other in self.attempts.values()}
        is_made_here = not (attempt.launch.assignment.directory or attempt.launch.switches)
        if is_made_here and attempt.launch.directory not in in_use:
            with contextlib.suppress(OSError):  # It stays if the job left files in it.
                Path(attempt.launch.directory).rmdir()
        if attempt.folder.end is not None:
            logger.info("Attempt %s is over: %s", attempt.key, attempt.folder.end.outcome.value)

    def own_pids(self) -> set[int]:
        """The pids of the agent, and of the supervisors and jobs that an earlier one left."""
        for attempt in self.attempts.values():
            with contextlib.suppress(OSError):
                attempt.handle.check()
        supervisors = filter(None, (attempt.handle.supervisor for attempt in self.running()))
        pids = {supervisor.pid for supervisor in supervisors if processes.is_alive(supervisor)}
        below = processes.descendants(pids, processes.everyone()) if pids else ()
        return {os.getpid(), *pids, *(process.pid for process in below)}

    def _adopt(self) -> None:
        for path in sorted(self._path.iterdir()):
            folder = AttemptFolder(path)
            launch = folder.adopt_launch() if path.is_dir() else None
            if launch is None:
                shutil.rmtree(path, ignore_errors=True)
            else:
                self._track(folder, launch).handle.adopt()
                logger.info("Adopted attempt %s", launch.assignment.key)
        self._state.attempts = {key: attempt.ledger for key, attempt in self.attempts.items()}

    def _track(self, folder: AttemptFolder, launch: Launch) -> Attempt:
        ledger = self._state.attempts.setdefault(launch.assignment.key, AttemptLedger())
        attempt = Attempt(folder, launch, ledger, self._meters)
        for other in self._neighbours(attempt):
            other.partners.append(attempt)
            attempt.partners.append(other)
        self.attempts[attempt.key] = attempt
        return attempt

    def _neighbours(self, attempt: Attempt) -> list[Attempt]:
        gpus = set(attempt.gpu_uuids)
        return [other for other in self.attempts.values() if not gpus.isdisjoint(other.gpu_uuids)]
