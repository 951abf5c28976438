"""Has a job's Python report its Rich progress bars, which are drawn only on a terminal.

Lightning's default bar is one. Telling Rich that it has a terminal would fill the job's log files
with colours and redraws. So the job gets a folder on PYTHONPATH whose `sitecustomize` sends the
bars' counts to the hooks' pipe, and prints nothing.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from pathlib import Path

from gogh_agent.store.attempt_folder import FOLDER_VARIABLE, Launch
from gogh_common import config_files

_VARIABLE = "PYTHONPATH"
# Read now, so that an upgrade of the package does not reach a running agent's jobs.
_MODULES = {
    name: Path(__file__).with_name(source).read_bytes()
    for name, source in [("_gogh_rich_bars.py", "reporter.py"), ("sitecustomize.py", "start_up.py")]
}
_SHELL = re.compile(r"(?:ba|da|z)?sh")
_PLAIN_PROGRAM = re.compile(
    rf"{_SHELL.pattern}|python[\d.]*|.*\.py|env|uv|conda|torchrun|accelerate|deepspeed|srun|timeout"
)
_DOUBTFUL = re.compile(rf"{_VARIABLE}|\.sh\b|\bmake\b|(?:^|[;&|] *|-c )\s*(?:source|\.) ")
# Comments, and the activation of a Python environment.
_HARMLESS = re.compile(r"^\s*#.*|(?:source|\.) [^;&|]*(?:activate|conda\.sh)")


def provide(launch: Launch) -> None:
    """Put the reporter in the job's folder, which the job's account can reach."""
    folder, mask = _folder(launch), 0o755 if launch.switches else 0o700
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        # `sitecustomize` comes last, so that it never lacks the other.
        for name, source in _MODULES.items():
            (folder / "draft").write_bytes(source)
            (folder / "draft").chmod(0o644 & mask)
            (folder / "draft").rename(folder / name)
        folder.chmod(mask)


def with_reporter(launch: Launch) -> Launch:
    """The launch with the reporter on its path, if that is harmless. It reads user files."""
    folder, own_path = str(_folder(launch)), launch.environment.get(_VARIABLE)
    if os.pathsep in folder or (not own_path and _may_count_on_no_path(launch)):
        return launch
    path = os.pathsep.join(filter(None, [own_path, folder]))
    return dataclasses.replace(launch, environment={**launch.environment, _VARIABLE: path})


def _folder(launch: Launch) -> Path:
    return Path(launch.environment[FOLDER_VARIABLE], "python")


def _may_count_on_no_path(launch: Launch) -> bool:
    """As `${PYTHONPATH:-src}` does. So may any shell script or makefile that is not read here."""
    command, script = launch.assignment.command, launch.assignment.script
    names = [name for name in config_files.named_in(command) if name.endswith((".sh", ".sbatch"))]
    texts = config_files.read(names, launch.directory)
    if script is not None:
        texts[script.path] = script.text
    is_known = command[0] in texts or _PLAIN_PROGRAM.fullmatch(Path(command[0]).name)
    lines = [" ".join(word for word in command if word not in texts)]
    for name, text in texts.items():
        lines += [] if name.endswith(".py") else text.splitlines()
    is_unread_script = _SHELL.fullmatch(Path(command[0]).name) and not texts and "-c" not in command
    return not is_known or bool(is_unread_script) or any(map(_is_doubtful, lines))


def _is_doubtful(line: str) -> bool:
    return bool(_DOUBTFUL.search(_HARMLESS.sub("", line)))
