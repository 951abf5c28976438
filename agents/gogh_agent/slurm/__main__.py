"""Starts `batch` or `srun`, with only the standard library.

Running jobs call this file and those in bin/ by path, also after an upgrade, so they must not move.
"""

import importlib
import re
import signal
import sys
from pathlib import Path


def main() -> int:
    # A handler would make the supervisor take this process for one that saves a checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    program, *arguments = sys.argv[1:]
    try:
        return int(importlib.import_module(f"gogh_agent.slurm.{program}").main(arguments))
    except (OSError, ValueError) as error:
        prefix = "[gogh]" if program == "batch" else f"{program}: error:"
        print(prefix, re.sub(r"^\[Errno \d+\] ", "", str(error)), file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
