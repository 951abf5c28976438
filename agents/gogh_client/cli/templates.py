"""Reads a job's options from a YAML file.

The file is parsed into nodes and never into objects. So nothing in it can run, and every value is
the text that was typed, to be read as on the command line: `10:30` is not 630, nor `no` false.
"""

from __future__ import annotations

import re
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from gogh_client.api import logins
from gogh_client.cli import scripts
from gogh_client.cli.errors import CommandError, UsageError
from gogh_client.cli.parsing import suggestion
from gogh_common.job_options import kinds, values
from gogh_common.job_options.table import OPTIONS

MAX_BYTES = 1024 * 1024

_TRUTH = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
_NULLS = ("", "~", "null", "Null", "NULL")
_LIST_TAG = "tag:yaml.org,2002:seq"
_PLAIN_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_WHAT_RUNS = ("command", "script")
_NODE_COUNTS = ("min_nodes", "max_nodes")
_BY_KEY = {
    flag[2:]: option
    for option in OPTIONS.values()
    for flag in option.switches or [option.flag]
    if flag
}


class _BadNodeError(Exception):
    def __init__(self, node: yaml.Node, message: str) -> None:
        super().__init__(f"line {node.start_mark.line + 1}: {message}")


def fill_in(options: Namespace) -> None:
    """Give `options` what its template has and its command line lacks."""
    try:
        found, places = _read(_parse(options.template))
    except _BadNodeError as error:
        raise UsageError(f"{options.template}, {error}") from None
    words = found.pop("words", [])
    options.env = [*found.pop("env", []), *(options.env or [])] or None
    if any(getattr(options, name) is not None for name in _NODE_COUNTS):
        found = {name: value for name, value in found.items() if name not in _NODE_COUNTS}
    typed = {word.partition("=")[0] for word in options.sbatch or []}
    for name, value in found.items():
        if getattr(options, name) is None and typed.isdisjoint(OPTIONS[name].sbatch):
            setattr(options, name, value)
            for field in OPTIONS[name].fields:
                options.sources[field] = f"{options.template}, {places[name]}"
    if words and not options.words and options.wrap is None:
        options.words = words
        if words[0] != "--" and not scripts.locate(
            words[0], logins.expanded(options.directory or ".")
        ):
            hint = " With arguments, write a list: [FILE, ARGUMENT]." if " " in words[0] else ""
            raise UsageError(f"{options.template}: script: There is no file {words[0]!r}.{hint}")


def _parse(path: str) -> yaml.Node:
    try:
        with Path(path).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise UsageError(f"{path} is too large for a template: the limit is 1 MiB.")
    try:
        root = yaml.compose(data, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        raise UsageError(f"{path}, {_syntax_problem(error)}") from None
    except yaml.reader.ReaderError as error:
        cause = f"{error.reason}, at position {error.position}"
        raise UsageError(f"{path} is not plain text ({cause}). Save it as UTF-8.") from None
    except (ValueError, OverflowError):  # PyYAML lets these through, as for "\UFFFFFFFF"
        raise UsageError(f"{path} is not valid YAML: a number in it is out of range.") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply.") from None
    if root is None:
        raise UsageError(f"{path} is empty. A template has lines such as `gpus: 2`.")
    return root


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    problem = error.problem or ""
    # For an open quote or bracket, the problem is found at the end and the context has its start.
    mark = error.context_mark if "end" in problem and error.context_mark else error.problem_mark
    text = ", ".join(filter(None, [error.context, problem]))
    hint = ""
    if "'\\t'" in problem:
        hint = " Use spaces, not tabs."
    elif "cannot start any token" in problem or "not allowed here" in problem:
        hint = " Check the indentation, and quote a value that starts with a sign or holds `: `."
    return f"line {mark.line + 1 if mark else 1}: Not valid YAML: {text}.{hint}"


def _read(root: yaml.Node) -> tuple[dict[str, Any], dict[str, str]]:
    """The values and where each stands, under the names that the parser gives them."""
    found: dict[str, Any] = {}
    lines: dict[str, int] = {}
    places: dict[str, str] = {}
    for spelled, key_node, node in _entries(root, "A template has lines such as `gpus: 2`."):
        key = spelled.removeprefix("--").replace("_", "-")
        if key not in _BY_KEY and key not in _WHAT_RUNS:
            hint = suggestion(key.lower(), [*_BY_KEY, *_WHAT_RUNS])
            raise _BadNodeError(key_node, f"No such key: {spelled}{hint}.")
        name = "words" if key in _WHAT_RUNS else _BY_KEY[key].name
        if name in lines:
            raise _BadNodeError(key_node, f"{spelled}: Line {lines[name]} has already set this.")
        lines[name] = key_node.start_mark.line + 1
        places[name] = f"line {lines[name]}: {spelled}"
        found[name] = _words(key, node) if name == "words" else _value(key, node)
    return found, places


def _words(key: str, node: yaml.Node) -> list[str]:
    if key == "command" and isinstance(node, yaml.ScalarNode):
        return ["--", "sh", "-c", _text(key, node)]
    words = [_text(key, item) for item in _items(node)]
    if not words:
        raise _BadNodeError(node, f"{key}: The list is empty.")
    return ["--", *words] if key == "command" else [str(logins.expanded(words[0])), *words[1:]]


def _value(key: str, node: yaml.Node) -> object:
    option = _BY_KEY[key]
    if option.switches:
        text = _text(key, node)
        if text.lower() not in _TRUTH:
            raise _BadNodeError(node, f"{key}: {text!r} is neither true nor false.")
        return _TRUTH[text.lower()] == option.switches[f"--{key}"]
    if option.kind is kinds.VARIABLES and isinstance(node, yaml.MappingNode):
        return _variables(node)
    if option.kind.repeats:
        return [each for item in _items(node) for each in _converted(key, item, _text(key, item))]
    return _converted(key, node, _text(key, node))


def _variables(node: yaml.MappingNode) -> list[tuple[str, str]]:
    variables: dict[str, str] = {}
    for name, key_node, item in _entries(node, ""):
        if name in variables:
            raise _BadNodeError(key_node, f"env: {name} is given twice.")
        if "=" in name or name == "<<":
            raise _BadNodeError(key_node, f"env: {name!r} is not a variable's name.")
        variables.update(_converted("env", item, f"{name}={_text(name, item)}"))
    return list(variables.items())


def _converted(key: str, node: yaml.Node, text: str) -> Any:
    try:
        return _BY_KEY[key].kind.read(text)
    except values.BadValueError as error:
        raise _BadNodeError(node, f"{key}: {error}") from None


def _entries(node: yaml.Node, hint: str) -> Iterator[tuple[str, yaml.Node, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        raise _BadNodeError(node, f"Expected keys and values. {hint}")
    for key_node, value_node in node.value:
        yield _text("A key", key_node), key_node, value_node


def _items(node: yaml.Node) -> list[yaml.Node]:
    return node.value if node.tag == _LIST_TAG and isinstance(node, yaml.SequenceNode) else [node]


def _text(key: str, node: yaml.Node) -> str:
    if node.tag not in _PLAIN_TAGS:
        raise _BadNodeError(node, f"{key}: Tags such as {node.tag} are not read. Quote the value.")
    if not isinstance(node, yaml.ScalarNode):
        raise _BadNodeError(
            node, f"{key}: Expected one value. Quote it if it has brackets or `: `."
        )
    if not node.style and node.value in _NULLS:
        raise _BadNodeError(node, f"{key}: It has no value. Give one, in quotes if it is text.")
    # A JSON writer escapes an emoji as two halves, which PyYAML leaves apart.
    text: str = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
    if re.search(r"[\0\ud800-\udfff]", text):
        raise _BadNodeError(node, f"{key}: It has an escape that no command or path can hold.")
    return text
