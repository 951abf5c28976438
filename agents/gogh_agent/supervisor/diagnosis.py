"""Says why a command could not start, or why it failed."""

from __future__ import annotations

import errno
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.supervisor.memory_errors import MemoryShortage, lack_in
from gogh_agent.system.procfs import figures
from gogh_common.protocol import Outcome

NOT_FOUND = 127
NOT_EXECUTABLE = 126
OOM_CHECK_INTERVAL_S = 5.0
# A job with no GPU may print such errors, but they are other jobs'.
OF_GPUS = (Outcome.GPU_OUT_OF_MEMORY, Outcome.NODE_FAULT)

_OUTCOMES = {
    MemoryShortage.GPU_MEMORY: Outcome.GPU_OUT_OF_MEMORY,
    MemoryShortage.FREE_GPU_MEMORY: Outcome.GPU_OUT_OF_MEMORY,
    MemoryShortage.SHARED_MEMORY: Outcome.EXITED,
    MemoryShortage.HOST_MEMORY: Outcome.OUT_OF_MEMORY,
    MemoryShortage.KILLED_PROCESS: Outcome.OUT_OF_MEMORY,
}
# What programs print of errors that no job brings about. One that goes on without CUDA is no use.
_BROKEN_CUDA = {
    b"system not yet initialized": "CUDA was not ready (error 802)",
    b"SYSTEM_NOT_READY": "CUDA was not ready (error 802)",
    b"cudaErrorSystemNotReady": "CUDA was not ready (error 802)",
    b"Driver/library version mismatch": "the driver and its library differ in version",
    b"uncorrectable ECC error": "its GPU had an uncorrectable memory error",
}
NODE_FAULTS = (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE, errno.ENOSPC, errno.EIO)


class Result(NamedTuple):
    outcome: Outcome
    exit_code: int | None = None
    detail: str = ""


class OomKills:
    """Watches the kernel's count of processes that it killed for memory."""

    def __init__(self) -> None:
        self._earlier = self._latest = _oom_kills()
        self._checked_s = time.monotonic()

    def update(self) -> None:
        if time.monotonic() - self._checked_s >= OOM_CHECK_INTERVAL_S:
            self._earlier, self._latest = self._latest, _oom_kills()
            self._checked_s = time.monotonic()

    def rose_lately(self) -> bool:
        return _oom_kills() > self._earlier


def _oom_kills() -> int:
    return figures("/proc/vmstat").get("oom_kill", 0)


def explain_exit(
    exit_code: int, last_output: bytes, kernel_killed: bool, quiet_s: float = 0.0
) -> Result:
    """`quiet_s` is for how long the job had printed nothing when it ended."""
    lack: MemoryShortage | None
    if exit_code in (0, NOT_EXECUTABLE, NOT_FOUND, 128 + signal.SIGINT):
        lack = None
    elif kernel_killed and exit_code == 128 + signal.SIGKILL:
        lack = MemoryShortage.KILLED_PROCESS
    else:
        lack = lack_in(last_output, kernel_killed, quiet_s)
    if lack is not None:
        return Result(_OUTCOMES[lack], exit_code, lack.value)
    for words, fault in _BROKEN_CUDA.items():
        if exit_code and words in last_output:
            return Result(Outcome.NODE_FAULT, exit_code, fault)
    return Result(Outcome.EXITED, exit_code)


def node_fault(error: Exception) -> Result:
    return Result(Outcome.LAUNCH_FAILED, None, f"the node could not start it: {error}")


def explain_failure_to_start(launch: Launch, error: Exception) -> Result:
    if not isinstance(error, OSError):
        detail = f"the command or its environment is not valid: {error}"
        return Result(Outcome.COULD_NOT_START, NOT_EXECUTABLE, detail)
    if error.errno in NODE_FAULTS:
        return node_fault(error)
    missing = error.errno == errno.ENOENT
    program = launch.assignment.command[0]
    if error.filename == launch.directory and (
        program != launch.directory or not os.access(program, os.F_OK)
    ):
        problem = "does not exist" if missing else f"cannot be entered: {error.strerror}"
        detail = f"the directory {launch.directory} {problem}"
        if missing and launch.assignment.directory:
            detail += ". If the nodes do not share your files, submit it with --snapshot"
    elif not missing:
        detail = f"the program {program} cannot be run: {error.strerror}"
        if "/" not in program and "/" in str(error.filename):
            # Teammates read this, and only the owner may see the environment's values.
            detail += " in a folder on the job's PATH"
    elif "/" not in program:
        detail = f"the program {program} was not found on the job's PATH"
    elif Path(launch.directory, program).exists():
        detail = f"the program {program} names an interpreter that does not exist"
    else:
        detail = f"the program {program} does not exist"
        if launch.assignment.snapshot and not program.startswith("/"):
            detail += " in its snapshot, which leaves out what git ignores"
    return Result(Outcome.COULD_NOT_START, NOT_FOUND if missing else NOT_EXECUTABLE, detail)
