"""Words the API's refusals in the names that a person used: a command's flags or a form's labels.

A refusal's sentence names another field in backquotes, or by a name that has an underscore.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence

from gogh_common.job_options.table import BY_FIELD

LABELS = {"command": "Command"} | {field: option.label for field, option in BY_FIELD.items()}
QUOTED_LABELS = {field: f"“{label}”" for field, label in LABELS.items()}

_WHOLE_REQUEST = ("detail", "non_field_errors")
_FIELD = re.compile(r"`(\w+)`|(?<![\w/=$-])([a-z]+_\w+)")


def renamed(sentence: str, names: Mapping[str, str]) -> str:
    return _FIELD.sub(lambda found: names.get(found[1] or found[2], found[0]), sentence)


def in_one_line(
    errors: Mapping[str, Sequence[str]],
    heading_of: Callable[[str], str | None],
    names: Mapping[str, str],
) -> str:
    """Each field's sentences follow its heading, if it has one."""
    words = []
    for field, sentences in errors.items():
        if field not in _WHOLE_REQUEST and (heading := heading_of(field)):
            words.append(f"{heading}:")
        words += [renamed(sentence, names) for sentence in sentences]
    return " ".join(words)
