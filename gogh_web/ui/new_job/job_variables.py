"""Which variables a job from the form will have. It inherits none, since a browser has none."""

import re
from collections.abc import Collection, Mapping
from typing import Any

# From the node and from bash, and the search paths, which are often extended while still unset.
_ALWAYS = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TMPDIR|(PYTHON|(LD_)?LIBRARY_)?PATH|OMP_NUM_THREADS"
    r"|CUDA_(VISIBLE_DEVICES|DEVICE_ORDER)|GOGH_(GPUS|SIMULATED|(MAX_)?CPUS|JOB_ID|ATTEMPT)"
    r"|(PET_)?(MASTER_ADDR|MASTER_PORT|NNODES|NODE_RANK|NPROC_PER_NODE)|WORLD_SIZE|(LOCAL_)?RANK"
    r"|_|(OLD)?PWD|E?UID|HOSTNAME|RANDOM|SECONDS|EPOCHSECONDS|PPID|PIPESTATUS|REPLY|IFS|BASH\w*"
)
# By the request's field: the variables that come with it, and what to do without it.
_WITH = {
    "array": (r"GOGH_ARRAY_(ID|INDEX)|SLURM_ARRAY_\w+", "fill in “Array”"),
    "slurm": (r"SLURMD?_\w+", "tick “Batch script”"),
    "checkpointable": (r"GOGH_CHECKPOINT_(DIR|SIGNAL)", "tick “Checkpointable”"),
    "service": (r"GOGH_(PORT|REPLICA)", "tick “Service”"),
}
MOST_TOLD = 5


def why_unset(names: Collection[str], request: Mapping[str, Any]) -> list[str]:
    """A sentence for each of these variables that the job would lack."""
    given = request.get("environment", {})
    causes = (_why_unset(name, request) for name in sorted(names) if name not in given)
    return list(filter(None, causes))[:MOST_TOLD]


def _why_unset(name: str, request: Mapping[str, Any]) -> str:
    needs = [field for field, (pattern, _) in _WITH.items() if re.fullmatch(pattern, name)]
    if steps := [_WITH[field][1] for field in needs if not request.get(field)]:
        return f"${name} would be empty. To get it, {' and '.join(steps)}, under More options."
    if needs or _ALWAYS.fullmatch(name):
        return ""
    return (
        f"${name} would be empty. Give it a value in “Environment”, under More options. "
        f"If the job sets it in another way, write ${{{name}:?}}."
    )
