"""Reads the options of Pyxis, Slurm's plugin for containers, for sbatch and for srun."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from gogh_common import containers
from gogh_common.sbatch import vocabulary
from gogh_common.sbatch.options import Option, Vocabulary


class Wanted(NamedTuple):
    """`variables` has the values of those that --container-env names, and GOGH's own settings."""

    image: str
    mounts: list[str]
    variables: dict[str, str]


def read(options: Mapping[str, Option], environment: Mapping[str, str]) -> Wanted | None:
    """None if they ask for no container."""
    given = [one for name, one in options.items() if name in Vocabulary(vocabulary.PYXIS)]
    if not given:
        return None
    if "container-image" not in options:
        raise given[0].error("needs --container-image.")
    image = options["container-image"].read(
        lambda text: containers.image(text, bare_is_remote=True)
    )
    mounts = _listed(options, "container-mounts")
    for text in mounts:
        options["container-mounts"]._replace(value=text).read(containers.mount)
    named = _listed(options, "container-env")
    variables = {name: environment[name] for name in named if name in environment}
    if option := options.get("container-workdir"):
        if not (option.value or "").startswith("/"):
            raise option.error("must be an absolute path.")
        variables[containers.WORKDIR_VARIABLE] = option.value or ""
    if (option := options.get("container-mount-home")) and option.name.startswith("no-"):
        variables[containers.NO_HOME_VARIABLE] = "1"
    return Wanted(image, mounts, variables)


def _listed(options: Mapping[str, Option], name: str) -> list[str]:
    text = options[name].value if name in options else ""
    return [entry for entry in (text or "").split(",") if entry]
