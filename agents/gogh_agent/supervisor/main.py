"""Runs one attempt's command, and owns its process tree, its log and its exit status."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gogh_agent import processes, stored
from gogh_agent.attempt_folder import (
    REVISED_SIGNAL,
    STOP_SIGNAL,
    AttemptFolder,
    Claim,
    End,
    Launch,
    Start,
    open_pipe,
    power_limits_path,
)
from gogh_agent.bounded_log import LogWriter
from gogh_agent.host.keeper import Keeper
from gogh_agent.protocol import LOG_HEAD_BYTES, LOG_TAIL_BYTES, Outcome
from gogh_agent.speed.listener import Listener
from gogh_agent.supervisor import diagnosis, preparation
from gogh_agent.supervisor.diagnosis import Verdict
from gogh_agent.supervisor.warning import Notice

_TERMINATED = Verdict(Outcome.LOST, None, "its supervisor was told to terminate")
_PR_SET_CHILD_SUBREAPER = 36
_READ_BYTES = 65536
_LAST_OUTPUT_BYTES = 16384
_USAGE_BYTES = 256 * 1024
_KILL_INTERVAL_S = 0.05
_DRAIN_READS = 64
_RESTORE_TIMEOUT_S = 60.0
_RESTORE_CODE = (
    "import sys; sys.path.append(sys.argv[1]); from gogh_agent.restoring import main; main()"
)
_GAP_NOTE = b"\n[gogh] Some output is missing here: the node could not write it to disk.\n"


class Signals:
    """Turns signals into something to select on.

    Catching them also undoes, for the job, any "ignore" that was inherited from the agent's shell.
    """

    def __init__(self) -> None:
        self.descriptor, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        self.received: set[int] = set()
        for name in ("SIGCHLD", "SIGUSR1", "SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"):
            signal.signal(getattr(signal, name), self._note)

    def _note(self, number: int, _frame: object) -> None:
        self.received.add(number)


class Supervisor:
    def __init__(self, folder: AttemptFolder, launch: Launch, signals: Signals) -> None:
        self._folder = folder
        self._launch = launch
        self._signals = signals
        self._log = LogWriter(folder.log_path, LOG_HEAD_BYTES, LOG_TAIL_BYTES, _GAP_NOTE)
        self._listener: Listener | None = None
        usage_log = LogWriter(folder.usage_path, 0, _USAGE_BYTES, gap_note=b"\n")
        self._keeper = Keeper(os.getpid(), lambda usage: usage_log.write(usage.to_line()))
        self._share_trouble = ""
        self._last_output = b""
        self._oom_kills = diagnosis.OomKills()
        self._kernel_killed = False
        self._exit_code: int | None = None
        self._interruption: Verdict | None = None
        self._time_limit_at_s = math.inf
        self._kill_at_s = math.inf
        self._notice: Notice | None = None

    def run(self) -> Verdict:
        if self._is_unwanted():
            return Verdict(Outcome.STOPPED)
        if verdict := preparation.prepare(self._launch):
            self._note(f"Could not start: {verdict.detail}")
            return verdict
        try:
            stored.reserve(self._folder.start_path)
            hooks = open_pipe(self._folder.hooks_path)
            output, job_output = os.pipe()
            _become_subreaper()
            if verdict := self._wait_for_gang():
                return verdict
        except OSError as error:
            return Verdict(Outcome.LAUNCH_FAILED, None, f"the node could not start it: {error}")
        started_s = time.monotonic()
        try:
            self._command = self._spawn(job_output)
        except (OSError, ValueError) as error:
            self._keeper.close(self._launch)
            verdict = diagnosis.explain_failure_to_start(self._launch, error)
            self._note(f"Could not start: {verdict.detail}")
            return verdict
        os.close(job_output)
        os.set_blocking(output, False)
        with contextlib.suppress(OSError):
            start = Start(started_s, processes.identify(self._command.pid))
            stored.save(self._folder.start_path, start, durable=False)
        self._folder.wake_agent()
        if self._launch.assignment.time_limit_s is not None:
            self._time_limit_at_s = started_s + self._launch.assignment.time_limit_s
        self._watch(output, hooks)
        self._keeper.close(self._launch)
        return self._verdict()

    def _is_unwanted(self) -> bool:
        return STOP_SIGNAL in self._signals.received or self._launch.assignment.vacate

    def _wait_for_gang(self) -> Verdict | None:
        if self._launch.is_held:
            self._folder.ready_path.touch(mode=0o600)
            self._folder.wake_agent()
        while self._launch.is_held:
            _read_ready({self._signals.descriptor: lambda _: None}, diagnosis.OOM_CHECK_INTERVAL_S)
            self._take_revision()
            if self._is_unwanted() or not self._folder.launch_path.exists():
                return Verdict(Outcome.STOPPED)
            if signal.SIGTERM in self._signals.received:
                return _TERMINATED
        return None

    def _take_revision(self) -> None:
        if REVISED_SIGNAL in self._signals.received:
            self._signals.received.discard(REVISED_SIGNAL)
            with contextlib.suppress(OSError, stored.AgentError):
                self._launch = self._folder.read_launch() or self._launch

    def _spawn(self, output: int) -> subprocess.Popen[bytes]:
        with self._keeper.starting(self._launch) as join_cgroup:
            command = subprocess.Popen(
                self._launch.assignment.command,
                cwd=self._launch.directory,
                env=self._launch.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=join_cgroup,
            )
        if self._launch.cgroup and not self._keeper.has_cgroup_for(command.pid):
            self._note("The job could not be put in its cgroup, so it is held by affinity.")
        return command

    def _watch(self, output: int, hooks: int) -> None:
        """Returns once no process of the job is left."""
        pattern = self._launch.assignment.progress_pattern
        self._listener = Listener(self._folder.progress_path, pattern, self._note)
        readers: dict[int, Callable[[bytes], None]] = {
            output: self._take_output,
            hooks: lambda data: self._listen(Listener.hear_hooks, data),
            self._signals.descriptor: lambda _: None,
        }
        while self._reap():
            self._enforce()
            _read_ready(readers, self._patience_s())
        # Bounded, since a process outside the tree may have been handed a pipe.
        for _ in range(_DRAIN_READS):
            if not _read_ready(readers, 0.0):
                break
        self._listen(Listener.finish)

    def _take_output(self, data: bytes) -> None:
        self._log.write(data)
        self._last_output = (self._last_output + data)[-_LAST_OUTPUT_BYTES:]
        self._listen(Listener.hear_output, data)

    def _listen(self, method: Callable[..., None], *arguments: bytes) -> None:
        if self._listener is None:
            return
        try:
            method(self._listener, *arguments)
        except Exception as error:  # No output is worth the job that printed it.
            self._listener = None
            self._note(f"The job's speed is no longer read: {error!r}")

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
                code = self._command.returncode = os.waitstatus_to_exitcode(wait_status)
                # A machine that shuts down signals the job and its supervisor together.
                if signal.SIGTERM in self._signals.received:
                    self._interrupt(_TERMINATED)
                self._exit_code = code if code >= 0 else 128 - code
                self._kernel_killed = self._oom_kills.rose_lately()

    def _enforce(self) -> None:
        now_s = time.monotonic()
        self._oom_kills.keep_up()
        self._take_revision()
        self._keep_share()
        if self._keeper.breach and self._kill_at_s > now_s + _KILL_INTERVAL_S:
            # No grace: a job that is still growing would use it to take its neighbours' memory.
            self._notice, self._kill_at_s = None, now_s
        is_at_work = self._exit_code is None and self._interruption is None
        is_at_work = is_at_work and not self._keeper.breach
        if is_at_work and self._launch.assignment.vacate:
            self._vacate()
        if STOP_SIGNAL in self._signals.received:
            self._interrupt(Verdict(Outcome.STOPPED))
        if signal.SIGTERM in self._signals.received:
            self._interrupt(_TERMINATED)
        if now_s >= self._time_limit_at_s:
            self._time_limit_at_s = math.inf
            detail = f"it reached its time limit of {self._launch.assignment.time_limit_s:g} s"
            self._interrupt(Verdict(Outcome.TIME_LIMIT, None, detail))
        if self._notice is not None:
            self._notice.keep_up()
            is_saving = self._exit_code is None or self._notice.is_heeded()
            if now_s >= self._notice.expires_s or not is_saving:
                self._terminate()
        elif self._exit_code is not None:
            self._terminate()
        if now_s >= self._kill_at_s:
            self._kill_at_s = now_s + _KILL_INTERVAL_S
            _signal_tree(signal.SIGKILL)

    def _keep_share(self) -> None:
        try:
            self._keeper.keep_up(self._launch)
        except Exception as error:  # No reading is worth the job either. The next may work.
            self._keeper.due_s = time.monotonic() + diagnosis.OOM_CHECK_INTERVAL_S
            if repr(error) != self._share_trouble:
                self._share_trouble = repr(error)
                self._note(f"The job may not be held to its share: {error!r}")

    def _vacate(self) -> None:
        self._interruption = Verdict(Outcome.STOPPED)
        checkpointing = self._launch.assignment.checkpointing
        if checkpointing is None:
            self._terminate()
            return
        # The move is GOGH's choice, so the time limit does not cut the save short.
        self._time_limit_at_s = math.inf
        self._note(
            f"Warning the job with {checkpointing.signal}: "
            f"it has {checkpointing.grace_s:g} s to save its state and end."
        )
        self._notice = Notice(checkpointing)
        with contextlib.suppress(OSError):
            self._folder.warned_path.touch(mode=0o600)

    def _interrupt(self, verdict: Verdict) -> None:
        if self._exit_code is None and self._interruption is None:
            self._interruption = verdict
        self._terminate()

    def _terminate(self) -> None:
        self._notice = None
        if self._kill_at_s == math.inf:
            self._kill_at_s = time.monotonic() + self._launch.assignment.stop_grace_s
            _signal_tree(signal.SIGTERM, signal.SIGCONT)

    def _patience_s(self) -> float:
        if self._notice is not None:
            # No signal tells of a grandchild's end.
            return _KILL_INTERVAL_S
        due_s = min(self._time_limit_at_s, self._kill_at_s, self._keeper.due_s)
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
        return diagnosis.explain_exit(self._exit_code, self._last_output, self._kernel_killed)

    def _note(self, message: str) -> None:
        separator = "" if self._last_output[-1:] in (b"", b"\n") else "\n"
        self._log.write(f"{separator}[gogh] {message}\n".encode(errors="replace"))


def _read_ready(readers: dict[int, Callable[[bytes], None]], timeout_s: float) -> bool:
    ready = select.select(list(readers), [], [], timeout_s)[0]
    for descriptor in ready:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(descriptor, _READ_BYTES):
                readers[descriptor](data)
            else:
                del readers[descriptor]
    return bool(ready)


def _become_subreaper() -> None:
    library = ctypes.CDLL(None, use_errno=True)
    if library.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _signal_tree(*signal_numbers: int) -> None:
    for process in processes.oldest_first(os.getpid(), processes.everyone()):
        for number in signal_numbers:
            processes.send(process, number)


def _record(folder: AttemptFolder, verdict: Verdict) -> None:
    end = End(processes.current_boot(), time.monotonic(), *verdict)
    while folder.path.exists():
        try:
            stored.save(folder.end_path, end)
        except OSError:
            time.sleep(1.0)
        else:
            if not folder.wake_agent():
                _restore_power_limits(folder.path.parent.parent)
            return


def _restore_power_limits(state_directory: Path) -> None:
    """In a process of its own, since this one has no site-packages and so no NVML."""
    if any(power_limits_path(state_directory).glob("*.json")):
        packages = Path(__file__).resolve().parents[2]
        command = [sys.executable, "-c", _RESTORE_CODE, str(packages), str(state_directory)]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, stdin=subprocess.DEVNULL, timeout=_RESTORE_TIMEOUT_S)


def main() -> None:
    path = sys.stdin.buffer.read()
    if not path:
        return
    folder = AttemptFolder(Path(os.fsdecode(path)))
    os.dup2(stored.open_private(folder.errors_path, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    launch = folder.read_launch()
    signals = Signals()
    claim = Claim(processes.current_boot(), processes.identify(os.getpid()), keeps_share=True)
    if launch is not None and stored.save_if_first(folder.claim_path, claim):
        _record(folder, Supervisor(folder, launch, signals).run())
