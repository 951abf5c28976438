"""`salloc`: `gogh shell --slurm`. The shell, or the command, runs on the job's first node."""

from __future__ import annotations

from gogh_client.cli.commands import running
from gogh_client.slurm import command_line, foreground
from gogh_common.sbatch.options import Word, parse

_SALLOC = foreground.vocabulary_with("")
_HELP = [
    "Usage: salloc [OPTIONS] [COMMAND [ARGUMENT...]]",
    "Opens a shell, or runs the command, on the first node of a new job. There, srun starts steps.",
    "The options are those of #SBATCH lines.",
]


def main(words: list[str]) -> int:
    typed, rest = parse((Word(text, "") for text in words), _SALLOC)
    command_line.answer({option.name for option in typed}, _HELP)
    foreground.find_asyncssh()
    command = [word.text for word in rest]
    options = foreground.as_gogh(typed, command, "SALLOC_")
    return running.run(options) if command else running.shell(options)
