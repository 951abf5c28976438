"""What `srun` and `salloc` share: a new job with Slurm's variables, run as `gogh run` runs one."""

from __future__ import annotations

import os
import site
import sys
from argparse import Namespace
from collections.abc import Sequence

from gogh_client.cli import arguments
from gogh_client.slurm.command_line import spelled
from gogh_common.sbatch import vocabulary
from gogh_common.sbatch.options import Option, Vocabulary

# Options that sbatch lacks.
_HARMLESS = "bell no-bell E/preserve-env"
_LACKING = "I/immediate? x11? no-shell"
_VARIABLES = {"ACCOUNT": "account", "PARTITION": "partition", "TIMELIMIT": "time"}


def vocabulary_with(own: str) -> Vocabulary:
    """sbatch's options, and these in place of any of the same name."""
    known = Vocabulary(_HARMLESS, _LACKING, own)
    known.takes = {**vocabulary.SBATCH.takes, **known.takes}
    known.letters = {**vocabulary.SBATCH.letters, **known.letters}
    return known


def as_gogh(typed: Sequence[Option], words: list[str], prefix: str) -> Namespace:
    """The options of `gogh run` or `gogh shell`. Variables with the `prefix` give defaults."""
    for option in typed:
        if option.name in Vocabulary(_LACKING):
            raise option.error("is not supported by GOGH.")
    implied = [
        Option(name, value, "")
        for variable, name in _VARIABLES.items()
        if (value := os.environ.get(prefix + variable))
    ]
    wanted = [option for option in (*implied, *typed) if option.name not in Vocabulary(_HARMLESS)]
    options = arguments.parse(["run", "--slurm", "--", *words])
    options.sbatch, options.output = spelled(wanted), ""  # a batch job's would be slurm-ID.out
    return options


def find_asyncssh() -> None:
    """Slurm's commands start without site-packages, to start sooner."""
    if sys.flags.no_site:
        site.main()
