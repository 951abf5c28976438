"""`scontrol`: reads the verb, and answers for lists of hosts, which need no server."""

from __future__ import annotations

import importlib
import os
from collections.abc import Iterable

from gogh_client.cli import terminal
from gogh_client.cli.errors import UsageError
from gogh_client.slurm.command_line import VERSION, CommandLine
from gogh_common import hostlist

_HONOURED = "a/all d/details h/help hide local o/oneliner Q/quiet"
_LACKING = "federation F/future json? sibling u/uid= yaml?"
# Each one's `module:function`, which is loaded only when it is needed.
_VERBS = {
    **dict.fromkeys(("hold", "uhold", "release", "requeue", "requeuehold"), "changing:act"),
    "update": "changing:update",
    "ping": "showing:ping",
}
_SUBJECTS = {
    **dict.fromkeys(("jobs", "jobid"), "showing:show_jobs"),
    **dict.fromkeys(("nodes", "nodename"), "showing:show_nodes"),
    **dict.fromkeys(("partitions", "partitionname"), "showing:show_partitions"),
    "configuration": "showing:show_config",
}
_OF_HOSTS = ("hostnames", "hostlist", "hostlistsorted")


def main(words: list[str]) -> int | None:
    line = CommandLine(words, _HONOURED, _LACKING)
    word, *rest = line.words or [""]
    verb = _meant(word, ("show", *_VERBS, "version"), "")
    if verb == "version":
        terminal.print_lines([VERSION])
        return 0
    if verb != "show":
        return _call(_VERBS[verb], line, verb, rest)
    word, _, attached = "".join(rest[:1]).partition("=")
    subject = _meant(word, (*_SUBJECTS, *_OF_HOSTS), "show ")
    names = [attached, *rest[1:]] if attached else rest[1:]
    if subject in _SUBJECTS:
        return _call(_SUBJECTS[subject], line, subject, names)
    try:
        text = ",".join(names) or os.environ.get("SLURM_JOB_NODELIST", "")
        hosts = hostlist.expand(text) if subject == "hostnames" else hostlist.of_option(text)
    except (ValueError, OSError) as error:
        raise UsageError(str(error)) from None
    terminal.print_lines(hosts if subject == "hostnames" else [hostlist.compress(hosts)])
    return 0


def _meant(word: str, known: Iterable[str], before: str) -> str:
    """As in Slurm, a word may be shortened."""
    known = list(known)
    for name in known:
        if word and name.startswith(word.lower()):
            return name
    problem = f"{before + word!r} is not supported" if word else "a word is missing"
    raise UsageError(f"{problem}. GOGH has scontrol {before}{'|'.join(known)}.")


def _call(handler: str, line: CommandLine, verb: str, words: list[str]) -> int | None:
    module, function = handler.split(":")
    return getattr(importlib.import_module(f"{__package__}.{module}"), function)(line, verb, words)
