"""Runs a function in a child process that has only the job's rights.

All access to a path that the user chose goes through here. So a link cannot lead where the user
could not go, a home that is closed to root works, and a path that hangs blocks only the child. The
function must import nothing: the account may be unable to read the agent's Python.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
from collections.abc import Callable, Collection
from typing import NoReturn

from gogh_agent.supervisor import signals
from gogh_agent.supervisor.diagnosis import Result, node_fault
from gogh_agent.system import prctl, processes
from gogh_agent.system.unix_accounts import Account
from gogh_common.protocol import Outcome

# It returns why the job cannot start, if it cannot. Replacing the process counts as success.
Work = Callable[[], "Result | None"]

_LONGEST_DETAIL = 2000


class UserProcess:
    """The child keeps only the descriptors in `keep`, and calls `first` before it drops root.

    It runs `then`, if given, after `work` has succeeded. Such a child is detached, so it is not in
    the job's process tree, provided that it is created before `become_subreaper`.
    """

    def __init__(
        self,
        account: Account | None,
        work: Work,
        keep: Collection[int] = (),
        first: Callable[[], None] | None = None,
        then: Callable[[], None] | None = None,
    ) -> None:
        self.descriptor, answers = os.pipe()
        self._answer = b""
        try:
            child = _fork_detached() if then else _fork()
        except OSError:
            os.close(answers)
            raise
        if child is None:
            _perform(account, work, answers, keep, first, then)
        os.close(answers)
        self.process = child

    def hear(self) -> bool:
        """Call when `descriptor` can be read. Whether the answer is complete."""
        data = os.read(self.descriptor, 65536)
        self._answer += data
        if not data:
            os.close(self.descriptor)
        return not data

    def result(self) -> Result | None:
        if not self._answer:
            return None
        try:
            outcome, exit_code, detail = json.loads(self._answer)
        except ValueError:
            return Result(Outcome.LAUNCH_FAILED, None, "the process that prepared it was killed")
        return Result(Outcome(outcome), exit_code, detail)

    def abandon(self) -> None:
        processes.send(self.process, signal.SIGKILL)


def _fork() -> processes.Process | None:
    """None in the child."""
    pid = os.fork()
    return processes.identify(pid) if pid else None


def _fork_detached() -> processes.Process | None:
    reader, writer = os.pipe()
    if middle := os.fork():
        os.close(writer)
        with os.fdopen(reader, "rb") as news:
            numbers = news.read().split()
        os.waitpid(middle, 0)
        if not numbers:
            raise OSError("no process could be made")
        return processes.Process(*map(int, numbers))
    with contextlib.suppress(BaseException):
        process = _fork()
        if process is None:
            return None
        os.write(writer, f"{process.pid} {process.start_ticks}".encode())
    os._exit(0)


def _perform(
    account: Account | None,
    work: Work,
    answers: int,
    keep: Collection[int],
    first: Callable[[], None] | None,
    then: Callable[[], None] | None,
) -> NoReturn:
    try:
        try:
            _leave_supervisor({answers, *keep})
            if first is not None:
                first()
            if account is not None:
                account.become()
                # Whatever the machine's default, the user may not look into a copy of root.
                prctl.hide_memory()
            result = work()
        except Exception as error:
            result = node_fault(error)
        if result is not None:
            detail = result.detail[:_LONGEST_DETAIL]
            os.write(answers, json.dumps(result._replace(detail=detail)).encode())
        elif then is not None:
            os.close(answers)
            then()
    finally:
        os._exit(0)


def _leave_supervisor(keep: set[int]) -> None:
    signals.restore_defaults()
    os.setsid()
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    for descriptor in [int(entry.name) for entry in os.scandir("/proc/self/fd")]:
        if descriptor > 2 and descriptor not in keep:
            with contextlib.suppress(OSError):  # The listing's own is closed already.
                os.close(descriptor)
