"""Compares how much work two commands of one workload ask for, as by their numbers of epochs."""

import re
from collections.abc import Mapping, Sequence

from scheduler.identity.commands import steps_of
from scheduler.identity.invocations import Invocation, invocation_of
from scheduler.identity.relevance import Relevance, relevance

_LENGTH = re.compile(
    r"(?:.*\.)?(?:(?:max|total|num|n|train|training)_?)*"
    r"(?:epochs?|steps|iters?|iterations|updates?|timesteps)"
)
# These leave the speed as it is, but not the time.
_CHANGES_TIME = re.compile(r"resume|patience|every|interval|freq|eval|val|test|time|seconds|durat")
_AMOUNT = re.compile(r"[0-9]{1,15}(?:\.[0-9]{1,15})?(?:e[0-9]{1,2})?")


def lengths_in(arguments: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in arguments.items() if _LENGTH.fullmatch(key)}


def lengths_in_files(
    command: Sequence[str], directory: str, files: Mapping[str, str]
) -> dict[str, str]:
    """What the command's config files say of its length, and the lines of its shell script."""
    invocation = invocation_of(command, directory, files)
    found = lengths_in(invocation.arguments)
    for name, text in files.items():
        if name.rpartition("/")[2] == invocation.program and not name.endswith(".py"):
            for step in steps_of(text[:100_000]):
                found |= lengths_in(invocation_of(step).arguments)
    # A script's "$EPOCHS" says nothing.
    return {key: value for key, value in found.items() if _AMOUNT.fullmatch(value)}


def work_ratio(new: Invocation, old: Invocation) -> float | None:
    """The new command's work over the old one's, or None if their arguments do not tell."""
    changed = [
        key
        for key in new.arguments.keys() | old.arguments.keys()
        if new.arguments.get(key) != old.arguments.get(key)
        and _may_change_time(key, new.arguments.get(key) or old.arguments.get(key, ""))
    ]
    if new.program != old.program or len(changed) > 1:
        return None
    if not changed:
        return 1.0
    (key,) = changed
    values = [each.arguments.get(key, "") for each in (new, old)]
    if not _LENGTH.fullmatch(key) or not all(map(_AMOUNT.fullmatch, values)):
        return None
    asked, done = map(float, values)
    return asked / done if asked and done else None


def _may_change_time(key: str, value: str) -> bool:
    is_harmless = relevance(key, value) is Relevance.UNLIKELY and not key.isdigit()
    return not is_harmless or bool(_LENGTH.fullmatch(key) or _CHANGES_TIME.search(key))
