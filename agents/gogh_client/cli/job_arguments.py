"""A job's command line: the flags of its options, sbatch's spellings, and a template."""

from __future__ import annotations

import argparse
import re
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from gogh_client.cli.parsing import Parser
from gogh_common.job_options import kinds, table, values

_TEMPLATE_SUFFIXES = (".yaml", ".yml")
_USAGE = """%(prog)s [options] -- COMMAND...
       %(prog)s [options] SCRIPT [ARGUMENT...]
       %(prog)s [options] TEMPLATE.yaml"""


class _ForSbatch(argparse.Action):
    """Collects the option as it was spelled, for the parser of #SBATCH lines."""

    def __call__(self, parser: Any, namespace: Namespace, value: Any, flag: Any = None) -> None:
        if self.nargs == 0:
            words = [flag]
        else:
            words = [f"{flag}={value}"] if flag.startswith("--") else [flag, value]
        namespace.sbatch = [*(namespace.sbatch or []), *words]


class _TypedGpus(argparse.Action):
    """As in Slurm, `--gpus h100:2` names a type too."""

    def __call__(self, parser: Any, namespace: Namespace, value: Any, flag: Any = None) -> None:
        gpu_type, namespace.gpus = value
        if gpu_type:
            namespace.gpu_types = [*(namespace.gpu_types or []), gpu_type]

    @staticmethod
    def read(text: str) -> tuple[str, tuple[int, int | None]]:
        gpu_type, _, counts = text.rpartition(":")
        return gpu_type, values.gpu_counts(counts)


def add_all(parser: Parser) -> None:
    parser.usage = _USAGE
    parser.epilog = "sbatch's options, such as --job-name, --time and --gres, are taken too."
    parser.add_argument("--template", metavar="FILE", help="take options from this YAML file")
    for title, options in table.GROUPS.items():
        add(parser, title, options)
    # `heeded` are the options of sbatch that the command follows by itself, such as --wait.
    parser.set_defaults(sbatch=None, wrap=None, heeded=())
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def add(parser: Parser, title: str, options: Iterable[kinds.Option]) -> None:
    """An option that is not given is None."""
    group = parser.add_argument_group(title)
    for option in filter(lambda option: option.flag, options):
        how: dict[str, Any] = {}
        kind = option.kind
        summary = f"{option.summary} {kind.hint}"
        if kind.repeats:
            how["action"], summary = "extend", f"{summary} Repeatable."
        if option.name == "gpus":
            how.update(metavar="[TYPE:]N", type=_TypedGpus.read, action=_TypedGpus)
        elif kind.metavar:
            how.update(metavar=kind.metavar, type=kind.read)
        elif len(option.switches) > 1:
            how.update(action=argparse.BooleanOptionalAction)
        else:
            how.update(action="store_const", const=option.switches[option.flag])
        group.add_argument(option.flag, dest=option.name, help=summary.replace("%", "%%"), **how)


def reread(
    root: Parser, argv: list[str], options: Namespace, unknown: list[str]
) -> tuple[Namespace, list[str]]:
    """The options with sbatch's and a template's among them, and the words that nothing knows."""
    parser = options.parser
    options, unknown = _with_sbatch(root, argv, options, unknown)
    if not unknown and options.words and _is_template(options.words[0]):
        if options.template:
            parser.error("Give one template")
        path, *rest = options.words
        argv = [*argv[: -len(options.words)], f"--template={path}", *rest]
        options, unknown = _with_sbatch(root, argv, *root.parse_known_args(argv))
        if not unknown and options.words[:1] not in ([], ["--"]):
            parser.error(f"To run {options.words[0]!r} in place of {path}'s command, put -- first")
    options.sources = {}  # by field of the request, where it was not one of our own options
    if options.template is not None and not unknown:
        from gogh_client.cli import templates

        templates.fill_in(options)
    return options, unknown


def _with_sbatch(
    root: Parser, argv: list[str], options: Namespace, unknown: list[str]
) -> tuple[Namespace, list[str]]:
    """They are added only when needed: that loads a module, and they would crowd the help."""
    # argparse takes an unknown option for the command if it has a space in it.
    misread = bool(options.words) and re.match(r"--?[^-]", options.words[0])
    if not (unknown or misread) or "--wrap" in options.parser.flags:
        return options, unknown
    _teach_sbatch(options.parser, argv)
    return root.parse_known_args(argv)


def _teach_sbatch(parser: Parser, argv: list[str]) -> None:
    from gogh_common.sbatch import SPELLINGS

    parser.add_argument("--wrap")
    # The id is all that goes to standard output anyway.
    parser.add_argument("--parsable", action="store_true")
    ours = set(parser.flags)
    # A value that is optional, as in --nice=5, is never the next word: it is part of the spelling.
    attached = [word for word in argv if SPELLINGS.get(word.partition("=")[0]) is False]
    for flag, takes_value in {**SPELLINGS, **dict.fromkeys(attached, False)}.items():
        if flag.partition("=")[0] not in ours:
            nargs = None if takes_value else 0
            parser.add_argument(flag, action=_ForSbatch, nargs=nargs, dest="sbatch")


def _is_template(word: str) -> bool:
    """A YAML file with a `#!` line is a script, such as a playbook."""
    if not word.lower().endswith(_TEMPLATE_SUFFIXES):
        return False
    try:
        with open(word, "rb") as stream:  # noqa: PTH123
            return stream.read(2) != b"#!"
    except OSError:
        return True
