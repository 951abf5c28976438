"""Finds out whether CUDA starts on a GPU. NVML answers on many a machine where CUDA does not."""

from __future__ import annotations

import ctypes
import math
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import pynvml

from gogh_agent.devices.backend import BEING_CHECKED
from gogh_agent.devices.findings import Finding, Verdict, judged
from gogh_agent.devices.nvml.counters import read

# It makes no context, so it takes none of the GPU's memory. CUDA starts only once in a process.
_TRIAL = """
import ctypes
try:
    print(ctypes.CDLL("libcuda.so.1").cuInit(0))
except OSError:
    print(-1)
"""
_NO_LIBRARY = -1
# A stub stands on the agent's own library path, and jobs have theirs.
_STUB_LIBRARY = 34
_START_FABRIC = "start Fabric Manager (nvidia-fabricmanager), in the driver's version"
_REMEDIES = {
    3: "the driver could not be initialised; see dmesg",
    100: "it finds no device; check the rights to /dev/nvidia*",
    102: "the virtual GPU has no licence",
    802: f"the NVSwitch fabric is not ready; {_START_FABRIC}",
    803: "its library and the loaded driver differ in version; reboot",
    804: "its library is newer than the loaded driver; reboot, or remove cuda-compat",
    999: "check that the module nvidia_uvm is loaded, and reload it after a suspend",
}
_NOT_FOUND = (
    "the driver's libcuda.so.1 was not found: install the driver's compute libraries, or give the "
    "container NVIDIA_DRIVER_CAPABILITIES=compute,utility"
)
_RETRY_S = 15.0
_HUNG_S = 60.0


class CudaTrial:
    """Starts CUDA on one GPU, in a child process: when asked, and again until that works.

    The last result is of a trial that began at `tried_s`. `has_library` is false if that could not
    tell, for want of CUDA's library.
    """

    def __init__(self, uuid: str) -> None:
        self.problem = ""
        self.has_library = False
        self.tried_s = -math.inf
        self._uuid = uuid
        self._child: subprocess.Popen[bytes] | None = None
        self._began_s = -math.inf
        self._due_s = math.inf

    def ask(self, now_s: float) -> bool:
        """Returns false if a trial is already under way."""
        if self._child is not None:
            return False
        if self.tried_s == -math.inf:
            self.problem = BEING_CHECKED
        self._begin(now_s)
        return True

    def update(self, now_s: float, may_retry: bool) -> None:
        if self._child is None:
            if may_retry and now_s >= self._due_s:
                self._begin(now_s)
        elif self._child.poll() is not None:
            self._conclude(self._child.communicate()[0].split()[-1:], now_s)
        elif now_s - self._began_s > _HUNG_S:
            self.problem = "CUDA hangs as it starts; see dmesg, and reset the GPU or reboot"
            self._child.kill()

    def _begin(self, now_s: float) -> None:
        self._began_s = now_s
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _TRIAL],
                env={**os.environ, "CUDA_VISIBLE_DEVICES": self._uuid},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError:
            self._due_s = now_s + _RETRY_S

    def _conclude(self, answer: list[bytes], now_s: float) -> None:
        code = int(answer[0]) if answer and answer[0].lstrip(b"-").isdigit() else None
        self.has_library = code not in (_NO_LIBRARY, _STUB_LIBRARY)
        if code is None:
            self.problem = "CUDA hangs or crashes as it starts; see dmesg"
        elif code and self.has_library:
            self.problem = f"CUDA cannot start (error {code}): {_REMEDIES.get(code, 'see dmesg')}"
        else:
            self.problem = ""
        self._child, self.tried_s = None, self._began_s
        self._due_s = now_s + _RETRY_S if self.problem else math.inf


def fabric_problem(handle: Any) -> str | None:
    """None for a GPU with no fabric state: one with no NVSwitch, or from before Hopper."""
    fabric: Any = pynvml.c_nvmlGpuFabricInfoV_t()
    if read(pynvml.nvmlDeviceGetGpuFabricInfoV, handle, ctypes.byref(fabric)) is None:
        fabric = pynvml.c_nvmlGpuFabricInfo_t()  # Drivers before 550 have only this.
        read(pynvml.nvmlDeviceGetGpuFabricInfo, handle, ctypes.byref(fabric))
    if fabric.state == pynvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return None
    if fabric.state != pynvml.NVML_GPU_FABRIC_STATE_COMPLETED:
        return f"it has not joined the NVSwitch fabric; {_START_FABRIC}"
    if fabric.status != pynvml.NVML_SUCCESS:
        return "it failed to join the NVSwitch fabric; see /var/log/fabricmanager.log"
    return ""


def examine_cuda(gpus: Sequence[tuple[CudaTrial, str | None]]) -> list[Finding]:
    """Given each GPU's trial and its `fabric_problem`."""
    works = any(trial.has_library and not trial.problem for trial, _ in gpus)
    verdict = Verdict.WARNING if works else Verdict.FAILED
    cuda = next((trial.problem for trial, _ in gpus if trial.problem), "" if works else _NOT_FOUND)
    fabric = next((problem for _, problem in gpus if problem), "")
    has_fabric = any(problem is not None for _, problem in gpus)
    state = "every GPU has joined it" if has_fabric else "the GPUs report none"
    return [judged("CUDA", cuda, verdict, "it starts"), judged("fabric", fabric, verdict, state)]
