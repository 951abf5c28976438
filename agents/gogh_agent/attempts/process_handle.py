"""Starts and stops an attempt's processes for the agent, and notices when they are lost."""

from __future__ import annotations

import contextlib
import signal
import time

from gogh_agent.attempts.launcher import ExitPipe, Launcher
from gogh_agent.store.attempt_folder import (
    FOLDER_VARIABLE,
    REVISED_SIGNAL,
    STOP_SIGNAL,
    AttemptFolder,
    Claim,
    End,
    Launch,
)
from gogh_agent.system import atomic_files, processes
from gogh_agent.system.processes import Process
from gogh_common.protocol import Outcome


class ProcessHandle:
    def __init__(self, folder: AttemptFolder, launch: Launch) -> None:
        self.folder = folder
        self.launch = launch
        self._child: ExitPipe | None = None
        self._stop_wanted = False
        self._revised = False
        self._leftovers: set[Process] = set()
        self._kill_leftovers_at_s: float | None = None

    @property
    def supervisor(self) -> Process | None:
        return self.folder.claim.supervisor if self.folder.claim else None

    @property
    def has_begun(self) -> bool:
        return self._child is not None or self.folder.claim is not None

    @property
    def is_clearing_leftovers(self) -> bool:
        return bool(self._leftovers)

    def start(self, launcher: Launcher) -> None:
        """Start a supervisor, unless one has been started. A second one would lose the claim."""
        if not self.has_begun and self.folder.end is None:
            try:
                self._child = launcher.start(self.folder, self.launch)
            except OSError as error:
                self.end_unstarted(Outcome.LAUNCH_FAILED, f"the node could not start it: {error}")

    def revise(self, launch: Launch) -> None:
        if launch != self.launch and self.folder.end is None:
            atomic_files.save(self.folder.launch_path, launch)
            self.launch, self._revised = launch, True
            self.check()

    def adopt(self) -> None:
        """An earlier agent may have died between writing the launch and signalling that."""
        self._revised = True

    def stop(self) -> None:
        if self.folder.end is None:
            self._stop_wanted = True
            if self.folder.claim is None:
                self.end_unstarted(Outcome.STOPPED)
            self.check()

    def end_unstarted(self, outcome: Outcome, detail: str = "") -> None:
        """Ends an attempt that has not started, unless a supervisor claims it first."""
        if self.folder.take(Claim(processes.current_boot(), None)):
            self._end(outcome, detail)

    def check(self) -> None:
        """Rereads the folder, and ends the attempt if its supervisor is gone."""
        child_exited = self._child is not None and self._child.is_closed()
        try:
            self.folder.refresh()
        except atomic_files.AgentError:
            # The start record is not flushed to disk, so a power cut can leave it empty.
            self.folder.start_path.unlink(missing_ok=True)
            self.folder.refresh()
        claim = self.folder.claim
        if self.folder.end is not None:
            return
        if claim is None:
            if child_exited:
                self.end_unstarted(Outcome.LAUNCH_FAILED, self._with_cause("its supervisor failed"))
        elif claim.supervisor is None:
            self._end(Outcome.LAUNCH_FAILED, "the agent was interrupted before it started")
        elif not claim.boot.is_current():
            self._end(Outcome.LOST, "the node restarted", time_s=0.0)
        elif not processes.is_alive(claim.supervisor):
            self._take_over()
        elif self._stop_wanted:
            self._stop_wanted = False
            processes.send(claim.supervisor, STOP_SIGNAL)
        elif self._revised:
            self._revised = False
            processes.send(claim.supervisor, REVISED_SIGNAL)

    def _take_over(self) -> None:
        self.folder.refresh()
        if self.folder.end is not None:
            return
        self._leftovers = self._find_leftovers()
        if not self._leftovers:
            self._end(Outcome.LOST, self._with_cause("its supervisor was killed"))
        elif self._kill_leftovers_at_s is None:
            self._kill_leftovers_at_s = time.monotonic() + self.launch.assignment.stop_grace_s
            self._signal_leftovers(signal.SIGTERM)
        elif time.monotonic() >= self._kill_leftovers_at_s:
            self._signal_leftovers(signal.SIGKILL)

    def _signal_leftovers(self, signal_number: int) -> None:
        for process in self._leftovers:
            processes.send(process, signal_number)

    def _find_leftovers(self) -> set[Process]:
        """Finds orphans by the job's session or environment, and then their descendants."""
        living = [status for status in processes.everyone() if not status.dead]
        session = None
        if self.folder.start is not None:
            command = self.folder.start.command
            leader = processes.status(command.pid)
            session = command.pid if leader is None or leader.process == command else None
        marker = self.launch.environment[FOLDER_VARIABLE]
        found = {
            status.process
            for status in living
            if status.process in self._leftovers
            or status.session == session
            or processes.was_started_with(status.process.pid, FOLDER_VARIABLE, marker)
        }
        return found | processes.descendants((process.pid for process in found), living)

    def _with_cause(self, detail: str) -> str:
        with contextlib.suppress(OSError, IndexError):
            last_line = self.folder.errors_path.read_text(errors="replace").splitlines()[-1]
            return f"{detail}: {last_line[:300]}"
        return detail

    def _end(self, outcome: Outcome, detail: str, time_s: float | None = None) -> None:
        time_s = time.monotonic() if time_s is None else time_s
        end = End(processes.current_boot(), time_s, outcome, None, detail)
        atomic_files.save(self.folder.end_path, end)
        self.folder.refresh()
