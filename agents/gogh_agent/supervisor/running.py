"""Runs one attempt's command, owns its process tree, and says how it ended."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import time

from gogh_agent.store.attempt_folder import (
    REVISED_SIGNAL,
    STOP_SIGNAL,
    AttemptFolder,
    Launch,
    Start,
)
from gogh_agent.store.job_folder import JobFolder
from gogh_agent.supervisor import container_errors, diagnosis
from gogh_agent.supervisor.diagnosis import Result
from gogh_agent.supervisor.enforcer import Enforcer
from gogh_agent.supervisor.program_watch import ProgramWatch
from gogh_agent.supervisor.session_host import SessionHost
from gogh_agent.supervisor.signals import Signals
from gogh_agent.supervisor.starting import NotStarted, Starter
from gogh_agent.supervisor.stopping import warning
from gogh_agent.supervisor.stopping.checkpoint_stop import CheckpointStop
from gogh_agent.supervisor.stopping.checkpoints import Checkpoints
from gogh_agent.supervisor.stopping.deadlines import Deadlines
from gogh_agent.supervisor.streams.relay import Relay
from gogh_agent.supervisor.streams.standard_input import StandardInput
from gogh_agent.system import atomic_files, container_processes, prctl, processes
from gogh_agent.system.bounded_log import LogWriter
from gogh_common.protocol import Outcome, SaveOutcome, Stdin

_TERMINATED = Result(Outcome.LOST, None, "its supervisor was told to terminate")
_CTRL_C = 128 + signal.SIGINT
_USAGE_BYTES = 256 * 1024
_KILL_INTERVAL_S = 0.05
_HANDLER_INTERVAL_S = 1.0


class Supervisor:
    """After `run`, `save` says how a checkpointable job responded to its warning, if any."""

    def __init__(self, folder: AttemptFolder, launch: Launch, signals: Signals) -> None:
        self._folder = folder
        self._launch = launch
        self._signals = signals
        self._checkpoints = Checkpoints(launch)
        self._relay = Relay(folder, self._checkpoints.hear)
        self._note = self._relay.note
        usage_log = LogWriter(folder.usage_path, 0, _USAGE_BYTES, gap_note=b"\n")
        self._enforcer = Enforcer(lambda usage: usage_log.write(usage.to_line()))
        self._share_problem = ""
        self._signals_sent = 0
        self._notice = ""
        self._oom_kills = diagnosis.OomKills()
        self._kernel_killed = False
        self._exit_code: int | None = None
        self._exited_s = 0.0
        self._interruption: Result | None = None
        self._deadlines = Deadlines()
        self._kill_at_s = math.inf
        self._checkpoint_stop: CheckpointStop | None = None
        self.save: SaveOutcome | None = None

    def run(self) -> Result:
        starter = None
        try:
            if result := self._reason_not_to_start():
                return result
            atomic_files.reserve(self._folder.start_path)
            starter = Starter(self._launch, self._signals, self._reason_not_to_start)
            hooks = self._start(starter)
        except NotStarted as refusal:
            result = refusal.result
        except OSError as error:
            result = diagnosis.node_fault(error)
        else:
            self._watch(hooks)
            self._conclude_save()
        if result is not None and result.detail:
            self._note(f"Could not start: {result.detail}")
        self._enforcer.close(self._launch)
        self._relay.close()
        if starter is not None:
            starter.clean_up()
        JobFolder.of(self._launch).leave_spool()
        return result or self._result()

    def _start(self, starter: Starter) -> int:
        """Returns the hooks' pipe."""
        assignment = self._launch.assignment
        hooks = starter.prepare()
        is_split = assignment.error not in ("", assignment.output)
        job_ends: list[int] = []
        stdin = StandardInput(self._launch, starter.account) if assignment.stdin else None
        for name in [assignment.output, assignment.error] if is_split else [assignment.output]:
            if stdin and stdin.is_terminal and not job_ends:
                reader, writer = stdin.outer, os.dup(stdin.inner)
            else:
                reader, writer = starter.pipe()
            self._relay.add_stream(reader, starter.open_output(name, self._note))
            job_ends.append(writer)
        self._session_host = SessionHost(self._folder, self._relay, stdin, starter.settled)
        prctl.become_subreaper()
        self._wait_for_gang()
        self._started_s = started_s = time.monotonic()
        self._enforcer.begin(self._launch)
        self._command = starter.start(self._launch, stdin, job_ends, self._enforcer.enter)
        for writer in job_ends:
            os.close(writer)
        if self._launch.cgroup and not self._enforcer.has_cgroup_for(self._command.pid):
            self._note("The job could not be put in its cgroup, so it is held by affinity.")
        with contextlib.suppress(OSError):
            start = Start(started_s, self._command, starter.note)
            atomic_files.save(self._folder.start_path, start, durable=False)
        self._folder.wake_agent()
        self._deadlines = Deadlines.of(assignment, started_s)
        self._account, self._server = starter.account, starter.launch.server
        self._programs = ProgramWatch(self._folder.programs_path, starter.launch, starter.account)
        return hooks

    def _reason_not_to_start(self) -> Result | None:
        self._take_revision()
        is_unwanted = STOP_SIGNAL in self._signals.received or self._launch.assignment.vacate
        if is_unwanted or not self._folder.launch_path.exists():
            return Result(Outcome.STOPPED)
        return _TERMINATED if signal.SIGTERM in self._signals.received else None

    def _wait_for_gang(self) -> None:
        if self._launch.is_held:
            self._folder.ready_path.touch(mode=0o600)
            self._folder.wake_agent()
        while self._launch.is_held:
            select.select([self._signals.descriptor], [], [], diagnosis.OOM_CHECK_INTERVAL_S)
            self._signals.clear_descriptor()
            if result := self._reason_not_to_start():
                raise NotStarted(result)

    def _take_revision(self) -> None:
        if REVISED_SIGNAL in self._signals.received:
            self._signals.received.discard(REVISED_SIGNAL)
            with contextlib.suppress(OSError, atomic_files.AgentError):
                self._launch = self._folder.read_launch() or self._launch
            self._deadlines = self._deadlines.revised(self._launch.assignment, time.monotonic())

    def _watch(self, hooks: int) -> None:
        """Returns once no process of the job is left."""
        self._relay.begin(self._launch.assignment.progress_pattern, hooks, self._signals.descriptor)
        while self._reap():
            self._enforce()
            self._relay.wait(self._timeout_s())
        self._relay.drain()

    def _conclude_save(self) -> None:
        is_out_of_time = self._interruption and self._interruption.outcome is Outcome.TIME_LIMIT
        if self._checkpoint_stop is not None and self._exit_code is not None:
            self.save = self._checkpoint_stop.conclude(self._exit_code)
        elif is_out_of_time and self._launch.assignment.checkpointing:
            has_saved = self._checkpoints.has_saved()
            self.save = SaveOutcome.PERIODIC if has_saved else SaveOutcome.NO_HANDLER
        if self.save is SaveOutcome.FINISHED:
            self._interruption = None
        self._checkpoints.remove_drafts(was_warned=self._checkpoint_stop is not None)

    def _reap(self) -> bool:
        """Whether any process is left. Orphans become our children, so none can be missed."""
        while True:
            try:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._command.pid and self._exit_code is None:
                # A machine that shuts down signals the job and its supervisor together.
                if signal.SIGTERM in self._signals.received:
                    self._interrupt(_TERMINATED)
                self._exit_code = processes.shell_code(os.waitstatus_to_exitcode(wait_status))
                self._exited_s = time.monotonic()
                self._kernel_killed = self._exit_code != 0 and self._oom_kills.rose_lately()

    def _enforce(self) -> None:
        now_s = time.monotonic()
        self._oom_kills.update()
        self._take_revision()
        self._keep_share()
        self._pass_on_news()
        if self._exit_code is not None:
            self._session_host.wind_up(self._exited_s)
        elif self._kill_at_s == math.inf:
            self._session_host.update(self._launch, self._enforcer.enter)
        if self._kill_at_s == math.inf:
            self._programs.update()
            container_processes.resume(self._command)
        if self._enforcer.memory_overrun and self._kill_at_s > now_s + _KILL_INTERVAL_S:
            # No grace: a job that is still growing would use it to take its neighbours' memory.
            self._kill_at_s, self._deadlines = now_s, Deadlines()
        is_at_work = self._exit_code is None and self._interruption is None
        is_at_work = is_at_work and not self._enforcer.memory_overrun
        if is_at_work and self._launch.assignment.vacate:
            self._vacate(Result(Outcome.STOPPED))
        elif is_at_work:
            self._warn_of_time(now_s)
        if STOP_SIGNAL in self._signals.received:
            self._interrupt(Result(Outcome.STOPPED))
        if signal.SIGTERM in self._signals.received:
            self._interrupt(_TERMINATED)
        if now_s >= self._deadlines.limit_at_s:
            self._interrupt(self._out_of_time())
        if self._checkpoint_stop is not None and self._kill_at_s == math.inf:
            if not self._checkpoint_stop.update(has_exited=self._exit_code is not None):
                self._terminate()
        elif self._exit_code is not None:
            self._terminate()
        if now_s >= self._kill_at_s:
            self._kill_at_s = now_s + _KILL_INTERVAL_S
            if self._checkpoint_stop is not None:
                self._checkpoint_stop.note_kill()
            processes.signal_descendants(signal.SIGKILL)

    def _keep_share(self) -> None:
        try:
            self._enforcer.update(self._launch)
        except Exception as error:  # A failed reading must not end the job.
            self._enforcer.due_s = time.monotonic() + diagnosis.OOM_CHECK_INTERVAL_S
            if repr(error) != self._share_problem:
                self._share_problem = repr(error)
                self._note(f"The job may not be held to its share: {error!r}")

    def _pass_on_news(self) -> None:
        assignment = self._launch.assignment
        if self._launch.server != self._server:
            self._server = self._launch.server
            with contextlib.suppress(OSError):
                JobFolder.of(self._launch).store_login(self._launch, self._account)
        if assignment.notice not in ("", self._notice):
            self._note(assignment.notice)
        self._notice = assignment.notice
        for sent in assignment.signals[self._signals_sent :]:
            self._signals_sent += 1
            with contextlib.suppress(ValueError):
                warning.send(sent.name, sent.to, self._command)

    def _warn_of_time(self, now_s: float) -> None:
        time_warning = self._launch.assignment.time_warning
        if time_warning is not None and now_s >= self._deadlines.warn_at_s:
            left_s = max(0.0, self._deadlines.limit_at_s - now_s)
            self._note(f"Sending {time_warning.signal}: the time limit is in {left_s:.0f} s.")
            self._deadlines.warn_at_s = math.inf
            warning.send(time_warning.signal, time_warning.to, self._command)
        checkpointing = self._launch.assignment.checkpointing
        if checkpointing is None or now_s < self._deadlines.save_at_s:
            return
        if warning.SaveSignal(warning.signal_named(checkpointing.signal)).handlers:
            self._note("The job is about to reach its time limit.")
            self._vacate(self._out_of_time())
        else:
            # The warning would only end it, and it may yet finish.
            self._deadlines.save_at_s = now_s + _HANDLER_INTERVAL_S

    def _out_of_time(self) -> Result:
        detail = f"it reached its time limit of {self._launch.assignment.time_limit_s:g} s"
        return Result(Outcome.TIME_LIMIT, None, detail)

    def _vacate(self, result: Result) -> None:
        self._interruption = result
        checkpointing = self._launch.assignment.checkpointing
        if checkpointing is None:
            self._terminate()
            return
        # The time limit does not cut a save short.
        self._deadlines = Deadlines()
        self._note(
            f"Warning the job with {checkpointing.signal}: "
            f"it has {checkpointing.grace_s:g} s to save its state and end."
        )
        self._checkpoint_stop = CheckpointStop(
            self._launch.assignment,
            self._started_s,
            self._relay,
            self._checkpoints,
            self._folder.progress_path,
            # Other jobs' starts are planned by the time limit.
            may_overrun=result.outcome is not Outcome.TIME_LIMIT,
        )
        with contextlib.suppress(OSError):
            JobFolder.of(self._launch).warned_path.touch(mode=0o600)

    def _interrupt(self, result: Result) -> None:
        if self._exit_code is None and self._interruption is None:
            self._interruption = result
        self._terminate()

    def _terminate(self) -> None:
        self._deadlines = Deadlines()
        if self._kill_at_s == math.inf:
            if self._checkpoint_stop is not None:
                self._checkpoint_stop.note_term(has_exited=self._exit_code is not None)
            self._kill_at_s = time.monotonic() + self._launch.assignment.stop_grace_s
            container_processes.signal_descendants(signal.SIGTERM, signal.SIGCONT)
            warning.hang_up_on_shells()

    def _timeout_s(self) -> float:
        if self._checkpoint_stop is not None and self._kill_at_s == math.inf:
            # No signal tells of a grandchild's end.
            return _KILL_INTERVAL_S
        due_s = min(self._deadlines.due_s, self._kill_at_s, self._enforcer.due_s)
        if self._kill_at_s == math.inf:
            due_s = min(due_s, self._programs.due_s)
        elif self._exit_code is not None and self._relay.screen:
            return _KILL_INTERVAL_S  # No signal tells that its terminal has gone quiet.
        remaining_s = due_s - time.monotonic()
        return max(0.0, min(remaining_s, diagnosis.OOM_CHECK_INTERVAL_S))

    def _result(self) -> Result:
        assert self._exit_code is not None
        if self._enforcer.memory_overrun and self._interruption is None:
            self._note(f"Out of memory: {self._enforcer.memory_overrun}.")
            return Result(Outcome.OUT_OF_MEMORY, self._exit_code, self._enforcer.memory_overrun)
        if self._exit_code == 128 + signal.SIGTERM and signal.SIGTERM in self._signals.received:
            self._interruption = self._interruption or _TERMINATED
        if self._interruption is not None:
            return self._interruption._replace(exit_code=self._exit_code)
        if self._launch.assignment.stdin is Stdin.TERMINAL and self._exit_code == _CTRL_C:
            return Result(Outcome.INTERRUPTED, self._exit_code)
        output, quiet_s = self._relay.last_output, self._exited_s - self._relay.last_output_s
        if failure := container_errors.explain(self._launch, self._exit_code, output):
            return failure
        result = diagnosis.explain_exit(self._exit_code, output, self._kernel_killed, quiet_s)
        if result.outcome in diagnosis.OF_GPUS and not self._launch.assignment.gpu_uuids:
            return Result(Outcome.EXITED, self._exit_code)
        return result
