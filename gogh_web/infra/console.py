"""What the commands and `up` say to the person at the terminal."""

import sys


def tell(message: str) -> None:
    """Standard output is for results; everything else goes here."""
    print(message, file=sys.stderr, flush=True)


def agrees(question: str, *, unattended: bool) -> bool:
    """Asks the person at the terminal. Where there is none, the answer is `unattended`."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return unattended
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
