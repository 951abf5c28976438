"""Checks that a command can start, before any part of its gang does, and makes its folders."""

from __future__ import annotations

import errno
import os
import stat
from pathlib import Path

from gogh_agent.attempt_folder import CHECKPOINTS_VARIABLE, Launch
from gogh_agent.protocol import Outcome
from gogh_agent.supervisor import diagnosis, warning
from gogh_agent.supervisor.diagnosis import NOT_EXECUTABLE, Verdict


def prepare(launch: Launch) -> Verdict | None:
    """Why it cannot start, if it cannot."""
    checkpointing = launch.assignment.checkpointing
    try:
        if not launch.assignment.command:
            raise ValueError("the command is empty")
        _require(Path(launch.directory), stat.S_IFDIR, errno.ENOTDIR, launch.directory)
        _find_program(launch)
        if checkpointing is not None:
            warning.signal_named(checkpointing.signal)
    except (OSError, ValueError) as error:
        return diagnosis.explain_failure_to_start(launch, error)
    return _make_checkpoint_directory(launch) if checkpointing else None


def _find_program(launch: Launch) -> None:
    program = launch.assignment.command[0]
    folders = [""] if "/" in program else os.get_exec_path(launch.environment)
    failure: OSError = FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)
    for folder in folders:
        try:
            _require(Path(launch.directory, folder, program), stat.S_IFREG, errno.EACCES, program)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            failure = error
        else:
            return
    raise failure


def _require(path: Path, kind: int, wrong_kind: int, name: str) -> None:
    """Fails as entering or running the path would."""
    if stat.S_IFMT(path.stat().st_mode) != kind:
        raise OSError(wrong_kind, os.strerror(wrong_kind), name)
    if not os.access(path, os.X_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), name)


def _make_checkpoint_directory(launch: Launch) -> Verdict | None:
    directory = Path(launch.environment[CHECKPOINTS_VARIABLE])
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        detail = f"the checkpoint directory {directory} cannot be used: {cause}"
        if getattr(error, "errno", None) in diagnosis.NODE_FAULTS:
            return Verdict(Outcome.LAUNCH_FAILED, None, detail)
        return Verdict(Outcome.COULD_NOT_START, NOT_EXECUTABLE, detail)
    return None
