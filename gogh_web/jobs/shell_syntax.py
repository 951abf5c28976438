"""Finds what a request writes for a shell, in places that no shell reads."""

import posixpath
import re
from collections.abc import Iterator
from itertools import pairwise

from gogh_common.job_options.table import OPTIONS
from gogh_web.jobs.models import Job
from scheduler.identity.commands import SHELLS

PATHS = ("directory", "output", "error", "checkpoint_directory")

_VARIABLE = re.compile(r"\$\{?[A-Z][A-Z0-9_]+\}?")
_ARGUMENT = re.compile(rf"{_VARIABLE.pattern}|(?:^|(?<==))~(?=/)")
_OPERATORS = {"|", "&&", "||", ">", ">>", "2>", "2>&1", "&>"}
# A value may be a password with a $ in it, so only these count, and are quoted.
_WELL_KNOWN = re.compile(r"\$\{?(GOGH_[A-Z_]+|SLURM_[A-Z_]+|HOME|USER|PWD|[A-Z_]*PATH)\b\}?")


def warnings(job: Job) -> list[str]:
    """They are no refusals, since a program may expand such text itself."""
    return [*_of_command(job.command), *_of_paths(job), *_of_environment(job)]


def _of_command(command: list[str]) -> Iterator[str]:
    if any(posixpath.basename(word) in SHELLS for word in command) and _has_code(command):
        return
    found = [command[0].partition("=")[0] + "=..."] * bool(re.match(r"\w+=", command[0]))
    for previous, word in pairwise(["", *command]):
        if word in _OPERATORS and not previous.startswith("-"):
            found.append(word)
        elif len(word.split()) == 1:  # longer text is usually code, for the program to read
            found += _ARGUMENT.findall(word)
    if found:
        named = ", ".join(list(dict.fromkeys(each[:40] for each in found))[:5])
        yield (
            f"No shell reads this, so the program gets it as it is written: {named}. "
            "To have a shell read it, make the command sh -c '...'."
        )


def _has_code(command: list[str]) -> bool:
    return any(re.fullmatch(r"-[a-z]*c", word) for word in command)


def _of_paths(job: Job) -> Iterator[str]:
    for name in PATHS:
        if variable := _VARIABLE.search(getattr(job, name)):
            hint = " Write %a for a task's index, or %j for the job's number."
            yield (
                f"{variable[0][:40]} in its {OPTIONS[name].label.lower()} is not expanded."
                f"{hint if name in ('output', 'error') else ''}"
            )


def _of_environment(job: Job) -> Iterator[str]:
    values = job.variables
    for name in job.explicit_variables:
        if variable := _WELL_KNOWN.search(values.get(name, "")):
            yield f"{variable[0][:40]} in the value of {name[:40]} is not expanded."
