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
from gogh_agent.supervisor import diagnosis, run_as_user, warning
from gogh_agent.supervisor.checkpoints import Checkpoints
from gogh_agent.supervisor.diagnosis import Verdict
from gogh_agent.supervisor.enforcer import Keeper
from gogh_agent.supervisor.relay import Relay
from gogh_agent.supervisor.signals import Signals
from gogh_agent.supervisor.starting import NotStarted, Starter
from gogh_agent.supervisor.timetable import Timetable
from gogh_agent.supervisor.vacating import Vacating
from gogh_agent.system import atomic_files, processes
from gogh_agent.system.bounded_log import LogWriter
from gogh_common.protocol import Outcome, Save

_TERMINATED = Verdict(Outcome.LOST, None, "its supervisor was told to terminate")
_USAGE_BYTES = 256 * 1024
_KILL_INTERVAL_S = 0.05
_HANDLER_INTERVAL_S = 1.0


class Supervisor:
    """After `run`, `save` is what a checkpointable job made of its warning, if it got one."""

    def __init__(self, folder: AttemptFolder, launch: Launch, signals: Signals) -> None:
        self._folder = folder
        self._launch = launch
        self._signals = signals
        self._checkpoints = Checkpoints(launch)
        self._relay = Relay(folder, self._checkpoints.hear)
        self._note = self._relay.note
        usage_log = LogWriter(folder.usage_path, 0, _USAGE_BYTES, gap_note=b"\n")
        self._keeper = Keeper(os.getpid(), lambda usage: usage_log.write(usage.to_line()))
        self._share_trouble = ""
        self._oom_kills = diagnosis.OomKills()
        self._kernel_killed = False
        self._exit_code: int | None = None
        self._exited_s = 0.0
        self._interruption: Verdict | None = None
        self._timetable = Timetable()
        self._kill_at_s = math.inf
        self._vacating: Vacating | None = None
        self.save: Save | None = None

    def run(self) -> Verdict:
        starter = None
        try:
            if verdict := self._reason_not_to_start():
                return verdict
            atomic_files.reserve(self._folder.start_path)
            starter = Starter(self._launch, self._signals, self._reason_not_to_start)
            hooks = self._start(starter)
        except NotStarted as refusal:
            verdict = refusal.verdict
        except OSError as error:
            verdict = Verdict(Outcome.LAUNCH_FAILED, None, f"the node could not start it: {error}")
        else:
            self._watch(hooks)
            self._take_stock()
        if verdict is not None and verdict.detail:
            self._note(f"Could not start: {verdict.detail}")
        self._keeper.close(self._launch)
        self._relay.close()
        if starter is not None:
            starter.tidy()
        JobFolder.of(self._launch).leave_spool()
        return verdict or self._verdict()

    def _start(self, starter: Starter) -> int:
        """Returns the hooks' pipe."""
        assignment = self._launch.assignment
        hooks = starter.prepare()
        is_split = assignment.error not in ("", assignment.output)
        job_ends = []
        for name in [assignment.output, assignment.error] if is_split else [assignment.output]:
            reader, writer = starter.pipe()
            self._relay.add_stream(reader, starter.open_output(name, self._note))
            job_ends.append(writer)
        run_as_user.become_subreaper()
        self._wait_for_gang()
        self._started_s = started_s = time.monotonic()
        with self._keeper.starting(self._launch) as join_cgroup:
            self._command = starter.start(self._launch, job_ends, join_cgroup)
        for writer in job_ends:
            os.close(writer)
        if self._launch.cgroup and not self._keeper.has_cgroup_for(self._command.pid):
            self._note("The job could not be put in its cgroup, so it is held by affinity.")
        with contextlib.suppress(OSError):
            start = Start(started_s, self._command, starter.note)
            atomic_files.save(self._folder.start_path, start, durable=False)
        self._folder.wake_agent()
        self._timetable = Timetable.of(assignment, started_s)
        self._programs = starter.watch_programs(self._folder.programs_path)
        return hooks

    def _reason_not_to_start(self) -> Verdict | None:
        self._take_revision()
        is_unwanted = STOP_SIGNAL in self._signals.received or self._launch.assignment.vacate
        if is_unwanted or not self._folder.launch_path.exists():
            return Verdict(Outcome.STOPPED)
        return _TERMINATED if signal.SIGTERM in self._signals.received else None

    def _wait_for_gang(self) -> None:
        if self._launch.is_held:
            self._folder.ready_path.touch(mode=0o600)
            self._folder.wake_agent()
        while self._launch.is_held:
            select.select([self._signals.descriptor], [], [], diagnosis.OOM_CHECK_INTERVAL_S)
            self._signals.clear_descriptor()
            if verdict := self._reason_not_to_start():
                raise NotStarted(verdict)

    def _take_revision(self) -> None:
        if REVISED_SIGNAL in self._signals.received:
            self._signals.received.discard(REVISED_SIGNAL)
            with contextlib.suppress(OSError, atomic_files.AgentError):
                self._launch = self._folder.read_launch() or self._launch
            self._timetable = self._timetable.revised(self._launch.assignment, time.monotonic())

    def _watch(self, hooks: int) -> None:
        """Returns once no process of the job is left."""
        self._relay.begin(self._launch.assignment.progress_pattern, hooks, self._signals.descriptor)
        while self._reap():
            self._enforce()
            self._relay.wait(self._patience_s())
        self._relay.drain()

    def _take_stock(self) -> None:
        is_out_of_time = self._interruption and self._interruption.outcome is Outcome.TIME_LIMIT
        if self._vacating is not None and self._exit_code is not None:
            self.save = self._vacating.conclude(self._exit_code)
        elif is_out_of_time and self._launch.assignment.checkpointing:
            self.save = Save.NO_HANDLER
        if self.save is Save.FINISHED:
            self._interruption = None
        self._checkpoints.remove_drafts(was_warned=self._vacating is not None)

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
                code = os.waitstatus_to_exitcode(wait_status)
                # A machine that shuts down signals the job and its supervisor together.
                if signal.SIGTERM in self._signals.received:
                    self._interrupt(_TERMINATED)
                self._exit_code = code if code >= 0 else 128 - code
                self._exited_s = time.monotonic()
                self._kernel_killed = code != 0 and self._oom_kills.rose_lately()

    def _enforce(self) -> None:
        now_s = time.monotonic()
        self._oom_kills.keep_up()
        self._take_revision()
        self._keep_share()
        if self._kill_at_s == math.inf:
            self._programs.keep_up()
        if self._keeper.breach and self._kill_at_s > now_s + _KILL_INTERVAL_S:
            # No grace: a job that is still growing would use it to take its neighbours' memory.
            self._kill_at_s, self._timetable = now_s, Timetable()
        is_at_work = self._exit_code is None and self._interruption is None
        is_at_work = is_at_work and not self._keeper.breach
        if is_at_work and self._launch.assignment.vacate:
            self._vacate(Verdict(Outcome.STOPPED))
        elif is_at_work:
            self._warn_of_time(now_s)
        if STOP_SIGNAL in self._signals.received:
            self._interrupt(Verdict(Outcome.STOPPED))
        if signal.SIGTERM in self._signals.received:
            self._interrupt(_TERMINATED)
        if now_s >= self._timetable.limit_at_s:
            self._interrupt(self._out_of_time())
        if self._vacating is not None and self._kill_at_s == math.inf:
            if not self._vacating.keep_up(has_exited=self._exit_code is not None):
                self._terminate()
        elif self._exit_code is not None:
            self._terminate()
        if now_s >= self._kill_at_s:
            self._kill_at_s = now_s + _KILL_INTERVAL_S
            if self._vacating is not None:
                self._vacating.note_kill()
            _signal_tree(signal.SIGKILL)

    def _keep_share(self) -> None:
        try:
            self._keeper.keep_up(self._launch)
        except Exception as error:  # No reading is worth the job either. The next may work.
            self._keeper.due_s = time.monotonic() + diagnosis.OOM_CHECK_INTERVAL_S
            if repr(error) != self._share_trouble:
                self._share_trouble = repr(error)
                self._note(f"The job may not be held to its share: {error!r}")

    def _warn_of_time(self, now_s: float) -> None:
        time_warning = self._launch.assignment.time_warning
        if time_warning is not None and now_s >= self._timetable.warn_at_s:
            left_s = max(0.0, self._timetable.limit_at_s - now_s)
            self._note(f"Sending {time_warning.signal}: the time limit is in {left_s:.0f} s.")
            self._timetable.warn_at_s = math.inf
            warning.warn_of_time(time_warning, self._command)
        checkpointing = self._launch.assignment.checkpointing
        if checkpointing is None or now_s < self._timetable.save_at_s:
            return
        if warning.Notice(warning.signal_named(checkpointing.signal)).handlers:
            self._note("The job is about to reach its time limit.")
            self._vacate(self._out_of_time())
        else:
            # The warning would only end it, and it may yet finish.
            self._timetable.save_at_s = now_s + _HANDLER_INTERVAL_S

    def _out_of_time(self) -> Verdict:
        detail = f"it reached its time limit of {self._launch.assignment.time_limit_s:g} s"
        return Verdict(Outcome.TIME_LIMIT, None, detail)

    def _vacate(self, verdict: Verdict) -> None:
        self._interruption = verdict
        checkpointing = self._launch.assignment.checkpointing
        if checkpointing is None:
            self._terminate()
            return
        # The time limit does not cut a save short.
        self._timetable = Timetable()
        self._note(
            f"Warning the job with {checkpointing.signal}: "
            f"it has {checkpointing.grace_s:g} s to save its state and end."
        )
        self._vacating = Vacating(
            self._launch.assignment,
            self._started_s,
            self._relay,
            self._checkpoints,
            self._folder.progress_path,
            # Other jobs' starts are planned by the time limit.
            may_overrun=verdict.outcome is not Outcome.TIME_LIMIT,
        )
        with contextlib.suppress(OSError):
            JobFolder.of(self._launch).warned_path.touch(mode=0o600)

    def _interrupt(self, verdict: Verdict) -> None:
        if self._exit_code is None and self._interruption is None:
            self._interruption = verdict
        self._terminate()

    def _terminate(self) -> None:
        self._timetable = Timetable()
        if self._kill_at_s == math.inf:
            if self._vacating is not None:
                self._vacating.note_term(has_exited=self._exit_code is not None)
            self._kill_at_s = time.monotonic() + self._launch.assignment.stop_grace_s
            _signal_tree(signal.SIGTERM, signal.SIGCONT)

    def _patience_s(self) -> float:
        if self._vacating is not None and self._kill_at_s == math.inf:
            # No signal tells of a grandchild's end.
            return _KILL_INTERVAL_S
        due_s = min(self._timetable.due_s, self._kill_at_s, self._keeper.due_s)
        if self._kill_at_s == math.inf:
            due_s = min(due_s, self._programs.due_s)
        remaining_s = due_s - time.monotonic()
        return max(0.0, min(remaining_s, diagnosis.OOM_CHECK_INTERVAL_S))

    def _verdict(self) -> Verdict:
        assert self._exit_code is not None
        if self._keeper.breach and self._interruption is None:
            self._note(f"Out of memory: {self._keeper.breach}.")
            return Verdict(Outcome.OUT_OF_MEMORY, self._exit_code, self._keeper.breach)
        if self._exit_code == 128 + signal.SIGTERM and signal.SIGTERM in self._signals.received:
            self._interruption = self._interruption or _TERMINATED
        if self._interruption is not None:
            return self._interruption._replace(exit_code=self._exit_code)
        output, quiet_s = self._relay.last_output, self._exited_s - self._relay.last_output_s
        return diagnosis.explain_exit(self._exit_code, output, self._kernel_killed, quiet_s)


def _signal_tree(*signal_numbers: int) -> None:
    for process in processes.oldest_first(os.getpid(), processes.everyone()):
        for number in signal_numbers:
            processes.send(process, number)
