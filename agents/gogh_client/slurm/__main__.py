"""What the files in the folder of `gogh slurm-path` start, with only the standard library."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # what a command reads is needed until it exits
    # `pathlib` would load what is about to be deferred.
    sys.path.append(os.path.realpath(__file__).rsplit("/", 3)[0])
    from gogh_client.cli import defer_unused_modules

    defer_unused_modules()
    from gogh_client.slurm import main

    os._exit(main(sys.argv[1], sys.argv[2:]))  # Python's own tidying takes a tenth of a short run
