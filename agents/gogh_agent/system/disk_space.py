"""Keeps new jobs off a node whose state directory has no room to record them."""

from __future__ import annotations

import logging
import os
from collections.abc import Container
from pathlib import Path

from gogh_common.protocol import AttemptReport, Ending, Outcome

LEAST_FREE_BYTES = 1024 * 1024
LEAST_FREE_FILES = 100
DISK_IS_FULL = "the disk of its node's state directory is full"

logger = logging.getLogger(__name__)


class DiskSpace:
    """`refused` holds the attempts that could not be recorded, each with the cause.

    They need not be saved: none has started, so a later agent may start any that the server still
    wants.
    """

    def __init__(self, state_directory: Path) -> None:
        self.refused: dict[str, str] = {}
        self._path = state_directory
        self._was_full = False

    def problem(self) -> str:
        """The node's and every GPU's while the disk is full, so that jobs go elsewhere or wait."""
        is_full = self._is_full()
        if is_full and not self._was_full:
            logger.warning("The disk of %s is full: jobs run on, but no new one starts", self._path)
        elif self._was_full and not is_full:
            logger.info("The disk of %s has room again", self._path)
        self._was_full = is_full
        return DISK_IS_FULL if is_full else ""

    def refuse(self, key: str, error: OSError) -> None:
        self.refused[key] = f"the node could not record it: {error.strerror or error}"
        logger.warning("Refused attempt %s: %s", key, error)

    def forget_all_but(self, wanted: Container[str]) -> None:
        self.refused = {key: cause for key, cause in self.refused.items() if key in wanted}

    def refusals(self) -> list[AttemptReport]:
        return [
            AttemptReport(key, ending=Ending(Outcome.LAUNCH_FAILED, 0.0, None, cause))
            for key, cause in self.refused.items()
        ]

    def _is_full(self) -> bool:
        """A file system that has no fixed number of blocks or files gives 0 for it."""
        disk = os.statvfs(self._path)
        lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES
        return lacks_bytes or (disk.f_files > 0 and disk.f_favail < LEAST_FREE_FILES)
