"""What differs between GPU vendors, outside their back ends. It loads no driver library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Vendor(NamedTuple):
    backend: str  # the `Backend` class, as "module:name"
    visible_variable: str  # lists the indices of the GPUs that a job may use
    fixed_variables: dict[str, str]  # set for every job
    inherited_variables: tuple[str, ...]  # passed from the agent to jobs that run as the agent
    variable_prefix: str  # `srun` exports these variables whatever --export says
    services: tuple[str, ...]  # systemd starts the agent after these

    def job_environment(self, gpu_indices: Iterable[int]) -> dict[str, str]:
        visible = ",".join(map(str, sorted(gpu_indices)))
        return {self.visible_variable: visible, **self.fixed_variables}


NVIDIA = Vendor(
    backend="gogh_agent.devices.nvml:NvmlGpus",
    visible_variable="CUDA_VISIBLE_DEVICES",
    fixed_variables={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
    inherited_variables=("CUDA_HOME", "CUDA_PATH"),
    variable_prefix="CUDA_",
    services=("nvidia-persistenced.service",),
)
# A node uses the first whose back end finds GPUs.
VENDORS = (NVIDIA,)


def visible_variable(environment: Mapping[str, str]) -> str:
    """The name of the variable that lists the GPUs in a job's environment."""
    names = [vendor.visible_variable for vendor in VENDORS]
    return next((name for name in names if name in environment), names[0])
