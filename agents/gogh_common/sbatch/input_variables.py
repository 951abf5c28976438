"""The SBATCH_* variables, which stand for options."""

from __future__ import annotations

import re
from collections.abc import Mapping

from gogh_common.sbatch.options import Option
from gogh_common.sbatch.vocabulary import SBATCH

# Other options have no variable. Labs use names such as SBATCH_NODES for their own ends.
_NAMED_ALIKE = """
    account acctg-freq batch clusters constraint container container-id core-spec cpus-per-gpu
    delay-boot distribution error exclusive export get-user-env gpu-bind gpu-freq gpus
    gpus-per-node gpus-per-task gres gres-flags hint ignore-pbs input job-name mem-bind mem-per-cpu
    mem-per-gpu network no-kill no-requeue open-mode output overcommit partition power profile qos
    requeue reservation signal spread-job thread-spec threads-per-core tres-bind tres-per-task
    use-min-nodes wait wait-all-nodes wckey
"""
_OPTIONS = {
    **{"SBATCH_" + name.upper().replace("-", "_"): name for name in _NAMED_ALIKE.split()},
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_SEGMENT_SIZE": "segment",
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
}


def read(environment: Mapping[str, str]) -> list[Option]:
    """As in Slurm, a switch is on if its variable is empty, `yes`, or a number other than 0."""
    options = []
    for variable, name in _OPTIONS.items():
        value, place = environment.get(variable), f"{variable}: "
        if value is None:
            continue
        if SBATCH.takes[name] == "=":
            options += [Option(name, value, place)] if value else []
        elif re.fullmatch(r"|yes|[+-]?0*[1-9][0-9]*", value.lower()):
            options.append(Option(name, None, place))
        elif SBATCH.takes[name] and value.lower() not in ("0", "no"):
            options.append(Option(name, value, place))
    return options
