"""argparse, made to fail in one line that suggests the fix."""

from __future__ import annotations

import argparse
import functools
from collections.abc import Iterable
from typing import Any, NoReturn

from gogh_client.cli.errors import UsageError

# argparse makes a formatter for each option. With no width, that loads `shutil` to find one.
_UNSEEN_FORMATTER = functools.partial(argparse.HelpFormatter, width=80)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later release adds an option.
        super().__init__(allow_abbrev=False, formatter_class=_UNSEEN_FORMATTER, **options)

    def format_help(self) -> str:
        self.formatter_class = argparse.HelpFormatter
        return super().format_help()

    @property
    def actions(self) -> list[argparse.Action]:
        return self._actions

    @property
    def flags(self) -> list[str]:
        return [flag for action in self.actions for flag in action.option_strings]

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").rstrip(".")
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def refuse(self, word: str) -> NoReturn:
        if not word.startswith("-"):
            self.error(f"Unexpected argument {word!r}")
        flag = word.partition("=")[0]
        self.error(f"No such option: {flag}{suggestion(flag, self.flags)}")


def suggestion(word: str, known: Iterable[str]) -> str:
    """Words to add to an error; none if nothing is like `word`."""
    import difflib

    known = list(known)
    longer = [name for name in known if name.startswith(word)]
    similar = longer or difflib.get_close_matches(word, known, n=1)
    return f" (did you mean {' or '.join(similar[:3])}?)" if similar else ""
