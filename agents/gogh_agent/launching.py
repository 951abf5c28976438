"""Works out how an assignment runs on this node, and starts its supervisor."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from gogh_agent import distributed, network
from gogh_agent.attempt_folder import (
    CHECKPOINTS_VARIABLE,
    FOLDER_VARIABLE,
    HOOKS_VARIABLE,
    AttemptFolder,
    Launch,
)
from gogh_agent.protocol import Assignment

_INHERITED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TMPDIR", "TZ", "LANG", "LANGUAGE"),
    *("LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"),
)
# Without site-packages and the user's Python settings, it starts sooner and stays smaller.
_SUPERVISOR_FLAGS = ("-I", "-S", "-X", "utf8")
_SUPERVISOR_CODE = (
    "import sys; sys.path.append(sys.argv[1]); from gogh_agent.supervisor.main import main; main()"
)


def choose_cores(
    wanted: int,
    gpu_indices: Sequence[int],
    gpu_count: int,
    allowed: Sequence[int],
    taken: Iterable[int],
) -> list[int]:
    """Each GPU has an equal run of the cores. A job gets its GPUs' first, the least used first."""
    own: set[int] = set()
    for index in gpu_indices:
        if len(allowed) < gpu_count:
            own.add(allowed[index % len(allowed)])
        else:
            first = index * len(allowed) // gpu_count
            own.update(allowed[first : (index + 1) * len(allowed) // gpu_count])
    users = Counter(taken)
    ranked = sorted(allowed, key=lambda core: (core not in own, users[core]))
    return sorted(ranked[: max(1, wanted)])


def plan_launch(
    assignment: Assignment,
    folder: AttemptFolder,
    gpu_indices: Sequence[int],
    cores: list[int],
    taken_ports: Collection[int | None],
) -> Launch:
    state_directory = folder.path.parent.parent
    directory = state_directory / "jobs" / str(assignment.job_id)
    if assignment.directory:
        # A relative directory starts at home, as it would over ssh.
        directory = _resolve(assignment.directory, _home())
    gang = assignment.gang
    is_master = gang.rank == 0 if gang else len(assignment.gpu_uuids) > 1
    service_port = network.free_port(taken_ports) if assignment.service else None
    master_port = network.free_port([*taken_ports, service_port]) if is_master else None
    environment = {
        "PATH": os.defpath,
        **_inherited_environment(),
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": str(max(1, len(cores) // max(1, len(gpu_indices)))),
        **distributed.on_one_node(assignment, master_port),
        **assignment.environment,
        **distributed.in_gang(assignment),
        "PWD": str(directory),
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, sorted(gpu_indices))),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "GOGH_CPUS": str(len(cores)),
        "GOGH_GPUS": str(len(assignment.gpu_uuids) * (gang.nodes if gang else 1)),
        "GOGH_JOB_ID": str(assignment.job_id),
        "GOGH_ATTEMPT": str(assignment.attempt),
        FOLDER_VARIABLE: str(folder.path),
        HOOKS_VARIABLE: str(folder.hooks_path),
    }
    if checkpointing := assignment.checkpointing:
        environment[CHECKPOINTS_VARIABLE] = str(_resolve(checkpointing.directory, directory))
        environment["GOGH_CHECKPOINT_SIGNAL"] = checkpointing.signal
    if assignment.service:
        environment.update(GOGH_PORT=str(service_port), GOGH_REPLICA=str(assignment.replica))
    return Launch(assignment, str(directory), environment, cores, service_port, master_port)


def revised(launch: Launch, ordered: Assignment) -> Launch:
    """The launch with those changes that an assignment may have. A warning is not taken back."""
    assignment = dataclasses.replace(
        launch.assignment,
        power_limit_w=ordered.power_limit_w,
        vacate=launch.assignment.vacate or ordered.vacate,
        gang=ordered.gang if launch.is_held and ordered.gang else launch.assignment.gang,
    )
    environment = {**launch.environment, **distributed.in_gang(assignment)}
    return dataclasses.replace(launch, assignment=assignment, environment=environment)


def _home() -> Path:
    return Path(os.environ.get("HOME", "/"))


def _resolve(path: str, start: Path) -> Path:
    return _home() / path[2:] if path.startswith("~/") else start / path


class Launcher:
    """Keeps one supervisor loaded and waiting, so that a job does not wait for Python to start.

    A supervisor reads its attempt's folder from standard input, and exits if none comes.
    """

    def __init__(self) -> None:
        self._spare: subprocess.Popen[bytes] | None = None

    def prepare(self) -> None:
        if self._spare is None:
            with contextlib.suppress(OSError):
                self._spare = _new_supervisor()

    def start(self, folder: AttemptFolder, launch: Launch) -> subprocess.Popen[bytes]:
        if not launch.assignment.directory:
            Path(launch.directory).parent.mkdir(mode=0o700, exist_ok=True)
            Path(launch.directory).mkdir(mode=0o700, exist_ok=True)
        supervisor, self._spare = self._spare, None
        if supervisor is None or supervisor.poll() is not None:
            supervisor = _new_supervisor()
        assert supervisor.stdin is not None
        with supervisor.stdin as instructions:
            instructions.write(os.fsencode(folder.path))
        return supervisor


def _new_supervisor() -> subprocess.Popen[bytes]:
    packages = Path(__file__).resolve().parent.parent
    return subprocess.Popen(
        [sys.executable, *_SUPERVISOR_FLAGS, "-c", _SUPERVISOR_CODE, packages],
        cwd="/",
        env=_inherited_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )


def _inherited_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}
