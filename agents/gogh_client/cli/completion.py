"""Shell completion. argcomplete reads the commands and options from the parser."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import argcomplete

from gogh_client.api.errors import GoghError
from gogh_client.cli import terminal
from gogh_client.cli.parsing import Parser
from gogh_common.job_options import kinds
from gogh_common.job_options.table import OPTIONS

# A shell stands still while it waits, so a server that is slow or away gives no suggestions.
TIMEOUT_S = 1.0
MOST_JOBS = 30

_FOR_LIVE_JOBS = ("cancel", "hold", "release", "update")
_PATHS = ("words", "template", *(name for name in OPTIONS if OPTIONS[name].kind is kinds.PATH))


def answer(parser: Parser, states: Sequence[str]) -> None:
    """Give the shell its suggestions, and exit."""
    choices = {"state": states, **{name: option.kind.choices for name, option in OPTIONS.items()}}
    for action in _actions(parser):
        if not action.choices and action.dest not in _PATHS:
            fixed = argcomplete.ChoicesCompleter(choices.get(action.dest, ()))
            action.completer = _COMPLETERS.get(action.dest, fixed)  # type: ignore[attr-defined]
    argcomplete.autocomplete(parser, always_complete_options=False)


def _actions(parser: Parser) -> Iterator[argparse.Action]:
    for action in parser.actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                yield from command.actions
        else:
            yield action


def _listed(route: str, **query: object) -> list[Any]:
    from gogh_client.api.transport import Transport

    with contextlib.suppress(GoghError, KeyError):
        server = Transport()
        server.timeout_s = TIMEOUT_S
        return server.get(route, **query)["results"]
    return []


def _jobs(parser: Parser, **_: object) -> dict[str, str]:
    states = ["queued", "running"] if parser.get_default("command") in _FOR_LIVE_JOBS else None
    return {
        str(job["array_id"] or job["id"]): terminal.plain(f"{job['name']} ({job['state']})")
        for job in _listed("jobs/", state=states, fold="true", page_size=MOST_JOBS)
    }


def _nodes(**_: object) -> list[str]:
    return [node["name"] for node in _listed("nodes/", page_size=500)]


def _gpu_types(**_: object) -> list[str]:
    nodes = _listed("nodes/", page_size=500)
    return sorted({gpu["gpu_type"] for node in nodes for gpu in node["gpus"]})


_COMPLETERS: dict[str, Callable[..., object]] = {
    "job": _jobs,
    "jobs": _jobs,
    "node": _nodes,
    "gpu_types": _gpu_types,
}
