"""What the client and the node must agree on about a script: its lines, and what runs it."""

from __future__ import annotations

import re

_SHELL = re.compile(r"(?:^|[/ ])(?:a|ba|c|da|fi|k|mk|tc|z)?sh(?: |$)")


def as_unix(text: str) -> str:
    """Without the byte order mark and the line ends of other systems, which shells misread."""
    text = text.removeprefix("\ufeff")
    if "\n" not in text:
        return text.replace("\r", "\n")
    return re.sub(r"\r{1,2}\n", "\n", text)


def shebang(text: str) -> list[str]:
    """Empty if there is none. As in the kernel, all that follows its program is one argument."""
    first_line = as_unix(text).partition("\n")[0]
    return first_line[2:].strip().split(maxsplit=1) if first_line.startswith("#!") else []


def is_shell(interpreter: list[str]) -> bool:
    return any(map(_SHELL.search, interpreter))
