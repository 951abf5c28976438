"""Removes past attempts' folders in a thread, since freeing their blocks waits on the disk."""

from __future__ import annotations

import queue
import shutil
import threading
from pathlib import Path


class Sweeper:
    """What it has not removed when the agent exits, the next agent does."""

    def __init__(self) -> None:
        self._paths: queue.Queue[Path] = queue.Queue()
        threading.Thread(target=self._sweep, daemon=True).start()

    def remove(self, path: Path) -> None:
        self._paths.put(path)

    def wait_for(self, path: Path) -> None:
        """Call before making a folder whose name may have been used, as after a restored backup."""
        if path.exists():
            self._paths.join()

    def _sweep(self) -> None:
        while True:
            try:
                shutil.rmtree(self._paths.get(), ignore_errors=True)
            except RecursionError:  # A job can reach its folder, and may have made a deep tree.
                pass
            finally:
                self._paths.task_done()
