"""Keeps a root agent's token and state from the accounts that its jobs run as."""

from __future__ import annotations

import logging
import os
import stat
from pathlib import Path

from gogh_agent.system.atomic_files import AgentError

logger = logging.getLogger(__name__)

_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH


def guard_token(path: Path) -> None:
    status = _status_for_root(path)
    if status is None or not stat.S_ISREG(status.st_mode):
        return
    if status.st_uid != 0:
        raise AgentError(
            f"the token file {path} belongs to user {status.st_uid}, whose jobs could read it: "
            "give it to root"
        )
    if status.st_mode & _OTHERS:
        try:
            path.chmod(0o600)
        except OSError as error:
            raise AgentError(
                f"the token file {path} is open to other users, "
                f"and its mode cannot be set to 600: {error.strerror}"
            ) from None
        logger.warning("The token file %s was open to other users; its mode is now 600", path)


def guard_state(path: Path) -> None:
    """Whoever can write a launch record in the state directory can have root run it.

    Its owner is not changed, since that user's supervisors may still be writing to it.
    """
    status = _status_for_root(path)
    if status is not None and status.st_uid != 0:
        raise AgentError(
            f"the state directory {path} belongs to user {status.st_uid}: "
            "once its jobs have ended, give it to root with chown -R"
        )
    # The agent makes an empty directory private.
    if status is not None and status.st_mode & _OTHERS_WRITE and any(path.iterdir()):
        raise AgentError(f"other users can write to the state directory {path}: chmod it to 700")
    for parent in path.resolve().parents:
        above = _status_for_root(parent)
        if above is not None and _is_open_to_change(above):
            logger.warning(
                "Whoever can write to %s can replace the state directory, and so become root",
                parent,
            )


def _is_open_to_change(status: os.stat_result) -> bool:
    is_shared = status.st_mode & _OTHERS_WRITE and not status.st_mode & stat.S_ISVTX
    return status.st_uid != 0 or bool(is_shared)


def _status_for_root(path: Path) -> os.stat_result | None:
    """None if the agent is not root, or the path is bad: opening it will say how."""
    try:
        return path.stat() if os.geteuid() == 0 else None
    except OSError:
        return None
