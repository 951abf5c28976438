"""Reads the options of Slurm's commands, and names those that GOGH lacks."""

from __future__ import annotations

import os
import pwd
import re
from collections.abc import Container, Iterable, Iterator, Mapping

from gogh_client.cli import terminal
from gogh_client.cli.errors import CommandError, UsageError
from gogh_common import hostlist
from gogh_common.sbatch.options import Option, Vocabulary, Word, parse

CLUSTER = "gogh"
# Tools read the second word, to choose among Slurm's formats. These follow that release's.
VERSION = "slurm-gogh 23.11.0"

_EVERY_COMMANDS = "M/clusters= cluster= v/verbose V/version help usage"


class SlurmError(CommandError):
    """Its message is Slurm's own, which scripts look for, and so is printed as it is."""


class AnsweredError(Exception):
    """The command line asked only for help or the version, which has been printed."""


class CommandLine:
    """`honoured` and `lacking` are written as for a `Vocabulary`.

    `variables` stand for options that were not given. `words` are what is not an option.
    """

    def __init__(
        self,
        words: Iterable[str],
        honoured: str,
        lacking: str,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        known, refused = Vocabulary(_EVERY_COMMANDS, honoured, lacking), Vocabulary(lacking)
        self.words: list[str] = []
        self._given: dict[str, list[Option]] = {}
        rest = [Word(text, "") for text in words]
        while rest:
            options, rest = parse(rest, known)
            for option in options:
                if option.name in refused:
                    hint = f"`{terminal.program} --help` lists the options that GOGH has."
                    raise option._replace(value=None).error(f"is not supported. {hint}")
                self._given.setdefault(option.name, []).append(option)
            if rest:
                self.words.append(rest.pop(0).text)
        answer(self._given, _help_lines(Vocabulary(honoured)))
        self.typed = set(self._given)
        for variable, name in (variables or {}).items():
            if value := os.environ.get(variable):
                self._given.setdefault(name, [Option(name, value, f"{variable}: ")])
        if unknown := set(self.listed("clusters", "cluster")) - {CLUSTER, "all"}:
            raise UsageError(f"No cluster {min(unknown)!r} is known. This one is {CLUSTER}.")

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def last(self, name: str) -> Option | None:
        return self._given[name][-1] if name in self else None

    def text(self, name: str, default: str = "") -> str:
        return self._given[name][-1].value or "" if name in self else default

    def listed(self, *names: str) -> list[str]:
        """The values of these options, each of which may be repeated and may hold commas."""
        options = (option for name in names for option in self._given.get(name, ()))
        return split(option.value or "" for option in options)

    def hosts(self, *names: str) -> set[str]:
        options = (option for name in names for option in self._given.get(name, ()))
        return {host for option in options for host in option.read(hostlist.expand)}

    def users(self, *names: str) -> dict[str, object]:
        """As the list of jobs takes them. One's own Unix account stands for oneself."""
        named, own = self.listed(*names), {str(os.getuid()), _account_name(str(os.getuid()))}
        if not named and any(name in self for name in names):
            raise UsageError(f"--{names[0]} needs a user's name.")
        is_mine = "me" in self or not own.isdisjoint(named)
        others = [_account_name(name) for name in named if name not in own]
        return {"user": others, "mine": "true"} if is_mine else {"user": others}

    def refuse_words(self) -> None:
        if self.words:
            raise UsageError(f"Unrecognized option: {self.words[0]}")


def spelled(options: Iterable[Option]) -> list[str]:
    return [f"--{name}" if value is None else f"--{name}={value}" for name, value, _ in options]


def answer(given: Container[str], help_lines: Iterable[str]) -> None:
    """Prints the version or the help, if one of them is among the options given."""
    if "version" in given:
        terminal.print_lines([VERSION])
    elif "help" in given or "usage" in given:
        terminal.print_lines([*help_lines, "This is GOGH's command. See docs/slurm-commands.md."])
    else:
        return
    raise AnsweredError


def _help_lines(honoured: Vocabulary) -> Iterator[str]:
    yield f"{terminal.program} takes these of Slurm's options:"
    letters = {name: f"-{letter}," for letter, name in honoured.letters.items()}
    for name in sorted(honoured.takes, key=str.lower):
        yield f"  {letters.get(name, ''):3} --{name}{'=VALUE' * bool(honoured.takes[name])}"


def split(texts: Iterable[str]) -> list[str]:
    """At the commas that are outside brackets."""
    return [item for text in texts for item in re.findall(r"(?:\[[^\]]*\]|[^,])+", text)]


def _account_name(name: str) -> str:
    try:
        return pwd.getpwuid(int(name)).pw_name if name.isdecimal() else name
    except (KeyError, OverflowError):
        return name
