"""Finds the program that a command line really runs, behind shells, interpreters and launchers."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

SHELLS = {"sh", "bash", "zsh", "dash", "ksh"}
_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")
_LAUNCHERS = {
    *("env", "exec", "nice", "nohup", "stdbuf", "taskset", "numactl", "time", "timeout"),
    *("perl", "julia", "Rscript", "uv", "poetry", "pdm", "pipenv", "pixi", "hatch"),
    *("conda", "mamba", "micromamba", "apptainer", "singularity", "xvfb-run", "nsys"),
    *("srun", "mpirun", "mpiexec", "horovodrun", "torchrun", "accelerate", "deepspeed"),
}
_LAUNCHER_MODULE = re.compile(
    r"torch\.distributed\.(run|launch)|accelerate\.commands\..*|deepspeed\.launcher\..*"
    r"|paddle\.distributed\.launch|cProfile|debugpy"
)
_MAY_TAKE_A_VALUE = re.compile(r"(?!--(no-.*|frozen|locked|nv|standalone)$)-[^=]+")
_SUBCOMMANDS = {"run", "launch", "exec", "profile"}
_SET_UP = {".", "cd", "echo", "export", "mkdir", "module", "set", "source", "ulimit", "unset"}
_SCRIPT_SUFFIXES = (".py", ".sh", ".R", ".jl", ".ipynb")
_OPERATOR = set("();&|")


class Call(NamedTuple):
    """A program and the words after it.

    `path` is its file without ".py", as `-m` and a script's name both give it. It is empty where
    the file is not known.
    """

    program: str
    path: str
    words: Sequence[str]
    is_module: bool = False


def call_of(command: Sequence[str], directory: str = "") -> Call:
    """`directory` is where it starts, if that is known."""
    try:
        return _call_of(command, directory)
    except RecursionError:  # Hundreds of launchers, each starting the next.
        return Call(_name(command[0]), "", command[1:])


def _call_of(command: Sequence[str], directory: str) -> Call:
    name = _name(command[0])
    rest = command[1:]
    if name in SHELLS:
        return _call_of_shell(name, rest, directory)
    if _PYTHON.fullmatch(name):
        return _call_of_python(name, rest, directory)
    if name in _LAUNCHERS:
        return _call_of_launcher(name, rest, directory)
    is_on_path = "/" not in command[0] and not name.endswith(_SCRIPT_SUFFIXES)
    return Call(name, "" if is_on_path else _path(command[0], directory), rest)


def steps_of(script: str) -> list[list[str]]:
    """The simple commands of a shell script, less their redirections."""
    lines = script.replace("\\\n", " ").splitlines()
    text = " ; ".join(line for line in lines if not line.lstrip().startswith("#"))
    lexer = shlex.shlex(re.sub(r"(?<!\S)[12](?=>)", "", text), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:  # A quote is left open, as by an apostrophe in a comment.
        words = text.split()
    kept = [
        word
        for previous, word in zip(["", *words], words, strict=False)
        if not (_is_redirection(previous) or _is_redirection(word))
    ]
    groups = groupby(kept, key=lambda word: bool(word) and set(word) <= _OPERATOR)
    return [list(step) for is_operator, step in groups if not is_operator]


def _is_redirection(word: str) -> bool:
    return bool(re.fullmatch(r"&?[<>]+&?", word))


def _call_of_shell(name: str, words: Sequence[str], directory: str) -> Call:
    for index, word in enumerate(words):
        if re.fullmatch(r"-[a-z]*c", word) and index + 1 < len(words):
            return _main_step(words[index + 1], directory) or Call(name, "", ())
        if not word.startswith(("-", "+")) and not (index and words[index - 1].endswith("o")):
            return Call(_name(word), _path(word, directory), words[index + 1 :])
    return Call(name, "", ())


def _main_step(script: str, directory: str) -> Call | None:
    """The last step that runs a script or a module, or else the first that is not set-up."""
    calls = []
    for step in steps_of(script):
        words = step[next((at for at, word in enumerate(step) if "=" not in word), len(step)) :]
        if words[:1] == ["cd"] and len(words) > 1:
            directory = _path(words[1], directory)
        elif words and words[0] not in _SET_UP and words[1:2] != ["activate"]:
            calls.append(_call_of(words, directory))
    scripts = [one for one in calls if one.is_module or one.program.endswith(_SCRIPT_SUFFIXES)]
    return scripts[-1] if scripts else next(iter(calls), None)


def _call_of_python(name: str, words: Sequence[str], directory: str) -> Call:
    for index, word in enumerate(words):
        rest = words[index + 1 :]
        if re.fullmatch(r"-[a-zA-Z]*c", word):
            return Call(name.rstrip("0123456789."), "", ["--code", *rest])
        if re.fullmatch(r"-[a-zA-Z]*m", word) and rest:
            return _call_of_module(rest[0], rest[1:], directory)
        if not word.startswith("-") and not (index and words[index - 1] in ("-X", "-W")):
            if _name(word) in _LAUNCHERS:
                return _call_of_launcher(_name(word), rest, directory)
            return Call(_name(word), _path(word, directory), rest)
    return Call(name, "", ())


def _call_of_module(module: str, words: Sequence[str], directory: str) -> Call:
    if _LAUNCHER_MODULE.fullmatch(module):
        return _call_of_launcher(module, words, directory)
    return Call(module, _path(module.replace(".", "/"), directory), words, is_module=True)


def _call_of_launcher(name: str, words: Sequence[str], directory: str) -> Call:
    """Nothing says which of a launcher's options take a value, so look for what it could run."""
    plain = []
    for index, word in enumerate(words):
        inner, previous = _name(word), words[index - 1] if index else ""
        if previous in ("-m", "--module") and not word.startswith("-"):
            if name not in ("srun", "numactl") and not _LAUNCHER_MODULE.fullmatch(word):
                return _call_of_module(word, words[index + 1 :], directory)
        elif word.startswith("-") or "=" in word or word in _SUBCOMMANDS or inner in _LAUNCHERS:
            continue
        elif inner in SHELLS or inner.endswith(_SCRIPT_SUFFIXES):
            return _call_of(words[index:], directory)
        elif _PYTHON.fullmatch(inner) and previous not in ("--python", "-p"):
            return _call_of_python(inner, words[index + 1 :], directory)
        elif not re.fullmatch(r"[0-9.,:-]+[smhd]?|.*\.(sif|ya?ml|json)", word):
            plain.append((bool(_MAY_TAKE_A_VALUE.fullmatch(previous)), index))
    return _call_of(words[min(plain)[1] :], directory) if plain else Call(name, "", ())


def _name(word: str) -> str:
    return posixpath.basename(word.rstrip("/")) or word


def _path(word: str, directory: str) -> str:
    path = posixpath.normpath(posixpath.join(directory, word))
    return path.removesuffix(".py") if path.startswith("/") else ""
