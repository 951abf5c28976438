"""Slurm's style of command line, which `sbatch` and `srun` share: that of GNU's getopt_long."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

_Value = TypeVar("_Value")


class SbatchError(ValueError):
    """An option is wrong, or asks for what GOGH cannot do. The message names it."""


class Word(NamedTuple):
    """`place` begins a message about it, as in "line 3: "."""

    text: str
    place: str


class Option(NamedTuple):
    """`name` is the full long one, however it was written."""

    name: str
    value: str | None
    place: str

    def __str__(self) -> str:
        value = self.value if (self.value or "").isprintable() else repr(self.value)
        return f"{self.place}--{self.name}" + ("" if self.value is None else f"={value}")

    def error(self, problem: str) -> SbatchError:
        return SbatchError(f"{self} {problem}")

    def read(self, reader: Callable[[str], _Value]) -> _Value:
        """The reader's ValueError completes a sentence that begins with the option."""
        try:
            return reader(self.value or "")
        except ValueError as problem:
            raise self.error(str(problem)) from None


class Vocabulary:
    """Options, each written as `J/job-name=` (needs a value), `nice?` (may have one) or `hold`."""

    def __init__(self, *lists: str) -> None:
        self.takes: dict[str, str] = {}
        self.letters: dict[str, str] = {}
        for entry in " ".join(lists).split():
            letter, _, written = entry.rpartition("/")
            name = written.rstrip("=?")
            self.takes[name] = written[len(name) :]
            if letter:
                self.letters[letter] = name

    def __contains__(self, name: str) -> bool:
        return name in self.takes

    def spellings(self) -> dict[str, bool]:
        written = {f"--{name}": name for name in self.takes}
        written.update({f"-{letter}": name for letter, name in self.letters.items()})
        return {spelling: self.takes[name] == "=" for spelling, name in written.items()}

    def full_name(self, start: str, place: str) -> str:
        names = [start] if start in self else [one for one in self.takes if one.startswith(start)]
        if len(names) == 1:
            return names[0]
        if names:
            raise SbatchError(f"{place}--{start} could be --{' or --'.join(sorted(names))}.")
        import difflib

        close = difflib.get_close_matches(start.lower(), self.takes, n=1)
        hint = f" Is --{close[0]} meant?" if close else ""
        raise SbatchError(f"{place}{'--' + start!r} is not a known option.{hint}")


def parse(words: Iterable[Word], known: Vocabulary) -> tuple[list[Option], list[Word]]:
    """The options in order, and the words from the first that is none."""
    rest = deque(words)
    options = []
    while rest and rest[0].text.startswith("-") and rest[0].text != "-":
        word = rest.popleft()
        if word.text == "--":
            break
        for option in _long(word, known) if word.text.startswith("--") else _short(word, known):
            if option.value is None and known.takes[option.name] == "=":
                if not rest:
                    raise option.error("needs a value.")
                option = option._replace(value=rest.popleft().text)
            options.append(option)
    return options, list(rest)


def _long(word: Word, known: Vocabulary) -> Iterator[Option]:
    start, equals, value = word.text[2:].partition("=")
    option = Option(known.full_name(start, word.place), value if equals else None, word.place)
    if equals and not known.takes[option.name]:
        raise option.error("takes no value.")
    yield option


def _short(word: Word, known: Vocabulary) -> Iterator[Option]:
    for position, letter in enumerate(word.text[1:], start=2):
        if letter not in known.letters:
            raise SbatchError(f"{word.place}{'-' + letter!r} is not a known option.")
        name = known.letters[letter]
        if known.takes[name]:
            yield Option(name, word.text[position:] or None, word.place)
            return
        yield Option(name, None, word.place)
