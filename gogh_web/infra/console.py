"""What the commands and `up` say to the person at the terminal."""

import sys


def tell(message: str) -> None:
    """Standard output is for results; everything else goes here."""
    print(message, file=sys.stderr, flush=True)
