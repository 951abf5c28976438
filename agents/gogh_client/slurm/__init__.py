"""Slurm's commands, as thin layers over the REST API. Each has a module of its name."""

from __future__ import annotations

import importlib

from gogh_client.api.errors import GoghError
from gogh_client.cli import terminal
from gogh_client.cli.errors import EXIT_INTERRUPTED, ClosedPipeError, exit_code
from gogh_client.slurm.command_line import AnsweredError, SlurmError
from gogh_common.sbatch.options import SbatchError


def main(program: str, words: list[str]) -> int:
    terminal.program = program
    try:
        return importlib.import_module(f"{__name__}.{program}").main(words) or 0
    except AnsweredError:
        return 0
    except SlurmError as error:
        terminal.write(f"{terminal.plain(str(error))}\n", terminal.STDERR)
        return 1
    except ClosedPipeError as error:
        return exit_code(error)
    except (GoghError, SbatchError) as error:
        terminal.note(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    finally:
        terminal.program = "gogh"
