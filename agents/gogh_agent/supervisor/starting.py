"""Takes an attempt from its launch record to a running command, as the account that it runs as."""

from __future__ import annotations

import contextlib
import json
import os
import select
import time
from collections.abc import Callable
from pathlib import Path

from gogh_agent import slurm
from gogh_agent.measure.speed import rich_bars
from gogh_agent.slurm import script_start
from gogh_agent.store import containers, job_paths, scratch
from gogh_agent.store.attempt_folder import Launch
from gogh_agent.store.job_folder import JobFolder
from gogh_agent.supervisor import diagnosis, origin, preparation, script
from gogh_agent.supervisor.diagnosis import NOT_EXECUTABLE, Result
from gogh_agent.supervisor.directory_snapshot import unpacking
from gogh_agent.supervisor.run_as_user import UserProcess
from gogh_agent.supervisor.signals import Signals
from gogh_agent.supervisor.streams.output_file import OutputFile
from gogh_agent.supervisor.streams.standard_input import StandardInput
from gogh_agent.system import atomic_files, unix_accounts
from gogh_agent.system.processes import Process
from gogh_common.protocol import Outcome

_TIMEOUT_S = 120.0
_CLEAN_UP_S = 2.0
_NO_FILE = ("", os.devnull)


class NotStarted(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


class Starter:
    """Its steps raise NotStarted, or OSError if the node is at fault.

    `interruption` is polled while a step waits, and returns a result to abort the start. After
    `start`, `note` is what the job's owner should be told.
    """

    def __init__(
        self, launch: Launch, signals: Signals, interruption: Callable[[], Result | None]
    ) -> None:
        self.note = ""
        self._may_leave_copy = False
        self._fitting = origin.Fitting()
        self._signals = signals
        self._interruption = interruption
        try:
            self.account = (
                unix_accounts.look_up(launch.assignment.user) if launch.switches else None
            )
        except unix_accounts.AccountError as error:
            raise NotStarted(Result(Outcome.COULD_NOT_START, NOT_EXECUTABLE, str(error))) from None
        self._home = self.account.home if self.account else job_paths.agents_home()
        self.launch = job_paths.settled(launch, self.account)
        # Otherwise the command's own process makes the checks, which saves a fork.
        assignment = launch.assignment
        has_files = not {assignment.output, assignment.error}.issubset(_NO_FILE)
        self._checks_ahead = bool(assignment.gang or has_files)

    def prepare(self) -> int:
        """Returns the hooks' pipe."""
        folder, stored_script = JobFolder.of(self.launch), self.launch.assignment.script
        hooks = folder.make(self.account)
        folder.store_login(self.launch, self.account)
        if self.launch.scratch:
            scratch.hand_over(Path(self.launch.scratch), self.account)
            if shortage := scratch.shortage(self.launch.scratch, self.launch.environment):
                # Another node may have the room, or this one once other jobs have ended.
                raise NotStarted(Result(Outcome.LAUNCH_FAILED, None, shortage))
        if stored_script is not None:
            folder.store_script(stored_script.path, script.content(stored_script), self.account)
        if self.launch.assignment.snapshot:
            child = unpacking.Unpacking(self.launch, self.account)
            self._see_through(child, "its snapshot", unpacking.TIMEOUT_S)
        if self.launch.assignment.origin:
            self._fit_variables()
        if self._checks_ahead:
            checking = UserProcess(self.account, lambda: preparation.prepare(self.launch))
            self._wait_for(checking, f"its program, or its directory {self.launch.directory},")
            os.waitpid(checking.process.pid, 0)
        return hooks

    def settled(self, launch: Launch) -> Launch:
        """A revision of the launch, with the directory and the variables that the command gets."""
        return self._fitting.applied_to(job_paths.settled(launch, self.account))

    def open_output(self, name: str, warn: Callable[[str], None]) -> OutputFile | None:
        assignment = self.launch.assignment
        rank = assignment.gang.rank if assignment.gang else 0
        # The tasks of a Slurm job send their output to `srun`, on the first node.
        if name in _NO_FILE or (assignment.slurm and rank > 0):
            return None
        is_shared = name in assignment.shared_files
        path = job_paths.resolve(name, Path(self.launch.directory), self._home)
        if is_shared and not name.startswith("/dev/"):
            self._add_note(
                f"The array's tasks share {path.name}, so it is added to and not emptied."
            )
        is_kept = assignment.slurm and assignment.environment.get("SLURM_OPEN_MODE") == "a"
        appends = is_kept or assignment.attempt > 1 or rank > 0
        file = OutputFile(path, appends, self.account, warn, is_shared)
        self._wait_for(file.opening, f"the output file {path}")
        return file

    def pipe(self) -> tuple[int, int]:
        """A pipe that the job can reopen by name, as `echo > /dev/stderr` does."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        if self.account is not None:
            os.fchown(writer, self.account.uid, self.account.gid)
        return reader, writer

    def start(
        self,
        launch: Launch,
        stdin: StandardInput | None,
        streams: list[int],
        enter_share: Callable[[], None],
    ) -> Process:
        """`streams` are standard output and, if it is another, standard error."""
        launch = self.settled(launch)
        rich_bars.provide(launch)
        # Only the command's own process may read the script's file, so it says what it found.
        findings, reporting = os.pipe()
        os.set_blocking(findings, False)

        def execute() -> Result:
            if stdin is not None:
                stdin.become_own()
            refusal = None if self._checks_ahead else preparation.prepare(launch)
            return refusal or _execute(launch, streams, reporting)

        try:
            kept = [*streams, reporting, *([stdin.inner] if stdin else [])]
            command = UserProcess(self.account, execute, kept, enter_share)
            self._wait_for(command, f"its program, or its directory {launch.directory},")
        finally:
            with contextlib.suppress(BlockingIOError):
                self._may_leave_copy, note = json.loads(os.read(findings, select.PIPE_BUF))
                self._add_note(note)
            os.close(findings)
            os.close(reporting)
        return command.process

    def clean_up(self) -> None:
        """Removes its scratch, the script's copy, and an empty default directory of its own."""
        assignment = self.launch.assignment
        scratch.remove(self.launch.scratch, _CLEAN_UP_S)
        if self._may_leave_copy:
            self._attempt(lambda: script.remove_copy(self.launch))
        if self.account and not (assignment.directory or assignment.gang or assignment.service):
            self._attempt(Path(self.launch.directory).rmdir)

    def _fit_variables(self) -> None:
        # This process has the variables that the agent hands down.
        defaults = self.account.environment({}) if self.account else dict(os.environ)
        with atomic_files.nameless() as answer:

            def fit() -> None:
                answer.write(json.dumps(origin.fit(self.launch, defaults)).encode())

            fitting = UserProcess(self.account, fit, [answer.fileno()])
            self._see_through(fitting, "a path in its variables", _TIMEOUT_S)
            answer.seek(0)
            self._fitting = origin.Fitting(*json.load(answer))
        self.launch = self._fitting.applied_to(self.launch)
        self._add_note(self._fitting.note)

    def _see_through(self, child: UserProcess, subject: str, timeout_s: float) -> None:
        """A child that was killed gives no answer, just as one that has succeeded."""
        self._wait_for(child, subject, timeout_s)
        if os.waitpid(child.process.pid, 0)[1]:
            detail = f"the process that prepared {subject} was killed"
            raise NotStarted(Result(Outcome.LAUNCH_FAILED, None, detail))

    def _attempt(self, work: Callable[[], None]) -> None:
        with contextlib.suppress(OSError):
            child = UserProcess(self.account, work)
            select.select([child.descriptor], [], [], _CLEAN_UP_S)
            child.abandon()

    def _add_note(self, note: str) -> None:
        self.note = f"{self.note} {note}".strip()

    def _wait_for(self, child: UserProcess, subject: str, timeout_s: float = _TIMEOUT_S) -> None:
        until_s = time.monotonic() + timeout_s
        sources = [child.descriptor, self._signals.descriptor]
        while True:
            ready = select.select(sources, [], [], max(0.0, until_s - time.monotonic()))[0]
            if child.descriptor in ready:
                if child.hear():
                    break
                continue
            self._signals.clear_descriptor()
            detail = f"{subject} gave no answer in {timeout_s:g} s"
            result = self._interruption() if ready else Result(Outcome.LAUNCH_FAILED, None, detail)
            if result is not None:
                child.abandon()
                raise NotStarted(result)
        if result := child.result():
            raise NotStarted(result)


def _execute(launch: Launch, streams: list[int], reporting: int) -> Result:
    """The job's environment takes effect only at exec, after root has been dropped."""
    try:
        os.dup2(streams[0], 1)
        os.dup2(streams[-1], 2)
        os.chdir(launch.directory)
        launch, needs_copy, note = script.choose(launch)
        os.write(reporting, json.dumps([needs_copy and not launch.assignment.slurm, note]).encode())
        launch = rich_bars.with_reporter(launch)
        launch = script.from_copy(launch) if needs_copy else launch
        command, environment = launch.assignment.command, launch.environment
        command, environment = containers.inside(launch, command, environment)
        if launch.assignment.slurm:
            environment = {**environment, **slurm.variables(launch.assignment, os.uname().nodename)}
            if not launch.assignment.gang:
                script_start.become(command, environment, script_start.prepare(environment))
            command = slurm.wrap(command)
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        return diagnosis.explain_failure_to_start(launch, error)
