"""Every option of sbatch, by what GOGH does with it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from gogh_common.sbatch.options import Option, Vocabulary

_HONOURED = """
    J/job-name= A/account= D/chdir= o/output= e/error= open-mode= t/time= signal= a/array=
    d/dependency= b/begin= H/hold nice? mail-type= export= requeue no-requeue
    p/partition= C/constraint= w/nodelist= F/nodefile= x/exclude= reservation= M/clusters= cluster=
    N/nodes= n/ntasks= ntasks-per-node= tasks-per-node= ntasks-per-gpu= O/overcommit exclusive?
    c/cpus-per-task= cpus-per-gpu= mincpus= mem= mem-per-cpu= mem-per-gpu= tmp= workdir=
    gres= G/gpus= gpus-per-node= gpus-per-task= tres-per-task= gpu-bind= tres-bind=
"""
_HARMLESS = """
    parsable Q/quiet v/verbose ignore-pbs wait-all-nodes= use-min-nodes get-user-env?
    comment= wckey= extra=
    prefer= switches= spread-job s/oversubscribe time-min= delay-boot=
    hint= mem-bind= gres-flags= ntasks-per-core= ntasks-per-socket= network= resv-ports? stepmgr
"""  # by line: what GOGH does unasked; labels; wishes and permissions; tuning for Slurm's plugins
# These cannot change where or how a job runs.
_BOOKKEEPING = {
    "GOGH has priorities and fair share in its place": "q/qos= priority=",
    "it is about a Slurm site's accounts": "L/licenses= resources= mcs-label= profile= acctg-freq=",
    "mail goes to your account's address": "mail-user=",
    "a job whose dependency can no longer be met is always cancelled": "kill-on-invalid-dep=",
}
# The last line asks for what GOGH does anyway.
PYXIS = """
    container-image= container-mounts= container-workdir= container-env= no-container-mount-home
    container-mount-home container-readonly no-container-remap-root no-container-entrypoint
"""
# The rest of Pyxis's, Slurm's own, and those of the plugins Shifter, Sarus and Singularity.
REFUSED_FOR_CONTAINERS = {
    "an image is read-only, and no container outlives its command. Mount a folder to write to": """
        container-name= container-save= container-writable""",
    "a container runs as its job's account": "container-remap-root",
    "put the entry point before the command": "container-entrypoint container-entrypoint-log",
    "use --container-image and --container-mounts": """
        container= container-id= image= volume= module= environment= edf= uenv=
        singularity-container= singularity-bind= singularity-args=""",
}
_ON_SEVERAL_NODES = "contiguous segment= spread-segments consolidate-segments"
_REFUSED = {
    **REFUSED_FOR_CONTAINERS,
    "choose the nodes with --constraint or --nodelist": f"""
        {_ON_SEVERAL_NODES} batch= cluster-constraint=""",
    "GOGH does not know nodes' sockets and threads. Ask for cores with --cpus-per-task": """
        threads-per-core= cores-per-socket= sockets-per-node= B/extra-node-info= S/core-spec=
        thread-spec=""",
    "GOGH sets the power limits, and no clocks": "cpu-freq= gpu-freq= power=",
    "GOGH restarts no nodes": "reboot",
    "a job has the node's limits. Change them with `ulimit` in the script": "propagate?",
    "Slurm drops a job that would be late, and GOGH never does": "deadline=",
    "redirect in the script, as with `exec < FILE`": "i/input=",
    "put the command in the script": "wrap=",
    "set the variables in the script": "export-file=",
    "a job runs as its owner's Unix account": "uid= gid=",
    "use `gogh run`, or --wait on sbatch's command line": "W/wait",
    "use `gogh estimate`": "test-only",
    "a job's attempt ends when it loses a node": "k/no-kill?",
    "GOGH has no burst buffers": "bb= bbf=",
    "ask with --gpus-per-node or --gpus-per-task": "gpus-per-socket=",
    "tasks are numbered node by node": "m/distribution=",
    "a job that runs out of memory ends as a whole": "oom-kill-step?",
    "it asks for no job": "h/help usage V/version",
}
# With a value that matches, an option that is otherwise named asks for what GOGH does.
_HARMLESS_VALUES = {
    "input": "/dev/null|none",
    "no-kill": "off|no",
    "distribution": r"(block|\*)(:[a-z*]+){0,2}(,nopack)?",
    "kill-on-invalid-dep": "yes",
    "propagate": "none",
    "oom-kill-step": "1?",
    "profile": "none",
    **dict.fromkeys(("threads-per-core", "cores-per-socket", "sockets-per-node"), r"[1*]"),
    "extra-node-info": r"[1*](:[1*]){0,2}",
    **dict.fromkeys(("core-spec", "thread-spec"), "0"),
    **dict.fromkeys(("cpu-freq", "gpu-freq"), "high|performance"),
}
_SAME_AS = {
    "tasks-per-node": "ntasks-per-node",
    "workdir": "chdir",
    "cluster": "clusters",
    "nodefile": "nodelist",
    "no-requeue": "requeue",
    "oversubscribe": "exclusive",
    "no-container-mount-home": "container-mount-home",
}

SBATCH = Vocabulary(_HONOURED, PYXIS, _HARMLESS, *_BOOKKEEPING.values(), *_REFUSED.values())


def by_meaning(option: Option) -> Iterator[tuple[str, Option]]:
    """The options that it stands for, each under the one name that all of its spellings have."""
    if option.name == "tres-bind":
        found = re.fullmatch(r"gres/gpu:([^+]+)", option.value or "")
        if not found:
            raise option.error("is not supported: GOGH binds only gres/gpu.")
        yield "gpu-bind", Option("gpu-bind", found[1], option.place)
    elif option.name == "tres-per-task":
        for entry in (option.value or "").split(","):
            found = re.fullmatch(r"(cpu|gres[/:]gpu)[=:](.+)", entry)
            if not found:
                raise option.error("is not supported: GOGH counts only cpu and gres/gpu.")
            name = "cpus-per-task" if found[1] == "cpu" else "gpus-per-task"
            yield name, Option(name, found[2].replace("=", ":"), option.place)
    else:
        yield _SAME_AS.get(option.name, option.name), option


def by_name(options: Iterable[Option]) -> dict[str, Option]:
    """The last of each, except that Pyxis's lists add up."""
    found: dict[str, Option] = {}
    for name, option in (each for written in options for each in by_meaning(written)):
        if name in found and name in ("container-mounts", "container-env"):
            option = option._replace(value=f"{found[name].value},{option.value}")
        found[name] = option
    return found


def moot(most_nodes: int, shares_out_tasks: bool) -> set[str]:
    """The options that make no difference to a job of this shape."""
    names = set() if shares_out_tasks else {"distribution"}
    return names | ({*Vocabulary(_ON_SEVERAL_NODES).takes, "no-kill"} if most_nodes == 1 else set())


def is_harmless(option: Option) -> bool:
    pattern = _HARMLESS_VALUES.get(option.name)
    return bool(pattern and re.fullmatch(pattern, (option.value or "").lower()))


def judge(option: Option) -> str | None:
    """Raises for an option that is refused, and gives a warning for one that is ignored."""
    if is_harmless(option):
        return None
    for advice, names in _REFUSED.items():
        if option.name in Vocabulary(names):
            raise option.error(f"is not supported: {advice}.")
    for reason, names in _BOOKKEEPING.items():
        if option.name in Vocabulary(names):
            return f"{option} is ignored: {reason}."
    return None
