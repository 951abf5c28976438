"""Which builds of torch run on which NVIDIA cards and drivers. It needs nothing installed."""

import ctypes
import os
import platform
from dataclasses import dataclass

Capability = tuple[int, int]

PYTORCH_INDEX = "https://download.pytorch.org/whl"
# The oldest driver that runs each major version of CUDA.
OLDEST_DRIVER = {12: 525, 13: 580}


@dataclass(frozen=True)
class Driver:
    version: int
    cards: tuple[Capability, ...]


@dataclass(frozen=True)
class Build:
    version: str
    download_gb: float
    cuda: str = ""
    oldest_card: Capability = (0, 0)
    newest_card: Capability = (0, 0)

    def __str__(self) -> str:
        target = f"CUDA {self.cuda}" if self.cuda else "the CPU"
        return f"torch {self.version.partition('+')[0]} for {target}"

    @property
    def requirement(self) -> str:
        """With ==, pip would take an installed 2.13.0+cpu for 2.13.0."""
        return f"torch==={self.version}"

    @property
    def index_url(self) -> str | None:
        """Where PyTorch keeps it, if it is not on PyPI."""
        label = self.version.partition("+")[2]
        root = os.environ.get("GOGH_TORCH_INDEX") or PYTORCH_INDEX
        return f"{root.rstrip('/')}/{label}" if label else None

    @property
    def oldest_driver(self) -> int:
        return OLDEST_DRIVER[int(float(self.cuda))]

    def has_kernels_for(self, card: Capability) -> bool:
        return self.oldest_card <= card <= self.newest_card


CPU_BUILD = Build("2.13.0+cpu", 0.2)
PYPI_BUILD = Build("2.13.0", 2.8, "13.0", (7, 5), (12, 1))
# The preferred first. The cards are those of PYTORCH_RELEASES_CODE_CC in torch.cuda.
CUDA_BUILDS = [PYPI_BUILD, Build("2.13.0+cu126", 3.5, "12.6", (5, 0), (9, 0))]
if platform.machine() == "x86_64":
    # The last on PyPI with kernels for the P100, for sites that reach only a mirror of PyPI.
    CUDA_BUILDS.append(Build("2.7.1", 3.0, "12.6", (5, 0), (9, 0)))


def builds_for(driver: Driver) -> list[Build]:
    """Those that can use any of its cards. A build that can use more of them comes first."""

    def cards_served(build: Build) -> int:
        if driver.version < build.oldest_driver:
            return 0
        return sum(map(build.has_kernels_for, driver.cards))

    return sorted(filter(cards_served, CUDA_BUILDS), key=cards_served, reverse=True)


def why_no_build(driver: Driver) -> str:
    usable = [build for build in CUDA_BUILDS if any(map(build.has_kernels_for, driver.cards))]
    if usable:
        needed = min(build.oldest_driver for build in usable)
        return f"Upgrade the NVIDIA driver from {driver.version} to {needed} or later."
    major, minor = max(driver.cards)
    return f"No build of torch that is known here supports compute capability {major}.{minor}."


def read_driver() -> Driver | None:
    """None unless a working driver shows a card."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    if nvml.nvmlInitWithFlags(0):
        return None
    version, count, cards = ctypes.create_string_buffer(80), ctypes.c_uint(), []
    nvml.nvmlSystemGetDriverVersion(version, len(version))
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        card, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(card))
        capability = ctypes.byref(major), ctypes.byref(minor)
        if not failed and not nvml.nvmlDeviceGetCudaComputeCapability(card, *capability):
            cards.append((major.value, minor.value))
    nvml.nvmlShutdown()
    release = version.value.partition(b".")[0]
    return Driver(int(release), tuple(cards)) if cards and release else None
