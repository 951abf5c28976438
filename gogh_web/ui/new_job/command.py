"""Writes a job request as the `gogh submit` line that makes the same one."""

import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from gogh_common.job_options import kinds, values
from gogh_common.job_options.table import OPTIONS

_COUNTS = ("gpus", "max_gpus", "min_nodes", "max_nodes")


def command_line(request: Mapping[str, Any]) -> str:
    """`request` is the form's, and has passed the request's checks."""
    words = ["gogh", "submit"]
    for flag, value in _options(request):
        # argparse would take a value such as -5x for an option.
        words += [f"{flag}={_quoted(value)}"] if value.startswith("-") else [flag, _quoted(value)]
    for name, option in OPTIONS.items():
        words += [flag for flag, value in option.switches.items() if request.get(name) is value]
    # Unlike the command, the form has no directory or environment of its own to pass on.
    if "directory" not in request:
        words.append("--new-directory")
    return " ".join([*words, "--clean-env", "--", *map(_quoted, request["command"])])


def _options(request: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield from _counts(request)
    for name, option in OPTIONS.items():
        if name in request and name not in _COUNTS and not option.switches:
            text = option.kind.write(request[name])
            if text == "--":  # which argparse drops. These two come to the same.
                text = "./--" if option.kind is kinds.PATH else " --"
            yield option.flag, text
    if speed := request.get("min_throughput"):
        yield "--min-speed", values.typed_number(speed)
    if share := request.get("min_speed_share"):
        yield "--min-speed", f"{share * 100:.15g}%"
    for name, value in request.get("environment", {}).items():
        yield "--env", f"{name}={value}"


def _counts(request: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    gpus = request.get("gpus", 1)
    if "max_gpus" in request:
        yield "--gpus", f"{gpus}-{request['max_gpus']}"
    elif "gpus" in request:
        yield "--gpus", str(gpus)
    if "min_nodes" in request:
        most = f"-{request['max_nodes']}" if "max_nodes" in request else ""
        yield "--nodes", f"{request['min_nodes']}{most}"
    elif "max_nodes" in request:
        yield "--max-nodes", str(request["max_nodes"])


def _quoted(word: str) -> str:
    """For bash and zsh. A control character would not survive being copied and pasted."""
    if not word.isprintable():
        return "$'" + "".join(map(_escaped, word)) + "'"
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted.startswith("=") else quoted  # zsh expands =word


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "\\'!":
        return character
    return "".join(f"\\x{byte:02x}" for byte in character.encode())
