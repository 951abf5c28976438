"""Chooses the examples' device. They never train on the CPU while they hold a real GPU."""

import os
import shlex
import sys
from dataclasses import replace

import torch

from torch_setup.builds import OLDEST_DRIVER, Build, Driver, builds_for, read_driver, why_no_build


def choose_device(index: int = 0) -> torch.device:
    """Exits with the cause and its remedy if there is a GPU that this torch cannot use."""
    if os.environ.get("GOGH_SIMULATED") or os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return torch.device("cpu")
    device = torch.device("cuda", index)
    try:
        # torch.cuda.is_available() is true also for a card that the build has no kernels for.
        torch.ones(1, device=device).item()
    except (AssertionError, RuntimeError) as error:
        driver = read_driver()
        if driver is None and "GOGH_JOB_ID" not in os.environ:
            return torch.device("cpu")
        if driver is None:
            sys.exit("The job cannot reach the NVIDIA driver. On its node, run: gogh-agent doctor")
        if cause := _mismatch(driver, error):
            if torch.cuda.is_available():
                driver = replace(driver, cards=(torch.cuda.get_device_capability(device),))
            sys.exit(f"torch {torch.__version__} cannot use the GPU: {cause}.\n{_remedy(driver)}")
        raise
    return device


def _mismatch(driver: Driver, error: Exception) -> str | None:
    """None if another build would fail too, as when the card's memory is full."""
    cuda = torch.version.cuda
    if cuda is None:
        return "it is built without CUDA"
    needed = OLDEST_DRIVER.get(int(float(cuda)), 0)
    if driver.version < needed:
        return f"its CUDA {cuda} needs driver {needed}, and this machine has {driver.version}"
    if "no kernel image" in str(error):
        return "it has no kernels for this card"
    return None


def _remedy(driver: Driver) -> str:
    on_cpu = "To use the CPU instead, put `env CUDA_VISIBLE_DEVICES=` before the command."
    builds = builds_for(driver)
    if not builds:
        return f"{why_no_build(driver)}\n{on_cpu}"
    lines = [on_cpu, f"To install {builds[0]} (about {builds[0].download_gb:g} GB), run:"]
    lines.append(_install_command(builds[0]))
    if builds[0].index_url and builds[1:]:
        lines += ["Or, from PyPI alone:", _install_command(builds[1])]
    return "\n".join(lines)


def _install_command(build: Build) -> str:
    index = ["--index-url", build.index_url] if build.index_url else []
    return "  " + shlex.join([sys.executable, "-m", "pip", "install", build.requirement, *index])
