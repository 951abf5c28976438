"""The container of a step: the one that Pyxis's options on `srun` ask for, or else its job's."""

from __future__ import annotations

import dataclasses
import subprocess
from collections.abc import Mapping

from gogh_agent.slurm.allocation import Allocation
from gogh_agent.store.attempt_folder import FOLDER_VARIABLE
from gogh_agent.store.containers import CONTAINER_VARIABLE, Container
from gogh_common import containers
from gogh_common.sbatch import pyxis, values
from gogh_common.sbatch.options import Option


def choose(
    options: Mapping[str, Option], variables: Mapping[str, str], job: Allocation, directory: str
) -> tuple[Container | None, dict[str, str]]:
    """The container, and variables for the step's tasks. `variables` are srun's own."""
    wanted = pyxis.read(options, variables)
    if CONTAINER_VARIABLE in variables:
        own = Container.from_json(variables[CONTAINER_VARIABLE])
        if wanted is not None:
            raise options["container-image"].error(
                "is not supported in a script that runs in a container itself. "
                "Give the image either to sbatch or to srun."
            )
        # These are the image's by now, with what the script has added.
        given = list(filter(containers.is_of_the_host, variables))
        return dataclasses.replace(own, given=given, python_path=""), {}
    if wanted is None:
        return None, {}
    named = {**wanted.variables}
    if option := options.get("export"):
        named.update(option.read(lambda text: values.export(text, variables)).variables)
    given = list(filter(containers.is_of_the_host, named))
    python_path = "" if "PYTHONPATH" in given else _added_python_path(variables, job)
    mounts = list(map(containers.mount, wanted.mounts))
    container = Container(wanted.image, mounts, given, [job.directory], python_path)
    return container.placed(directory, variables), named


def for_node(container: Container | None, node: int) -> str | None:
    """On the first node, `srun` is in the job's container already."""
    if container is None or (container.has_srun and node == 0):
        return None
    return container.to_json()


def pull_ahead(container: Container, variables: Mapping[str, str], directory: str) -> None:
    """Fills the cache, or each task would download the image. The tasks report a failure."""
    if containers.is_remote(container.image):
        command, environment = container.around(["/bin/sh", "-c", ":"], variables, directory)
        quiet = subprocess.DEVNULL
        subprocess.run(command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet)


def _added_python_path(variables: Mapping[str, str], job: Allocation) -> str:
    """What the script and GOGH have put there, without what came from the submitter's shell."""
    inherited, own_folder = job.python_path.split(":"), variables.get(FOLDER_VARIABLE, "\0")
    entries = variables.get("PYTHONPATH", "").split(":")
    return ":".join(one for one in entries if one not in inherited or one.startswith(own_folder))
