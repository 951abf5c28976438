"""Checks that a command can start, before any part of its gang does, and makes its folders.

This runs with the job's rights.
"""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import warnings  # noqa: F401  `os.get_exec_path` would import it once the rights are gone.
from pathlib import Path

from gogh_agent.store.attempt_folder import CHECKPOINTS_VARIABLE, Launch
from gogh_agent.store.containers import Container, ContainerError
from gogh_agent.supervisor import diagnosis, script
from gogh_agent.supervisor.diagnosis import NOT_EXECUTABLE, Result
from gogh_agent.supervisor.stopping import warning
from gogh_common.protocol import Outcome

# The server's name for the folder, in a job's directory, that holds the default ones by job id.
_CHECKPOINTS_FOLDER = "gogh-checkpoints"
_PRIVATE = 0o700


def prepare(launch: Launch) -> Result | None:
    """Returns why the job cannot start, or None."""
    assignment = launch.assignment
    if launch.switches and not assignment.directory and (result := _make_directory(launch)):
        return result
    try:
        if not assignment.command:
            raise ValueError("the command is empty")
        _require(Path(launch.directory), stat.S_IFDIR, errno.ENOTDIR, launch.directory)
        launch = script.choose(launch).launch
        if assignment.image:
            Container.of(launch, launch.environment).check(launch.environment)
        else:
            _find_program(launch)
        for signalled in filter(None, [assignment.checkpointing, assignment.time_warning]):
            warning.signal_named(signalled.signal)
    except ContainerError as error:
        return Result(Outcome.COULD_NOT_START, NOT_EXECUTABLE, str(error))
    except (OSError, ValueError) as error:
        return diagnosis.explain_failure_to_start(launch, error)
    return _make_checkpoint_directory(launch) if assignment.checkpointing else None


def _make_directory(launch: Launch) -> Result | None:
    directory = Path(launch.directory)
    try:
        directory.parent.mkdir(mode=_PRIVATE, exist_ok=True)
        directory.mkdir(mode=_PRIVATE, exist_ok=True)
    except OSError as error:
        subject = f"it names no directory, and the home {directory.parent.parent}"
        return _unusable(subject, error)
    return None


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


def _make_checkpoint_directory(launch: Launch) -> Result | None:
    directory = Path(launch.environment[CHECKPOINTS_VARIABLE])
    is_default = directory.parts[-2:] == (_CHECKPOINTS_FOLDER, str(launch.assignment.job_id))
    try:
        if launch.switches and is_default:
            _make_common(directory.parent)
        # Where the agent's account saves for everyone, the submitter could not read a private one.
        directory.mkdir(mode=_PRIVATE if launch.switches else 0o777, parents=True, exist_ok=True)
        if not os.access(directory, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if launch.switches and is_default and not _is_own(directory):
            raise ValueError("it is a link, or belongs to another user")
    except (OSError, ValueError) as error:
        return _unusable(f"the checkpoint directory {directory}", error)
    return None


def _unusable(subject: str, error: Exception) -> Result:
    detail = f"{subject} cannot be used: {getattr(error, 'strerror', error)}"
    if getattr(error, "errno", None) in diagnosis.NODE_FAULTS:
        return Result(Outcome.LAUNCH_FAILED, None, detail)
    return Result(Outcome.COULD_NOT_START, NOT_EXECUTABLE, detail)


def _make_common(folder: Path) -> None:
    """Makes a folder in which all who may write to the job's directory can add their own."""
    above = folder.parent.stat()
    mask = os.umask(0)
    try:
        with contextlib.suppress(FileExistsError):
            # The sticky bit keeps them from replacing each other's.
            is_shared = above.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
            folder.mkdir(mode=above.st_mode & 0o777 | stat.S_ISVTX if is_shared else _PRIVATE)
            if is_shared:
                with contextlib.suppress(OSError):
                    os.chown(folder, -1, above.st_gid, follow_symlinks=False)
    finally:
        os.umask(mask)


def _is_own(directory: Path) -> bool:
    """The directory's name is predictable, so a teammate could have created it first."""
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode):
        return False
    if status.st_uid == os.geteuid():
        return True
    # A file system that maps owners shows the user's own files under another id.
    trial = directory / f".gogh-{os.urandom(8).hex()}"
    trial.touch(mode=0o600, exist_ok=False)
    try:
        return trial.stat().st_uid == status.st_uid
    finally:
        trial.unlink()
