"""Runs `pip install` for `./run`, with the smallest build of torch that will do.

    python -m torch_setup.install [--for-gpus] [PIP'S ARGUMENTS]

The server needs only the CPU build. With --for-gpus, the examples are to run on this machine's
cards from the same environment.
"""

import ast
import os
import subprocess
import sys
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path

from torch_setup.builds import (
    CPU_BUILD,
    CUDA_BUILDS,
    PYPI_BUILD,
    PYTORCH_INDEX,
    Build,
    builds_for,
    read_driver,
    why_no_build,
)

PIP = [sys.executable, "-m", "pip"]
# A firewall that drops packets would cost pip its timeout for each of the host's addresses.
INDEX_PATIENCE_S = 10


def main(arguments: list[str]) -> int:
    requirements = [argument for argument in arguments if argument != "--for-gpus"]
    for_gpus = "--for-gpus" in arguments and not os.environ.get("GOGH_TORCH_CPU")
    with tempfile.TemporaryDirectory() as downloads:
        requirements += torch_to_install(builds_for_cards() if for_gpus else [], Path(downloads))
        return subprocess.call([*PIP, "install", *requirements]) if requirements else 0


def builds_for_cards() -> list[Build]:
    driver = read_driver()
    if driver is None:
        return []
    builds = builds_for(driver)
    if not builds:
        tell(f"The examples will not run on this machine's GPUs. {why_no_build(driver)}")
    return builds


def torch_to_install(for_cards: list[Build], downloads: Path) -> list[str]:
    """An installed torch stays, unless it is one of ours that cannot use the cards."""
    installed = next((each.version for each in metadata.distributions(name="torch")), None)
    unfit = {build.version for build in [CPU_BUILD, *CUDA_BUILDS] if build not in for_cards}
    if for_cards and (installed is None or installed in unfit):
        tell("The examples need a CUDA build of torch for your GPUs; GOGH_TORCH_CPU=1 skips it.")
        for build in for_cards:
            if found := obtain(build, downloads):
                return [found]
        tell("None can be had, so the examples will not run on your GPUs.")
    if installed:
        return []
    if found := obtain(CPU_BUILD, downloads):
        return [found]
    tell(
        "Taking PyPI's torch, which does not load without its CUDA libraries. For the small build, "
        f"press Ctrl-C and set GOGH_TORCH_INDEX to {PYTORCH_INDEX} or a mirror of it."
    )
    if found := obtain(PYPI_BUILD, downloads):
        return [found]
    tell("pip will choose a release of torch, which may be a download of 3 GB.")
    return []


def obtain(build: Build, downloads: Path) -> str | None:
    """What to give `pip install`. From PyTorch's index comes only the one file."""
    announcement = f"Installing {build}: a download of about {build.download_gb:g} GB."
    if build.version in versions_offered():
        tell(announcement)
        return build.requirement
    has_mirror = pip_environment().get("PIP_INDEX_URL")
    if build.index_url and (not has_mirror or os.environ.get("GOGH_TORCH_INDEX")):
        index = f"--index-url={build.index_url}"
        if build.version in versions_offered(index, timeout_s=INDEX_PATIENCE_S):
            tell(announcement)
            download = [*PIP, "download", "--no-deps", f"--dest={downloads}", index]
            promptly = ["--retries=1", f"--timeout={INDEX_PATIENCE_S}", build.requirement]
            if subprocess.call([*download, *promptly], env=pip_environment()) == 0:
                return str(next(downloads.glob("torch-*.whl")))
    tell(f"No package index within reach has {build}.")
    return None


@cache
def versions_offered(*options: str, timeout_s: float | None = None) -> list[str]:
    """Those with a wheel for this Python and this machine."""
    command = ["index", "versions", "torch", "--retries=0", *options]
    try:
        listing = pip_output(command, pip_environment(), timeout_s)
    except subprocess.TimeoutExpired:
        return []
    return listing.partition("Available versions: ")[2].partition("\n")[0].split(", ")


@cache
def pip_environment() -> dict[str, str]:
    """The settings of `pip install` as variables, since other commands skip its section."""
    lines = pip_output(["config", "list"], dict(os.environ)).splitlines()
    settings = {}
    for section in ("global.", "install."):
        for name, _, value in (line.partition("=") for line in lines if line.startswith(section)):
            variable = "PIP_" + name.removeprefix(section).upper().replace("-", "_")
            settings[variable] = ast.literal_eval(value)
    return {**settings, **os.environ}


def pip_output(
    command: list[str], environment: dict[str, str], timeout_s: float | None = None
) -> str:
    aloud = {**environment, "PIP_QUIET": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return subprocess.run(
        [*PIP, *command, "--no-input"], env=aloud, capture_output=True, text=True, timeout=timeout_s
    ).stdout


def tell(message: str) -> None:
    print(message, file=sys.stderr)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
