"""Reads the config files and shell scripts that a command names, which say what work it does."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterable, Sequence
from typing import Any

_NAME = re.compile(r".{1,4096}\.(?:ya?ml|json|toml|ini|cfg|conf|gin|py|sh|sbatch)", re.IGNORECASE)
_MOST_FILES = 8
_MOST_BYTES = 96 * 1024


def add_to(request: dict[str, Any]) -> None:
    """Give a job's request the files that its command names, as they are on this machine."""
    words = [word for word in request.get("command", ()) if isinstance(word, str)]
    names = [name for name in named_in(words) if name != request.get("script_path")]
    if files := read(names, request["directory"]):
        request.setdefault("config_files", files)


def named_in(command: Sequence[str]) -> list[str]:
    """The first Python file is left out, as it is the program."""
    is_shell_line = "-c" in command or "-lc" in command
    separator = r"""[\s='"@;]""" if is_shell_line else "^@|="
    parts = (part for word in command for part in re.split(separator, word))
    names = list(dict.fromkeys(filter(_NAME.fullmatch, parts)))
    program = next((name for name in names if name.endswith(".py")), None)
    return [name for name in names if name != program or "-m" in command][:_MOST_FILES]


def read(names: Iterable[str], directory: str) -> dict[str, str]:
    """Those that are small, readable text files."""
    files, room_bytes = {}, _MOST_BYTES
    for name in names:
        try:
            path = os.path.join(directory, name)  # noqa: PTH118
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # noqa: PTH123
                is_plain = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
                data = file.read(room_bytes + 1) if is_plain else b""
        except (OSError, ValueError):
            continue
        if 0 < len(data) <= room_bytes and b"\0" not in data:
            files[name] = data.decode(errors="replace")
            room_bytes -= len(data)
    return files
