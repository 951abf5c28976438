"""What a batch script sees of the whole nodes that it holds.

With --exclusive, Slurm gives it every core and GPU. With --mem=0 it has all the memory, which keeps
other jobs off the node too, but only the cores and GPUs that it asked for.
"""

from __future__ import annotations

from gogh_agent.devices.vendors import visible_variable
from gogh_agent.slurm.environment import number

# These are `gogh_common.sbatch.resources`'s, which would slow each start if it were imported.
_EXCLUSIVE = "GOGH_SLURM_EXCLUSIVE"
_GPUS_SHOWN = "GOGH_SLURM_GPUS_SHOWN"


def hide_spare_gpus(variables: dict[str, str]) -> None:
    """A program that uses every GPU it sees would otherwise train with another batch size."""
    held, shown = number(variables, "SLURM_GPUS_ON_NODE"), number(variables, _GPUS_SHOWN)
    if not 0 < shown < held:
        return
    visible = visible_variable(variables)
    variables[visible] = ",".join(variables[visible].split(",")[:shown])
    variables["GOGH_GPUS"] = str(shown * number(variables, "SLURM_JOB_NUM_NODES"))
    for name in ("SLURM_GPUS_ON_NODE", "NPROC_PER_NODE", "PET_NPROC_PER_NODE"):
        if number(variables, name) == held:
            variables[name] = str(shown)


def cores_for_steps(variables: dict[str, str]) -> int:
    """Zero unless the script asked for them all."""
    return number(variables, "SLURM_CPUS_ON_NODE") if _EXCLUSIVE in variables else 0
