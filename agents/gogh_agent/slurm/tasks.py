"""Runs the tasks that one step has on one node, for the `srun` at the other end of a link.

`srun` sends the launch, and then `input` and `signal` messages. It is sent `output`, `exit` and,
when the tasks have taken the last input, `more`. When the link closes, the tasks are killed.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import sys
import traceback
from typing import Optional

from gogh_agent.devices.vendors import visible_variable
from gogh_agent.slurm import HOST_NAME, step_containers
from gogh_agent.slurm.link import Link, Message
from gogh_agent.store.containers import Container, ContainerError
from gogh_agent.system import container_processes, prctl, processes

# These are for the tasks alone: they would kill helpers, such as a data loader's workers.
_WARNINGS = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGURG, signal.SIGXCPU}
PASSED_ON = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, *_WARNINGS}
# The variables that differ between nodes, each with its value on the first node and on this one.
Differences = dict[str, tuple[Optional[str], Optional[str]]]

_READ_BYTES = 65536
_DRAIN_READS = 32
_POLL_S = 0.1
_NOT_STARTED = 2  # Slurm's code for a task whose program is missing


def start_host(link: Link, own: Differences) -> None:
    """Hands the link to a process of its own, which outlives `srun` to clean up after it."""
    if os.fork():
        link.close()
        return
    try:
        processes.take_name(HOST_NAME)
        highest = max(int(entry.name) for entry in os.scandir("/proc/self/fd"))
        os.closerange(3, link.fileno())
        os.closerange(link.fileno() + 1, highest + 1)
        # As with the job's supervisor, no orphan of a task can slip away.
        prctl.become_subreaper()
        with contextlib.suppress(ConnectionError, TimeoutError):
            _Host(link).run(own)
    except Exception:
        traceback.print_exc()
    finally:
        while processes.signal_descendants(signal.SIGKILL):
            with contextlib.suppress(ChildProcessError):
                os.wait()
        sys.stderr.flush()
        os._exit(0)


class _Host:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._selector = selectors.PollSelector()
        self._running: dict[int, tuple[int, subprocess.Popen[bytes]]] = {}
        self._outputs: dict[int, tuple[int, int]] = {}
        self._inputs: dict[int, bytes] = {}
        self._owes_more = False

    def run(self, own: Differences) -> None:
        launch, _ = self._link.receive()
        variables = launch["variables"]
        for name, (first, here) in own.items():
            # What the script has changed holds on every node.
            if variables.get(name) == first:
                variables[name] = here
        variables = {name: value for name, value in variables.items() if value is not None}
        container = Container.from_json(launch["container"]) if launch.get("container") else None
        if container and len(launch["tasks"]) > 1:
            with contextlib.suppress(OSError, ContainerError):
                step_containers.pull_ahead(container, variables, launch["directory"])
        for task in launch["tasks"]:
            self._start(launch, task, {**variables}, container)
        self._selector.register(self._link, selectors.EVENT_READ)
        while self._running:
            # Tasks whose output has ended are about to.
            for key, _ in self._selector.select(_POLL_S if self._outputs else _POLL_S / 20):
                if key.fileobj is self._link:
                    self._handle(*self._link.receive())
                elif key.fd in self._outputs:
                    self._pass_output(key.fd)
                elif key.fd in self._inputs:
                    self._feed(key.fd)
            if self._owes_more and not any(self._inputs.values()):
                self._owes_more = False
                self._link.send({"kind": "more"})
            self._reap()
        processes.signal_descendants(signal.SIGKILL)
        # Closing with input unread would reset the connection, and lose the last output.
        while True:
            self._link.receive()

    def _start(
        self, launch: Message, task: Message, variables: dict[str, str], container: Container | None
    ) -> None:
        variables.update(task["variables"])
        visible = variables.get(visible_variable(variables), "")
        if task["gpus"] is not None:
            devices = variables.get("SLURM_JOB_GPUS", visible).split(",")
            visible = ",".join(devices[slot] for slot in task["gpus"] if slot < len(devices))
            variables[visible_variable(variables)] = visible
        variables["SLURM_STEP_GPUS"] = visible
        command = launch["command"]
        try:
            if container is not None:
                command, variables = container.around(command, variables, launch["directory"])
            process = subprocess.Popen(
                command,
                cwd=launch["directory"],
                env=variables,
                stdin=subprocess.PIPE if task["reads"] else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
                preexec_fn=_hear_signals,
            )
        except OSError as error:
            self._refuse(task["id"], f"{error.filename or command[0]}: {error.strerror}")
            return
        except ContainerError as error:
            self._refuse(task["id"], str(error))
            return
        self._running[process.pid] = task["id"], process
        for stream, pipe in enumerate((process.stdin, process.stdout, process.stderr)):
            if pipe is None:
                continue
            with pipe:
                descriptor = os.dup(pipe.fileno())
            os.set_blocking(descriptor, False)
            if stream:
                self._outputs[descriptor] = task["id"], stream
                self._selector.register(descriptor, selectors.EVENT_READ)
            else:
                self._inputs[descriptor] = b""

    def _refuse(self, task_id: int, problem: str) -> None:
        text = os.fsencode(f"srun: error: {problem}\n")
        self._link.send({"kind": "output", "task": task_id, "stream": 2}, text)
        self._link.send({"kind": "exit", "task": task_id, "code": _NOT_STARTED})

    def _handle(self, message: Message, data: bytes) -> None:
        if message["kind"] == "signal" and message["number"] in _WARNINGS:
            for pid in self._running:
                task = container_processes.program_of(processes.identify(pid))
                processes.send(task, message["number"])
        elif message["kind"] == "signal" and message["number"] == signal.SIGKILL:
            processes.signal_descendants(signal.SIGKILL)
        elif message["kind"] == "signal":
            # A TERM from this node's supervisor reached the tasks too, and is still pending here.
            if not (message["unless_heard"] and message["number"] in signal.sigpending()):
                container_processes.signal_descendants(message["number"])
        elif data:
            self._owes_more = True
            for descriptor in self._inputs:
                self._inputs[descriptor] = data
                self._selector.register(descriptor, selectors.EVENT_WRITE)
        else:
            while self._inputs:
                os.close(self._inputs.popitem()[0])

    def _feed(self, descriptor: int) -> None:
        unread = self._inputs[descriptor]
        try:
            unread = unread[os.write(descriptor, unread) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            unread = b""
        self._inputs[descriptor] = unread
        if not unread:
            self._selector.unregister(descriptor)

    def _pass_output(self, descriptor: int) -> bool:
        """Whether there may be more at once."""
        task_id, stream = self._outputs[descriptor]
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return False
        if data:
            self._link.send({"kind": "output", "task": task_id, "stream": stream}, data)
        else:
            del self._outputs[descriptor]
            self._selector.unregister(descriptor)
            os.close(descriptor)
        return bool(data)

    def _reap(self) -> None:
        while self._running:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            if pid in self._running:
                task_id, process = self._running.pop(pid)
                process.returncode = os.waitstatus_to_exitcode(status)
                self._drain(task_id)
                self._link.send({"kind": "exit", "task": task_id, "code": process.returncode})

    def _drain(self, task_id: int) -> None:
        """Bounded, since the task may have left a child that goes on writing."""
        for descriptor in [one for one, (owner, _) in self._outputs.items() if owner == task_id]:
            for _ in range(_DRAIN_READS):
                if not self._pass_output(descriptor):
                    break


def _hear_signals() -> None:
    """A shell starts `srun ... &` with INT and QUIT ignored, and `srun` blocks others."""
    for number in PASSED_ON:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
