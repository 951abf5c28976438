"""Warns a job that it must save its state and end, or that its time is nearly up.

Signalling every process would kill the data loader's workers, which fails the training step, and
would make torchrun kill its ranks after 30 seconds. Signalling the command alone would stop at a
shell. So for a save, on each branch of the process tree, the first process that handles the signal
and is no mere wrapper gets it.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Callable

from gogh_agent import slurm
from gogh_agent.system import container_processes, processes
from gogh_agent.system.process_tree import Tree
from gogh_agent.system.processes import Process, Status
from gogh_common.protocol import SignalTarget

_SHELLS = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "tcsh", "zsh"}
# These handle signals, but only to end their children. torchrun calls itself pt_elastic.
_LAUNCHERS = {
    *("pt_elastic", "torchrun", "torch.distributed.run", "torch.distributed.launch"),
    *("accelerate", "deepspeed", "deepspeed.launcher.launch", "mpirun", "mpiexec", "timeout"),
    *("srun", "apptainer"),
}


def signal_named(name: str) -> int:
    try:
        return signal.Signals["SIG" + name.upper().removeprefix("SIG")]
    except KeyError:
        raise ValueError(f"there is no signal {name}") from None


def send(name: str, to: SignalTarget, command: Process) -> None:
    tree = processes.oldest_first(os.getpid(), processes.outside_sessions())
    number = signal_named(name)
    if to is SignalTarget.COMMAND:
        _send_as_another(container_processes.program_of(command), number)
        return
    if to is SignalTarget.STEPS:
        tasks = (process for process in tree if slurm.is_task(process.pid))
        warned = list(map(container_processes.program_of, tasks))
    else:
        warned = _all_who_can_take(number, container_processes.without_runtime(tree))
    for process in warned:
        processes.send(process, number)


def hang_up_on_shells() -> None:
    """A shell that prompts ignores TERM. It is told from others by also ignoring Ctrl-Z."""
    for pid in filter(processes.has_terminal, Tree(os.getpid()).threads):
        status = processes.status(pid)
        if status and processes.ignores(pid, signal.SIGTSTP) and _is_shell(status):
            processes.send(status.process, signal.SIGHUP)


def _send_as_another(process: Process, number: int) -> None:
    """Sends from a child, since the script may have become `srun`, which ignores the supervisor."""
    try:
        if os.fork():
            return
    except OSError:
        processes.send(process, number)
        return
    try:
        processes.send(process, number)
    finally:
        os._exit(0)


def _all_who_can_take(number: int, tree: list[Process]) -> list[Process]:
    """If the training code listens, the signal must not end its shell or a `tee` beside it."""
    statuses = filter(None, (processes.status(process.pid) for process in tree))
    listening = [one for one in statuses if processes.catches(one.process.pid, number)]
    listening = [one for one in listening if not _is_launcher(one)]
    return tree if all(map(_is_shell, listening)) else [one.process for one in listening]


def _is_shell(status: Status) -> bool:
    return not _SHELLS.isdisjoint(processes.programs(status.process.pid)[:1])


def _is_launcher(status: Status) -> bool:
    return not _LAUNCHERS.isdisjoint([status.name, *processes.programs(status.process.pid)])


class SaveSignal:
    """The warning to save, for the descendants of a supervisor (by default this process).

    `give` sends it, and pauses the shells above the warned processes until those have ended. A
    running shell would take the early exit for success and run its next line; a warned one might
    clean up during the save. `handlers` are the warned processes other than launchers.
    """

    def __init__(self, signal_number: int, supervisor_pid: int | None = None) -> None:
        self._signal = signal_number
        root_pid = supervisor_pid or os.getpid()
        everyone = [status for status in processes.outside_sessions() if not status.dead]
        self._tree = container_processes.without_runtime(processes.oldest_first(root_pid, everyone))
        self._shells: list[Process] = []
        self._launchers: list[Process] = []
        listeners = self._find(processes.catches, root_pid, everyone)
        handlers = [one for one in listeners if not _is_launcher(one)]
        # A program that ignores the signal may finish in its grace, unless its shell dies first.
        ignoring = [] if listeners else self._find(processes.ignores, root_pid, everyone)
        self._warned = [one.process for one in listeners or ignoring]
        self._awaited = [*self._warned, *self._launchers]
        self.handlers = [one.process for one in handlers]
        self.has_program_handler = not all(map(_is_shell, handlers))
        self.has_processes = bool(self._tree)
        # One that survives the signal without a handler, and does not ignore it, waits for it.
        self.may_be_awaited = not handlers and not ignoring

    def give(self) -> None:
        for shell in self._shells:
            processes.send(shell, signal.SIGSTOP)
        # With no handler anywhere there is nothing to wait for, and the signal ends the job.
        for process in self._warned or self._tree:
            processes.send(process, self._signal)

    def is_being_handled(self) -> bool:
        """Whether a warned process, or its launcher, is still at work."""
        return any(map(processes.is_alive, self._awaited))

    @property
    def has_paused_shells(self) -> bool:
        return bool(self._shells)

    def exit_code_below_shells(self) -> int | None:
        """The highest exit code among the paused shells' ended children."""
        shells = {shell.pid for shell in self._shells}
        ended = [one for one in processes.everyone() if one.dead and one.parent_pid in shells]
        codes = [processes.exit_code(one.process.pid) for one in ended]
        return max((code for code in codes if code is not None), default=None)

    def release_shells(self, warns_them: bool) -> None:
        self._awaited, self._shells = self._shells[::-1], []
        for number in (self._signal, signal.SIGCONT) if warns_them else (signal.SIGCONT,):
            for shell in self._awaited:
                processes.send(shell, number)

    def _find(
        self, survives: Callable[[int, int], bool], root_pid: int, everyone: list[Status]
    ) -> list[Status]:
        self._survives = survives
        self._children = processes.by_parent(everyone)
        return self._listeners_below(root_pid)

    def _listeners_below(self, pid: int) -> list[Status]:
        return [one for child in self._children.pop(pid, []) for one in self._listeners(child)]

    def _listeners(self, status: Status) -> list[Status]:
        pid = status.process.pid
        is_runtime = container_processes.is_runtime(pid)
        is_shell, is_launcher = _is_shell(status), is_runtime or _is_launcher(status)
        itself = [status] if not is_runtime and self._survives(pid, self._signal) else []
        if itself and not is_shell and not is_launcher:
            return itself
        shells = len(self._shells)
        below = self._listeners_below(pid)
        if below and is_shell:
            self._shells.append(status.process)
        elif below and is_launcher and len(self._shells) == shells:
            # It may end in its own way, unless it is waiting for a paused shell.
            self._launchers.append(status.process)
        return below or itself
