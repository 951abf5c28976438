"""Opens NVML, or says what is wrong with the driver and how to mend that."""

from __future__ import annotations

from pathlib import Path

import pynvml

from gogh_agent.devices.backend import NoGpusError
from gogh_agent.system import procfs
from gogh_agent.system.atomic_files import AgentError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = b"0x10de", b"0x03"
_REMEDIES = {
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "its library and its kernel module differ in version, as they do after an update. Reboot"
    ),
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "its kernel module is not loaded. `modprobe nvidia` says why: it may not be built for this "
        "kernel, or not be signed for Secure Boot"
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "this account may not open /dev/nvidiactl. Give it that right",
    pynvml.NVML_ERROR_INSUFFICIENT_POWER: "a GPU lacks power. Check its cables",
}
_GENERAL_REMEDY = "see what `nvidia-smi` and `dmesg` say"


def open_driver() -> int:
    """Returns the number of GPUs. Raises NoGpusError only where no driver is at fault."""
    try:
        pynvml.nvmlInit()
        count = int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            remedy = _REMEDIES.get(error.value, _GENERAL_REMEDY)
            raise AgentError(f"the NVIDIA driver does not work ({error}): {remedy}") from None
        if _has_card():
            raise NoGpusError(
                "this machine has an NVIDIA GPU but no NVIDIA driver (install one, or give the "
                "container its GPUs)"
            ) from None
        raise NoGpusError("no NVIDIA GPU was found") from None
    if count == 0 and _has_card():
        raise AgentError(f"the NVIDIA driver does not find this machine's GPU: {_GENERAL_REMEDY}")
    if count == 0:
        raise NoGpusError("no NVIDIA GPU was found")
    return count


def _has_card() -> bool:
    return any(
        procfs.read(device / "vendor").startswith(_NVIDIA)
        and procfs.read(device / "class").startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )
