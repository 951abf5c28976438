"""Turns a command into one that runs in a container, through Apptainer.

All of this runs with the job's rights, and so imports nothing later.
"""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gogh_agent.store import job_paths
from gogh_agent.store.attempt_folder import CHECKPOINTS_VARIABLE, FOLDER_VARIABLE, Launch
from gogh_common import containers
from gogh_common.containers import NO_HOME_VARIABLE, WORKDIR_VARIABLE, Mount
from gogh_common.shells import START_SHELL

# The path of the node's Apptainer, if it has one.
RUNTIME_VARIABLE = "GOGH_APPTAINER"
# A batch job's container, in which its steps on other nodes run too.
CONTAINER_VARIABLE = "GOGH_CONTAINER"

_ENTRY = Path(__file__).with_name("container_entry.sh").read_text()
_PACKAGES = Path(__file__).resolve().parents[2]
_PREFIX = "APPTAINERENV_"
_USERS_PREFIX = re.compile(r"^(?:APPTAINER|SINGULARITY)ENV_")
_SET_BY_APPTAINER = re.compile(r"HOME|PWD|(?:APPTAINER|SINGULARITY)(?:ENV)?_.*")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# The node's would hide the image's.
_SYSTEM_FOLDER = re.compile(r"/|(?:/usr(?:/local)?)?(?:/(?:s?bin|lib\d*|etc|opt|var))?")
# A ~/.bashrc would bring back the host's Conda, and an image may lack bash.
_IMAGES_SHELL = "[ -x /bin/bash ] && SHELL=/bin/bash exec /bin/bash --norc; SHELL=/bin/sh exec sh"
_NVIDIA_DRIVER = "/dev/nvidiactl"


class ContainerError(ValueError):
    """Says why the container cannot start on this node."""


@dataclass(frozen=True)
class Container:
    """Of the variables that name the host's software, it gets only those that were `given`.

    `folders` are mounted where they exist, and `python_path` goes before the image's.
    """

    image: str
    mounts: list[Mount]
    given: list[str]
    folders: list[str] = field(default_factory=list)
    python_path: str = ""
    has_srun: bool = False

    @classmethod
    def of(cls, launch: Launch, environment: Mapping[str, str]) -> Container:
        assignment = launch.assignment
        folders = [launch.directory]
        if assignment.script and not assignment.slurm:
            script = Path(launch.directory, assignment.script.path)
            folders += [str(script.parent), os.path.dirname(os.path.realpath(script))]  # noqa: PTH120
        given = [name for name in assignment.environment if containers.is_of_the_host(name)]
        python_path = "" if "PYTHONPATH" in given else environment.get("PYTHONPATH", "")
        mounts = list(map(containers.mount, assignment.mounts))
        container = cls(assignment.image, mounts, given, folders, python_path, assignment.slurm)
        return container.placed(launch.directory, environment)

    @classmethod
    def from_json(cls, text: str) -> Container:
        fields = json.loads(text)
        return cls(**{**fields, "mounts": [Mount(*mount) for mount in fields["mounts"]]})

    def placed(self, directory: str, variables: Mapping[str, str]) -> Container:
        """With absolute paths."""

        def absolute(path: str) -> str:
            return str(job_paths.resolve(path, Path(directory), Path(variables.get("HOME", "/"))))

        image = self.image if containers.is_remote(self.image) else absolute(self.image)
        mounts = [mount._replace(source=absolute(mount.source)) for mount in self.mounts]
        return dataclasses.replace(self, image=image, mounts=mounts)

    def check(self, variables: Mapping[str, str]) -> None:
        """Raises ContainerError if the node lacks something that it needs."""
        runtime = variables.get(RUNTIME_VARIABLE)
        if not runtime:
            raise ContainerError("this node has no Apptainer")
        if not os.access(runtime, os.X_OK):
            raise ContainerError(f"the job's account may not run {runtime}")
        if not containers.is_remote(self.image):
            _require("the image", self.image, " An image in a registry begins with docker://")
            if not os.access(self.image, os.R_OK):
                raise ContainerError(f"the image {self.image} cannot be read: Permission denied")
        for mount in self.mounts:
            _require("the mount's source", mount.source)

    def around(
        self, command: list[str], variables: Mapping[str, str], directory: str
    ) -> tuple[list[str], dict[str, str]]:
        """Apptainer's command and environment. Secrets stay out of its arguments, which all see."""
        self.check(variables)
        runtime = variables[RUNTIME_VARIABLE]
        environment = self._environment(variables)
        names = " ".join(name[len(_PREFIX) :] for name in environment if name.startswith(_PREFIX))
        slurm_commands = str(_PACKAGES / "gogh_agent/slurm/bin") if self.has_srun else ""
        entry = ["/bin/sh", "-c", _ENTRY, "[gogh]", names, slurm_commands, self.python_path]
        # A pull can take minutes, and should say so.
        quiet = [] if containers.is_remote(self.image) else ["--quiet"]
        options = self._options(variables, directory)
        words = [runtime, "--nocolor", *quiet, "exec", *options, self.image, *entry, *command]
        return words, environment

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    def _environment(self, variables: Mapping[str, str]) -> dict[str, str]:
        # So that ~/.local does not hide the image's packages.
        own = {"PYTHONNOUSERSITE": "1", **variables}
        given = {name: own[name] for name in self.given if name in own}
        for name in filter(_USERS_PREFIX.match, variables):
            given[_USERS_PREFIX.sub("", name)] = own.pop(name)
        if self.has_srun:
            own[CONTAINER_VARIABLE] = self.to_json()
        outside = {name: value for name, value in {**own, **given}.items() if name[:3] != "LD_"}
        # Conda's build finds its helpers only on PATH.
        outside["PATH"] = f"{Path(own[RUNTIME_VARIABLE]).parent}:{_SYSTEM_PATH}"
        return forwarded({**outside, **{_PREFIX + name: value for name, value in given.items()}})

    def _options(self, variables: Mapping[str, str], directory: str) -> Iterator[str]:
        yield from ("--cleanenv", "--no-eval", "--pwd", variables.get(WORKDIR_VARIABLE, directory))
        if variables.get("CUDA_VISIBLE_DEVICES") and os.path.exists(_NVIDIA_DRIVER):  # noqa: PTH110
            yield "--nv"
        if os.geteuid() == 0:
            # Otherwise it asks for every capability, and root in a container lacks some.
            yield "--userns"
        if not os.access("/dev/fuse", os.R_OK | os.W_OK) and not Path(self.image).is_dir():
            yield "--unsquash"
        if variables.get(NO_HOME_VARIABLE) or not os.access(variables.get("HOME", ""), os.X_OK):
            yield "--no-home"
        for source, target, is_read_only in self._mounts(variables, directory):
            fields = ["type=bind", f"src={source}", f"dst={target}", *["ro"] * is_read_only]
            yield "--mount=" + ",".join('"{}"'.format(one.replace('"', '""')) for one in fields)

    def _mounts(self, variables: Mapping[str, str], directory: str) -> list[Mount]:
        """Outer folders come first, so that they hide no mount within them."""
        names = (FOLDER_VARIABLE, CHECKPOINTS_VARIABLE, "TMPDIR", "SLURM_TMPDIR")
        wanted = [directory, *self.folders, *(variables.get(name, "") for name in names)]
        found = [path for path in wanted if path.startswith("/") and os.access(path, os.X_OK)]
        # A link in a mounted folder leads nowhere unless its target is mounted too.
        paths = [*map(os.path.realpath, found), *map(os.path.normpath, found)]
        mounts = {path: Mount(path, path) for path in paths if not _SYSTEM_FOLDER.fullmatch(path)}
        for package in ("gogh_agent", "gogh_client", "gogh_common") if self.has_srun else ():
            path = str(_PACKAGES / package)
            mounts[path] = Mount(path, path, is_read_only=True)
        for source, target, is_read_only in self.mounts:
            target = os.path.normpath(target or source)
            mounts[target] = Mount(source, target, is_read_only)
        return sorted(mounts.values(), key=lambda mount: mount.target.count("/"))


def inside(
    launch: Launch, command: list[str], environment: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    """Call it with the job's rights. A job with no image gets back what it gave."""
    if not launch.assignment.image:
        return command, environment
    command = [_IMAGES_SHELL if word == START_SHELL else word for word in command]
    return Container.of(launch, environment).around(command, environment, launch.directory)


def forwarded(environment: Mapping[str, str]) -> dict[str, str]:
    """Apptainer's environment, with copies that it sets in the container over the image's own.

    Whoever changes a variable after `inside` calls this again.
    """
    kept = {
        name: value
        for name, value in environment.items()
        if not name.startswith(_PREFIX) or containers.is_of_the_host(name[len(_PREFIX) :])
    }
    copies = {
        _PREFIX + name: value
        for name, value in kept.items()
        if containers.can_enter(name)
        and not (containers.is_of_the_host(name) or _SET_BY_APPTAINER.fullmatch(name))
    }
    return {**kept, **copies}


def _require(subject: str, path: str, hint: str = "") -> None:
    try:
        Path(path).stat()
    except FileNotFoundError:
        hint = "" if Path(path).suffix else hint
        raise ContainerError(f"{subject} {path} does not exist{'.' * bool(hint)}{hint}") from None
    except OSError as error:
        raise ContainerError(f"{subject} {path} cannot be read: {error.strerror}") from None
