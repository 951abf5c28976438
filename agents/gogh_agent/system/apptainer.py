"""Finds this machine's Apptainer."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

_PATIENCE_S = 10.0


class Runtime(NamedTuple):
    path: str
    version: str


def find(given: Path | None) -> Runtime | None:
    """The given one, or else the one on PATH. It may be installed or removed at any time."""
    path = shutil.which(given or "apptainer")
    try:
        return _ask(str(Path(path).absolute()), Path(path).stat().st_mtime_ns) if path else None
    except (OSError, subprocess.TimeoutExpired):
        return None


@functools.lru_cache(maxsize=1)
def _ask(path: str, _modified_ns: int) -> Runtime | None:
    answer = subprocess.run(
        [path, "--version"],
        env={"PATH": os.defpath},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_PATIENCE_S,
    )
    found = re.fullmatch(r"apptainer version (\S+)\s*", answer.stdout)
    return Runtime(path, found[1]) if found else None
