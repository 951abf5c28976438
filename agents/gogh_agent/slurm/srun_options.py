"""Reads srun's command line."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gogh_agent.slurm.environment import number
from gogh_common.sbatch import vocabulary
from gogh_common.sbatch.options import Option, Vocabulary, Word, parse

_HONOURED = """
    n/ntasks= N/nodes= ntasks-per-node= tasks-per-node= c/cpus-per-task= w/nodelist= x/exclude=
    r/relative= G/gpus= gres= gpus-per-node= gpus-per-task= tres-per-task= gpu-bind= tres-bind=
    overlap exclusive? exact whole l/label u/unbuffered o/output= e/error= i/input= open-mode=
    D/chdir= export= J/job-name= K/kill-on-bad-exit? W/wait= t/time= jobid= Q/quiet v/verbose
    O/overcommit X/disable-status quit-on-interrupt
"""
# Slurm too says nothing of these in a step, or on a site without the plugin that they tune.
_HARMLESS = """
    H/hold L/licenses= M/clusters= bb= bbf= cluster-constraint= contiguous deadline= delay-boot=
    mail-type= mail-user= mcs-label= mincpus= nice? power= prefer= priority= reboot spread-job
    switches= time-min= tmp= use-min-nodes wckey= p/partition= A/account= q/qos= reservation=
    comment= network= profile= acctg-freq= resv-ports? slurmd-debug= s/oversubscribe msg-timeout=
    T/threads= propagate? hint= mem-bind= gres-flags= ntasks-per-core= ntasks-per-socket=
"""
# The step gets no less than it asks for, since its tasks may use all of the job's.
_SHARED = """
    cpu-bind= cpu_bind= accel-bind= threads-per-core= cpus-per-gpu= mem= mem-per-cpu= mem-per-gpu=
    cores-per-socket= sockets-per-node= B/extra-node-info= S/core-spec= thread-spec=
"""
_ON_SEVERAL_NODES = "C/constraint= m/distribution= k/no-kill?"
_REFUSED = f"""
    pty? multi-prog het-group= bcast? prolog= epilog= task-prolog= task-epilog= signal=
    d/dependency= b/begin= I/immediate? E/preserve-env x11? ntasks-per-gpu= gpus-per-socket= mpi=
    h/help V/version F/nodefile= Z/no-allocate bcast-exclude= compress? send-libs? gid= uid=
    test-only usage cpu-freq= gpu-freq= {_ON_SEVERAL_NODES}
"""
_HARMLESS_VALUES = {
    "mpi": ("none",),
    "cpu-bind": ("none", "no"),
    "cpu_bind": ("none", "no"),
    "mem": ("0",),
}
# Variables that stand for an option which the command line lacks. The later of two wins.
_VARIABLES = {
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
    "SLURM_EXPORT_ENV": "export",
    "SRUN_EXPORT_ENV": "export",
    "SLURM_GPU_BIND": "gpu-bind",
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_STDINMODE": "input",
    "SLURM_STDOUTMODE": "output",
    "SLURM_STDERRMODE": "error",
    "SLURM_WAIT": "wait",
    "SLURM_WORKING_DIR": "chdir",
}
_FOR_CONTAINERS = (vocabulary.PYXIS, *vocabulary.REFUSED_FOR_CONTAINERS.values())
_SRUN = Vocabulary(_HONOURED, _HARMLESS, _SHARED, _REFUSED, *_FOR_CONTAINERS)


def read(
    arguments: Sequence[str], variables: Mapping[str, str]
) -> tuple[dict[str, Option], list[str], list[str]]:
    """The options by name, the command, and warnings."""
    parsed, rest = parse([Word(text, "") for text in arguments], _SRUN)
    options = vocabulary.by_name((*_implied(variables), *parsed))
    moot = Vocabulary(_ON_SEVERAL_NODES if number(variables, "SLURM_JOB_NUM_NODES") == 1 else "")
    warnings = [
        warning for name, one in options.items() if name not in moot and (warning := _judge(one))
    ]
    if not rest:
        raise ValueError("No command is given.")
    command = [word.text for word in rest]
    if ":" in command[:-1]:
        raise ValueError("A lone ':' joins the parts of a heterogeneous step, which GOGH lacks.")
    return options, command, warnings


def _judge(option: Option) -> str | None:
    values = _HARMLESS_VALUES.get(option.name, ())
    if (option.value or "").lower() in values or vocabulary.is_harmless(option):
        return None
    for advice, names in vocabulary.REFUSED_FOR_CONTAINERS.items():
        if option.name in Vocabulary(names):
            raise option.error(f"is not supported: {advice}.")
    if option.name in Vocabulary(_REFUSED):
        raise option.error("is not supported by GOGH's srun.")
    if option.name in Vocabulary(_SHARED):
        return f"{option} is ignored: a job's tasks share its cores and memory."
    return None


def _implied(variables: Mapping[str, str]) -> list[Option]:
    return [
        Option(name, variables[variable], f"{variable}: ")
        for variable, name in _VARIABLES.items()
        if variables.get(variable, "") not in ("", "0")
    ]
