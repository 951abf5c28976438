"""What the files in the folder of `gogh slurm-path` start, with only the standard library."""

import gc
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    gc.disable()  # what a command reads is needed until it exits
    sys.path.append(str(Path(__file__).resolve().parents[2]))
    from gogh_client.slurm import main

    os._exit(main(sys.argv[1], sys.argv[2:]))  # Python's own tidying takes a tenth of a short run
