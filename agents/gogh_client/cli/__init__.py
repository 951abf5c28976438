"""The `gogh` command. Its flags and JSON are kept stable; the modules in here are private."""

from __future__ import annotations

import gc
import importlib
import os
import sys
from collections.abc import Sequence

from gogh_client.api.errors import GoghError
from gogh_client.cli import terminal
from gogh_client.cli.errors import EXIT_INTERRUPTED, exit_code
from gogh_common import deferring


def main(argv: Sequence[str] | None = None) -> int:
    """With no `argv`, it takes the process's own, and ends the process."""
    if argv is not None:
        return _run(argv)
    # Collecting among the modules as they load, and freeing them at the exit, would each take a
    # tenth of a short run. No output is lost, since `terminal` buffers none.
    gc.disable()
    defer_unused_modules()
    os._exit(_run(sys.argv[1:]))


def defer_unused_modules() -> None:
    """`http.client` imports these, and needs them only for HTTPS, IPv6 addresses and mail."""
    deferring.defer("ssl", "ipaddress", "calendar", "random")


def _run(argv: Sequence[str]) -> int:
    from gogh_client.cli import arguments  # Slurm's commands use this package without it

    try:
        options = arguments.parse(argv)
        # Only the chosen command's module is loaded, to keep start-up short.
        module, function = options.handler.split(":")
        handler = getattr(importlib.import_module(f"{__name__}.commands.{module}"), function)
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        return handler(options) or 0
    except GoghError as error:
        terminal.note(str(error))
        return exit_code(error)
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except (KeyError, TypeError) as error:
        terminal.note(f"The answer is not what GOGH's API gives ({error!r}). Check the URL.")
        return 1
