"""Reads the form's command as a shell would, also when it was pasted over several lines.

Plain words run as they are. Anything more, such as a variable or a pipe, runs in bash.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from django.core.exceptions import ValidationError

MOST_CHARACTERS = 100_000

_TOKEN = re.compile(
    r"""
      (?P<gap>(?:[ \t\xa0]|\\[ \t\xa0]*\n)+)
    | (?P<literal>\$'(?:\\.|[^'\\])*'|'[^']*'|\\.)
    | (?P<quoted>"(?:\\.|[^"\\])*")
    | (?P<comment>(?<=\s)\#[^\n]*|^\#[^\n]*)
    | (?P<here_document>(?<!<)<<(?!<).*)
    | (?P<bare>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_LINE_BREAK = re.compile(r"\\[ \t\xa0]*\n")
_ESCAPE = re.compile(r"\\.", re.DOTALL)
# These are searched in the outline, where all that is quoted has become an underscore.
_SYNTAX = re.compile(r"[|&;<>()$`*?\[\n]|\{[^\s{}]*(,|\.\.)|(?<![^ =:])~|^[A-Za-z_]\w*\+?=")
_SLIPS = {
    r"(^| )\\ ": "A backslash stands before a space. If a line ended there, remove the backslash. "
    "To pass a space, write ' '.",
    r"\\$": "It ends in a backslash, so a line may be missing.",
    r"\n ?-": "A line starts with an option, and would run as a command of its own. "
    "End the line before it with a backslash.",
    r"(?<!&)& ?$": "Remove the last &. The job would end at once, and the program with it.",
    r"\w\((?! ?\))": "A shell cannot read a ( inside a word. Put that word in quotes.",
    r"['\"]": "No closing quotation.",
}
_OF_THE_SHELL = {".", "cd", "command", "eval", "exec", "exit", "export", "source", "time", "!"}
_USE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?!\w|:?[-=?+])")
# The shell does not have a variable that is set in front of a program, or in an argument.
_SETTING = re.compile(
    r"(?:^|[;&|({\n]|\b(?:do|then|else)\s) *((?:\w+\+?=[^\s;&|]*+ *+)++)(?=$|[;&|)\n])"
    r"|\b(?:for|read|export|declare|local|readonly)\b([^;&|\n]+)"
)
_SUBSTITUTION = re.compile(r"\$\((?:[^()]|\([^()]*\))*\)|`[^`]*`")


@dataclass(frozen=True)
class TypedCommand:
    """`variables` are those that it uses, but neither sets nor has a default for."""

    words: list[str]
    needs_shell: bool = False
    variables: frozenset[str] = frozenset()


def read(typed: str) -> TypedCommand:
    """Raises ValidationError for what a shell would misread."""
    if len(typed) > MOST_CHARACTERS:
        raise ValidationError(f"It has over {MOST_CHARACTERS:,} characters. Put it in a script.")
    tokens = list(_tokens(_without_prompts(re.sub(r"\r\n?", "\n", typed).strip())))
    text = "".join(piece for _, piece in tokens).strip()
    outline = "".join(_outlined(kind, piece) for kind, piece in tokens).strip()
    for pattern, cause in _SLIPS.items():
        if re.search(pattern, outline):
            raise ValidationError(cause)
    if not text:
        raise ValidationError("It has only a comment.")
    open_to_shell = [piece if kind in ("bare", "quoted") else " " for kind, piece in tokens]
    # shlex would keep the backslash of "\$", so that is left to bash too.
    is_plain = not (_SYNTAX.search(outline) or re.search("[$`]", "".join(open_to_shell)))
    if is_plain and outline.split()[0] not in _OF_THE_SHELL:
        return TypedCommand(shlex.split(text))
    expanded = _ESCAPE.sub(" ", "".join(open_to_shell))
    used = {plain or braced for plain, braced in _USE.findall(expanded)}
    settings = " ".join(map(" ".join, _SETTING.findall(_SUBSTITUTION.sub("_", outline))))
    own = set(re.findall(r"(?<![^\s(])\w+", settings))
    return TypedCommand(["bash", "-c", text], True, frozenset(used - own))


def _without_prompts(text: str) -> str:
    """A copy of a terminal has $ before each command, and may have > before a continued line."""
    if not re.match(r"\$\s", text):
        return text
    return re.sub(r"(?m)^ *\$\s|(?<=\\\n)> (?= *-)", "", text)


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    """Each with its kind. Continued lines are joined, and comments are left out."""
    for token in _TOKEN.finditer(text):
        kind, piece = str(token.lastgroup), token[0]
        if kind == "gap":
            yield kind, " " if _LINE_BREAK.sub("", piece) or piece.startswith("\\ ") else ""
        elif kind == "quoted":
            yield kind, _ESCAPE.sub(lambda escape: escape[0].removesuffix("\\\n"), piece)
        elif kind != "comment":
            yield kind, piece


def _outlined(kind: str, piece: str) -> str:
    if kind == "here_document":
        return "<<"
    if kind in ("bare", "gap") or piece == "\\ ":
        return piece
    return "$" if piece.startswith("$") else "_"
