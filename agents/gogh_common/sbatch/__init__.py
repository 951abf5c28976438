"""Reads the #SBATCH lines of a Slurm batch script, and gives the job that they ask for."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from gogh_common.sbatch import header, input_variables, vocabulary
from gogh_common.sbatch.directives import Directives, default_output, translate
from gogh_common.sbatch.options import Option, SbatchError, Word, parse

__all__ = ["KILL_WAIT_S", "SPELLINGS", "Directives", "SbatchError", "default_output", "read"]

# Slurm's time from TERM to KILL. A script that saves its work on TERM counts on it.
KILL_WAIT_S = 30
# Each option, as in "--job-name" and "-J", and whether it needs a value.
SPELLINGS = vocabulary.SBATCH.spellings()
del SPELLINGS["--environment"]  # typed to `gogh submit`, it is more likely meant for --env


def read(
    script_text: str,
    extra: Sequence[str] = (),
    environment: Mapping[str, str] | None = None,
    *,
    is_batch: bool = True,
    heeded: Collection[str] = (),
) -> Directives | None:
    """None if it is no batch script. `extra` are options as on sbatch's command line.

    Those overrule the SBATCH_* variables of `environment`, and both overrule the script. Unless it
    `is_batch`, a job picks its nodes from its --nodelist, and does not ask for them all. The
    `heeded` options are left to the caller.
    """
    found = header.read(script_text)
    if found is None and not extra:
        return None
    words, warnings = found or ([], [])
    typed = [Word(text, "") for text in extra]
    layers = _options(words), input_variables.read(environment or {}), _options(typed)
    ours = [[option for option in layer if option.name not in heeded] for layer in layers]
    return translate(ours, script_text, warnings, is_batch)


def _options(words: list[Word]) -> list[Option]:
    options, rest = parse(words, vocabulary.SBATCH)
    if rest:
        raise SbatchError(f"{rest[0].place}{rest[0].text!r} is not an option.{_hint(rest[0])}")
    return options


def _hint(word: Word) -> str:
    if word.text.lower() in ("hetjob", "packjob", ":"):
        return " Heterogeneous jobs are not supported: submit each part by itself."
    if word.text.startswith(("–", "—", "−")):
        return " It starts with a typographic dash: type - or -- in its place."
    if word.text.startswith("="):
        return " Write no spaces around the = sign."
    return " Put a value that has spaces in quotation marks, and a # before a comment."
