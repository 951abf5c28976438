"""Follows a running step: passes on input, output and signals, and works out its exit code."""

from __future__ import annotations

import contextlib
import math
import os
import select
import signal
import sys
import time
from dataclasses import dataclass

from gogh_agent.slurm import tasks
from gogh_agent.slurm.allocation import Allocation
from gogh_agent.slurm.layout import Part
from gogh_agent.slurm.link import Link, Message
from gogh_agent.slurm.streams import Streams
from gogh_agent.system import processes

_POLL_S = 0.1
# Little enough that sending it never waits, so that signals and output always get through.
_INPUT_BYTES = 16384
_KILL_AFTER_S = 30.0
_SETTLE_S = 2.0
_LOST = 1


@dataclass(frozen=True)
class Rules:
    """When a step is ended early. `wait_s` counts from the end of its first task."""

    kills_on_bad_exit: bool
    wait_s: int | None
    time_limit_s: int | None


class Step:
    def __init__(
        self,
        job: Allocation,
        links: dict[Link, Part],
        streams: Streams,
        rules: Rules,
        *,
        has_readers: bool,
    ) -> None:
        self._job = job
        self._links = links
        self._streams = streams
        self._rules = rules
        self._codes: dict[int, int] = {}
        self._has_input = has_readers
        self._still_reading: set[Link] = set()
        self._stop_at_s = time.monotonic() + (rules.time_limit_s or math.inf)
        self._kill_at_s = math.inf
        self._is_stopping = False
        self._terminated_at_s = math.inf

    def follow(self) -> int:
        """The highest of the tasks' exit codes, a death by signal N being 128 + N."""
        while self._links:
            sources: list[Link | int] = [*self._links]
            if self._has_input and not self._still_reading:
                sources.append(0)
            for source in select.select(sources, [], [], _POLL_S)[0]:
                if isinstance(source, Link):
                    self._hear(source)
                else:
                    self._pass_input()
            self._pass_signals()
            self._keep_time()
            for stream in self._streams.of.values():
                stream.update()
        return max(map(processes.shell_code, self._codes.values()))

    def _hear(self, link: Link) -> None:
        part = self._links[link]
        try:
            message, data = link.receive()
        except OSError as error:
            _say(f"Lost the tasks on {self._job.nodes[part.node]}: {error.strerror or error}")
            self._codes.update({task: _LOST for task in part.gpus if task not in self._codes})
            self._stop_at_s = 0.0
        else:
            if message["kind"] == "output":
                self._streams.of[message["task"], message["stream"]].write(data)
            elif message["kind"] == "more":
                self._still_reading.discard(link)
            else:
                self._take_exit(part, message["task"], message["code"])
        if all(task in self._codes for task in part.gpus):
            del self._links[link]
            self._still_reading.discard(link)
            link.close()

    def _take_exit(self, part: Part, task: int, code: int) -> None:
        self._codes[task] = code
        for stream in (1, 2):
            self._streams.of[task, stream].finish()
        if code:
            how = f"Exited with exit code {code}" if code > 0 else signal.strsignal(-code)
            _say(f"{self._job.nodes[part.node]}: task {task}: {how}")
        if code and self._rules.kills_on_bad_exit:
            self._stop_at_s = 0.0
        elif self._rules.wait_s:
            self._stop_at_s = min(self._stop_at_s, time.monotonic() + self._rules.wait_s)

    def _pass_input(self) -> None:
        try:
            data = os.read(0, _INPUT_BYTES)
        except OSError:
            data = b""
        self._has_input = bool(data)
        self._still_reading = set(self._links)
        self._tell_all({"kind": "input"}, data)

    def _pass_signals(self) -> None:
        while received := signal.sigtimedwait(tasks.PASSED_ON, 0):
            # What the supervisor sends to srun, each node's has sent to its tasks as well.
            if received.si_pid != self._job.supervisor_pid:
                self._signal(received.si_signo)
            elif received.si_signo == signal.SIGTERM:
                self._terminated_at_s = time.monotonic()

    def _keep_time(self) -> None:
        now_s = time.monotonic()
        if now_s >= self._stop_at_s and not self._is_stopping and self._links:
            _say("Ending the step's other tasks." if self._codes else "The step's time is up.")
            self._is_stopping, self._kill_at_s = True, now_s + _KILL_AFTER_S
            self._signal(signal.SIGTERM)
        if now_s >= self._kill_at_s:
            self._kill_at_s = math.inf
            self._signal(signal.SIGKILL)
        # Only this node's supervisor knows when the script has ended and left its step behind.
        if now_s >= self._terminated_at_s + _SETTLE_S and not processes.status(
            self._job.script_pid
        ):
            self._terminated_at_s = math.inf
            self._signal(signal.SIGTERM, unless_heard=True)

    def _signal(self, number: int, *, unless_heard: bool = False) -> None:
        self._tell_all({"kind": "signal", "number": number, "unless_heard": unless_heard})

    def _tell_all(self, message: Message, data: bytes = b"") -> None:
        for link in self._links:
            # A broken link is found when it is read.
            with contextlib.suppress(OSError):
                link.send(message, data)


def _say(problem: str) -> None:
    print(f"srun: error: {problem}", file=sys.stderr, flush=True)
