"""For commands whose options are the fields of an API request. The value `default` undoes one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.core.management import CommandParser
from rest_framework.exceptions import ValidationError

from gogh_web.api.errors import by_field
from gogh_web.management.base import flag
from scheduler.errors import InputError

# Each field's values, as the help shows them, and its meaning.
Options = Mapping[str, tuple[str, str]]


def add_options(parser: CommandParser, fields: Options) -> None:
    for name, (values, meaning) in fields.items():
        parser.add_argument(flag(name), metavar=values, help=meaning)
    parser.add_argument("--json", action="store_true", help="print it as JSON")


def given(options: Mapping[str, Any], fields: Options, may_be_none: str) -> dict[str, str | None]:
    typed = {name: options[name] for name in fields if options[name] is not None}
    if typed.get(may_be_none) == "none":
        typed[may_be_none] = "default"
    return {name: None if text == "default" else text for name, text in typed.items()}


@contextmanager
def refusals_by_flag(flag_of: Callable[[str], str] = flag) -> Iterator[None]:
    try:
        yield
    except ValidationError as refusal:
        lines = [f"{flag_of(name)}: {causes[0]}" for name, causes in by_field(refusal).items()]
        raise InputError(" ".join(lines)) from None


def shown(value: object) -> str:
    """As it would be typed."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, float):
        return f"{value:.10g}"
    return "none" if value is None else str(value)
