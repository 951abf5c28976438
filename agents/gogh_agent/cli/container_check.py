"""The doctor's check of Apptainer: it starts a container that borrows this machine's programs."""

from __future__ import annotations

import os
import pwd
import subprocess
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gogh_agent.devices.findings import Finding, Verdict
from gogh_agent.store.containers import RUNTIME_VARIABLE, Container
from gogh_agent.system import apptainer
from gogh_common.containers import Mount

_CHECK = "containers"
_PATIENCE_S = 30.0
_BORROWED = ("/usr", "/bin", "/lib", "/lib64")


def examine(options: Namespace) -> Iterator[Finding]:
    if options.observe:
        return
    runtime = apptainer.find(options.apptainer)
    if runtime is None:
        text = "off: for jobs with an image, install Apptainer, or name it with --apptainer"
        yield Finding(_CHECK, Verdict.OK, text)
        return
    name = f"Apptainer {runtime.version} at {runtime.path}"
    if problem := _trial(runtime.path):
        remedy = "Let every account run it and make user namespaces, or install its setuid build"
        yield Finding(_CHECK, Verdict.WARNING, f"{name} could not start one: {problem}. {remedy}")
    elif not _is_open_to_all(Path("/dev/fuse")):
        text = f"{name} unpacks an image for each job, which is slow: run `chmod 666 /dev/fuse`"
        yield Finding(_CHECK, Verdict.WARNING, text)
    else:
        yield Finding(_CHECK, Verdict.OK, f"{name} starts them")


def _trial(runtime: str) -> str:
    """What went wrong, if anything. Root's jobs run as other accounts, so it tries as `nobody`."""
    with tempfile.TemporaryDirectory() as image:
        Path(image).chmod(0o755)
        container = Container(image, [Mount(path) for path in _BORROWED if Path(path).exists()], [])
        command, environment = container.around(["true"], {RUNTIME_VARIABLE: runtime}, "/")
        try:
            result = subprocess.run(
                [word for word in command if word != "--userns"],
                cwd="/",
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_PATIENCE_S,
                **_without_root(),
            )
        except (OSError, KeyError, subprocess.TimeoutExpired) as error:
            return str(error)
    said = [line for line in result.stderr.splitlines() if line.startswith(("FATAL", "ERROR"))]
    cause = " ".join(said[-1].split()[1:]) if said else f"it exited with {result.returncode}"
    return cause if result.returncode else ""


def _without_root() -> dict[str, Any]:
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _is_open_to_all(device: Path) -> bool:
    if os.geteuid() != 0:
        return os.access(device, os.R_OK | os.W_OK)
    return device.exists() and device.stat().st_mode & 0o006 == 0o006
