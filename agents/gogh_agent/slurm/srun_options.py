"""Reads srun's command line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gogh_common.sbatch.options import Option, Vocabulary, Word, parse

_HONOURED = """
    n/ntasks= N/nodes= ntasks-per-node= tasks-per-node= c/cpus-per-task= w/nodelist= x/exclude=
    r/relative= G/gpus= gres= gpus-per-node= gpus-per-task= overlap exclusive? exact whole
    l/label u/unbuffered o/output= e/error= i/input= open-mode= D/chdir= export= J/job-name=
    K/kill-on-bad-exit? W/wait= t/time= jobid= Q/quiet v/verbose O/overcommit
    X/disable-status quit-on-interrupt
"""
_IGNORED = {
    "a job's tasks share its cores and memory": """
        cpu-bind= cpu_bind= mem-bind= accel-bind= hint= threads-per-core= cpus-per-gpu= mem=
        mem-per-cpu= mem-per-gpu= ntasks-per-core= ntasks-per-socket= gres-flags=
        cores-per-socket= sockets-per-node= B/extra-node-info= S/core-spec= thread-spec=""",
    "tasks have the script's limits": "propagate?",
    "it is for a new job, and a step runs in the script's": """
        H/hold L/licenses= M/clusters= bb= bbf= cluster-constraint= contiguous deadline=
        delay-boot= mail-type= mail-user= mcs-label= mincpus= nice? power= prefer= priority= reboot
        spread-job switches= time-min= tmp= use-min-nodes wckey=""",
    "it is about a Slurm site": """
        p/partition= A/account= q/qos= C/constraint= reservation= comment= network= cpu-freq=
        gpu-freq= profile= acctg-freq= resv-ports? slurmd-debug= s/oversubscribe msg-timeout=
        T/threads=""",
}
_REFUSED = """
    pty? multi-prog het-group= container= bcast? prolog= epilog= task-prolog= task-epilog= signal=
    d/dependency= b/begin= I/immediate? k/no-kill? E/preserve-env x11? ntasks-per-gpu=
    gpus-per-socket= tres-per-task= gpu-bind= m/distribution= mpi= h/help V/version
    F/nodefile= Z/no-allocate bcast-exclude= compress? send-libs? gid= uid= test-only usage
"""
_HARMLESS = {
    "mpi": ("none",),
    "gpu-bind": ("none",),
    "cpu-bind": ("none", "no"),
    "cpu_bind": ("none", "no"),
    "mem": ("0",),
    "distribution": ("block", "block:block", "block:cyclic", "*"),
}
# Variables that stand for an option which the command line lacks. The later of two wins.
_VARIABLES = {
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_STDERRMODE": "error",
    "SLURM_WAIT": "wait",
    "SLURM_WORKING_DIR": "chdir",
}
_SRUN = Vocabulary(_HONOURED, *_IGNORED.values(), _REFUSED)


def read(
    arguments: Sequence[str], variables: Mapping[str, str]
) -> tuple[dict[str, Option], list[str], list[str]]:
    """The options by name, the command, and warnings."""
    parsed, rest = parse([Word(text, "") for text in arguments], _SRUN)
    options = {option.name: option for option in (*_implied(variables), *parsed)}
    if "tasks-per-node" in options:
        options["ntasks-per-node"] = options["tasks-per-node"]
    warnings = []
    for name, option in options.items():
        if (option.value or "").lower() in _HARMLESS.get(name, ()):
            continue
        if name in Vocabulary(_REFUSED):
            raise option.error("is not supported by GOGH's srun.")
        warnings += [
            f"{option} is ignored: {reason}."
            for reason, names in _IGNORED.items()
            if name in Vocabulary(names)
        ]
    if not rest:
        raise ValueError("No command is given.")
    command = [word.text for word in rest]
    if ":" in command[:-1]:
        raise ValueError("A lone ':' joins the parts of a heterogeneous step, which GOGH lacks.")
    return options, command, warnings


def _implied(variables: Mapping[str, str]) -> list[Option]:
    return [
        Option(name, variables[variable], f"{variable}: ")
        for variable, name in _VARIABLES.items()
        if variables.get(variable, "") not in ("", "0")
    ]
