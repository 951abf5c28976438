"""The `gogh` command. Its flags and JSON are kept stable; the modules in here are private."""

from __future__ import annotations

import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

from gogh_client.api.errors import GoghError
from gogh_client.cli import terminal
from gogh_client.cli.errors import EXIT_INTERRUPTED, exit_code


def main(argv: Sequence[str] | None = None) -> int:
    from gogh_client.cli import arguments  # Slurm's commands use this package without it

    if argv is None:
        # What is loaded stays until the exit, where collecting it takes a tenth of a short run.
        atexit.register(gc.freeze)
    try:
        options = arguments.parse(sys.argv[1:] if argv is None else argv)
        # Only the chosen command's module is loaded, to keep start-up short.
        module, function = options.handler.split(":")
        handler = getattr(importlib.import_module(f"{__name__}.commands.{module}"), function)
        return handler(options) or 0
    except GoghError as error:
        terminal.note(str(error))
        return exit_code(error)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (KeyError, TypeError) as error:
        terminal.note(f"The answer is not what GOGH's API gives ({error!r}). Check the URL.")
        return 1
