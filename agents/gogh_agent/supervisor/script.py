"""Decides which version of a stored script runs, and from where. This runs with the job's rights.

The file runs in place and as it is now, beside the modules and configs that were edited with it.
A copy runs only for a batch script, and where the file cannot.
"""

from __future__ import annotations

import codecs
import contextlib
import dataclasses
import os
import re
import stat
import time
from pathlib import Path
from typing import NamedTuple

from gogh_agent.store.attempt_folder import Launch
from gogh_agent.store.job_folder import JobFolder
from gogh_common import script_text
from gogh_common.protocol import Script

_PYTHON = re.compile(r"(?:^|[/ ])(?:python|pypy)[\d.]*(?: |$)")
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LARGEST_READ_BYTES = 4 * 1024 * 1024


class Version(NamedTuple):
    """`launch` has the text that will run, and its interpreter at the head of the command."""

    launch: Launch
    needs_copy: bool = False
    note: str = ""


def content(script: Script) -> bytes:
    """What a copy holds."""
    return script_text.as_unix(script.text).encode(errors="surrogateescape")


def choose(launch: Launch) -> Version:
    stored, command = launch.assignment.script, launch.assignment.command
    if stored is None or stored.path not in command:
        return Version(launch)
    place = command.index(stored.path)
    script, saved, note = stored, None, ""
    if _has_file(stored, launch):
        saved, written_s = _read(Path(launch.directory, stored.path), launch.switches)
        script, note = _compare(stored, saved, written_s, launch.assignment.slurm)
    interpreter = _interpreter(command[:place], stored, script)
    if interpreter == ["python"] and launch.assignment.origin and not _has_python(launch):
        interpreter = ["python3"]  # The name was chosen on another machine.
    assignment = dataclasses.replace(
        launch.assignment, command=[*interpreter, *command[place:]], script=script
    )
    needs_copy = saved is None or assignment.slurm or _is_misread(saved, script, interpreter)
    return Version(dataclasses.replace(launch, assignment=assignment), needs_copy, note)


def from_copy(launch: Launch) -> Launch:
    """The launch with a copy of its script in place of the file."""
    script, command = launch.assignment.script, launch.assignment.command
    assert script is not None
    place, environment = command.index(script.path), launch.environment
    copy = _beside_original(launch)
    if copy is None or not _create(copy, content(script)):
        copy = JobFolder.of(launch).script_path(script.path)
        copy.write_bytes(content(script))
        if _is_python(script, command[:place]):
            folders = [str(_original(launch, script).parent), environment.get("PYTHONPATH")]
            environment = {**environment, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
    command = [*command[:place], str(copy), *command[place + 1 :]]
    assignment = dataclasses.replace(launch.assignment, command=command)
    return dataclasses.replace(launch, assignment=assignment, environment=environment)


def copy_name(launch: Launch) -> str:
    """Of a copy in the file's folder. It keeps the suffix, which an interpreter may go by."""
    assignment = launch.assignment
    assert assignment.script is not None
    rank = assignment.gang.rank if assignment.gang else 0
    return f".gogh-{assignment.key}-{rank}-{Path(assignment.script.path).name}"


def remove_copy(launch: Launch) -> None:
    if copy := _beside_original(launch):
        copy.unlink()


def _beside_original(launch: Launch) -> Path | None:
    """Where a copy goes if it can, so that it finds whatever lies beside the file."""
    script = launch.assignment.script
    if script is None or launch.assignment.slurm or not _has_file(script, launch):
        return None
    return _original(launch, script).with_name(copy_name(launch))


def _has_file(script: Script, launch: Launch) -> bool:
    if launch.assignment.snapshot and script.path.startswith("/"):
        return False  # It is not in the snapshot, so it may have been edited since.
    # The server and `gogh submit -` give these names to text that came from no file.
    return script.path != "script" and Path(script.path).name != "stdin"


def _original(launch: Launch, script: Script) -> Path:
    """Through any link, as Python looks for a script's modules."""
    return Path(os.path.realpath(Path(launch.directory, script.path)))


def _read(path: Path, is_own_account: bool) -> tuple[bytes | None, float]:
    """What the file holds, if it could be the script, and when it was last written."""
    try:
        status = path.stat()
        # In a folder such as /tmp, each node has its own, and anyone can take a name.
        is_foreign = is_own_account and path.lstat().st_uid not in (0, os.geteuid())
        if not stat.S_ISREG(status.st_mode) or (is_foreign and _is_public(path.parent)):
            return None, 0.0
        with path.open("rb") as file:
            # An editor empties a file for a moment as it saves.
            return file.read(_LARGEST_READ_BYTES) or None, status.st_mtime
    except OSError:
        return None, 0.0


def _is_public(folder: Path) -> bool:
    public = stat.S_ISVTX | stat.S_IWOTH
    return folder.stat().st_mode & public == public


def _compare(
    stored: Script, saved: bytes | None, written_s: float, is_frozen: bool
) -> tuple[Script, str]:
    """The version that runs, and what the job's owner should know of it."""
    name = Path(stored.path).name
    if saved is None:
        note = f"{name} is gone, empty or unreadable on the node, so it runs as it was submitted."
        return stored, "" if is_frozen else note
    present = Script(stored.path, _decoded(saved))
    if script_text.as_unix(present.text) == script_text.as_unix(stored.text):
        return stored, ""
    when = "{}-{:02}-{:02} {:02}:{:02}:{:02} UTC".format(*time.gmtime(written_s))
    change = f"{name} has changed since the job was submitted (saved {when})"
    if is_frozen:
        return stored, f"{change}. A batch script runs as it was submitted."
    return present, f"{change}. The job runs the file as it is now."


def _decoded(saved: bytes) -> str:
    if saved.startswith(_UTF_16):
        return saved.decode("utf-16", errors="replace")
    return saved.decode(errors="surrogateescape")


def _interpreter(submitted: list[str], stored: Script, script: Script) -> list[str]:
    """If the interpreter came from the submitted shebang line, an edit of that line changes it."""
    earlier, shebang = script_text.shebang(stored.text), script_text.shebang(script.text)
    if shebang and submitted == (earlier or ["sh"]):
        return shebang
    return submitted or shebang or ["python3" if script.path.endswith(".py") else "sh"]


def _has_python(launch: Launch) -> bool:
    folders = launch.environment.get("PATH", os.defpath).split(os.pathsep)
    return any(os.access(Path(launch.directory, folder, "python"), os.X_OK) for folder in folders)


def _is_misread(saved: bytes, script: Script, interpreter: list[str]) -> bool:
    """Windows line ends break only shells, and only Python is sure to skip a byte order mark."""
    if len(saved) == _LARGEST_READ_BYTES:
        return False
    if saved.startswith(codecs.BOM_UTF8):
        return not _is_python(script, interpreter)
    is_for_shell = script_text.is_shell([*interpreter, *script_text.shebang(script.text)])
    return saved.startswith(_UTF_16) or (is_for_shell and saved != content(script))


def _is_python(script: Script, interpreter: list[str]) -> bool:
    return script.path.endswith(".py") or any(map(_PYTHON.search, interpreter))


def _create(path: Path, data: bytes) -> bool:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700)
    except OSError:
        return False
    with contextlib.suppress(OSError):
        with os.fdopen(descriptor, "wb") as copy:
            copy.write(data)
        return True
    return False
