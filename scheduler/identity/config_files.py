"""Reads the settings in a job's config file, as if they had been given as arguments."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import yaml

MOST_SETTINGS = 1000
_DEEPEST = 12
# In TOML, INI, gin and Python files alike.
_SECTION = re.compile(r"\s*\[+([\w.-]+)\]+\s*")
_ASSIGNMENT = re.compile(
    r"""([\w./-]{1,100})\s*=\s*("[^"]*"|'[^']*'|\[[^\]=]*\]|[^,#(]*(?:\([^=)]*\))?)"""
)


def settings_in(name: str, text: str) -> list[tuple[str, str]]:
    """Each dotted name and its value. Text that does not parse gives its lines' assignments."""
    if name.lower().endswith((".yaml", ".yml", ".json")):
        with suppress(yaml.YAMLError, UnicodeError):
            return list(islice(_leaves(text.expandtabs(1)), MOST_SETTINGS))
    return list(islice(_assignments(text), MOST_SETTINGS))


@dataclass
class _Level:
    """A mapping or a list that is being read. `key` is the one whose value comes next."""

    is_mapping: bool
    key: str | None = None
    items: int = 0

    def step(self) -> str:
        return (self.key or "?") if self.is_mapping else str(self.items)


def _leaves(text: str) -> Iterator[tuple[str, str]]:
    """Events build no objects and follow no aliases, so no file can make this slow."""
    levels: list[_Level] = []
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            if len(levels) > _DEEPEST:
                raise yaml.YAMLError
            levels.append(_Level(isinstance(event, yaml.MappingStartEvent)))
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            levels.pop()
        elif isinstance(event, yaml.NodeEvent) and levels:
            value = event.value if isinstance(event, yaml.ScalarEvent) else f"*{event.anchor}"
            if levels[-1].is_mapping and levels[-1].key is None:
                levels[-1].key = value
                continue
            yield _name(levels), value.strip()
        if levels:
            levels[-1].key, levels[-1].items = None, levels[-1].items + 1


def _name(levels: Sequence[_Level]) -> str:
    """A list's items keep its name, as in `betas_0`, so that they matter as it does."""
    return "".join(f"{'.' if level.is_mapping else '_'}{level.step()}" for level in levels)[1:]


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """A name that comes again, as in Python's nested `dict(...)`, is numbered."""
    section, seen = "", set()
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines()):
        if heading := _SECTION.fullmatch(line):
            section = f"{heading[1]}."
        elif (code := line.strip()) and not code.startswith(("#", ";")):
            found = _ASSIGNMENT.findall(code[:1000]) or [("line", code)]
            for name, value in found:
                key = section + name
                yield f"{number}.{key}" if key in seen else key, value.strip(" \"')")
                seen.add(key)
