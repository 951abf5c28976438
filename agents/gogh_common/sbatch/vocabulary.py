"""Every option of sbatch, by what GOGH does with it."""

from __future__ import annotations

from gogh_common.sbatch.options import Option, Vocabulary

_HONOURED = """
    J/job-name= A/account= D/chdir= o/output= e/error= open-mode= t/time= signal= a/array=
    d/dependency= H/hold nice? mail-type= export= requeue no-requeue
    N/nodes= n/ntasks= ntasks-per-node= ntasks-per-gpu= c/cpus-per-task= cpus-per-gpu= mincpus=
    gres= G/gpus= gpus-per-node= gpus-per-task= mem= mem-per-cpu= mem-per-gpu= exclusive?
"""
# GOGH does these unasked.
_ALWAYS_SO = "parsable Q/quiet v/verbose ignore-pbs wait-all-nodes= use-min-nodes"
SYNONYMS = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir"}

_IGNORED = {
    "GOGH has no partitions, and chooses among all GPUs unless a type is named": "p/partition=",
    "GOGH has priorities and fair share in its place": "q/qos= priority=",
    "nodes have no features. To ask for a type of GPU, write --gres=gpu:TYPE:COUNT": """
        C/constraint= prefer= batch=""",
    "GOGH chooses the nodes": """
        w/nodelist= x/exclude= F/nodefile= contiguous spread-job switches= segment= network=""",
    "it is about a Slurm site": """
        reservation= M/clusters= cluster= cluster-constraint= wckey= mcs-label= comment= extra=
        L/licenses= tmp= profile= acctg-freq= delay-boot= reboot resv-ports? stepmgr""",
    "mail goes to your account's address": "mail-user=",
    "GOGH sets the power limits": "cpu-freq= gpu-freq= power=",
    "GOGH chooses a job's cores, and its tasks share them": """
        hint= threads-per-core= cores-per-socket= sockets-per-node= B/extra-node-info=
        ntasks-per-core= ntasks-per-socket= S/core-spec= thread-spec= mem-bind= gres-flags=
        O/overcommit s/oversubscribe""",
    "the job gets all of its --time": "time-min=",
    "the job has the environment of its submission, and the node's limits": """
        get-user-env? propagate?""",
    "a job whose dependency can no longer be met is always cancelled": "kill-on-invalid-dep=",
}
_REFUSED = {
    "submit it with --hold, and release it then": "b/begin=",
    "Slurm drops a job that would be late, and GOGH never does": "deadline=",
    "redirect in the script, as with `exec < FILE`": "i/input=",
    "put the command in the script": "wrap=",
    "start the container in the script": "container= container-id=",
    "set the variables in the script": "export-file=",
    "a job runs as its owner's Unix account": "uid= gid=",
    "use `gogh run`": "W/wait",
    "use `gogh estimate`": "test-only",
    "a job's attempt ends when it loses a node": "k/no-kill?",
    "GOGH has no burst buffers": "bb= bbf=",
    "ask with --gpus-per-node or --gpus-per-task": "gpus-per-socket= tres-per-task=",
    "give tasks their GPUs with --gpus-per-task or --ntasks-per-gpu": "gpu-bind= tres-bind=",
    "tasks are numbered node by node": "m/distribution=",
    "a job that runs out of memory ends as a whole": "oom-kill-step?",
    "it asks for no job": "h/help usage V/version",
}
# With these values, an option that is otherwise refused asks for what GOGH does.
_HARMLESS = {
    "begin": ("now",),
    "input": ("/dev/null", "none"),
    "no-kill": ("off", "no"),
    "distribution": ("block", "block:block", "block:cyclic", "*"),
    "gpu-bind": ("none",),
}

SBATCH = Vocabulary(
    _HONOURED,
    _ALWAYS_SO,
    *(f"{name}=" for name in SYNONYMS),
    *_IGNORED.values(),
    *_REFUSED.values(),
)


def judge(option: Option) -> str | None:
    """Raises for an option that is refused, and gives a warning for one that is ignored."""
    if (option.value or "").lower() in _HARMLESS.get(option.name, ()):
        return None
    for advice, names in _REFUSED.items():
        if option.name in Vocabulary(names):
            raise option.error(f"is not supported: {advice}.")
    for reason, names in _IGNORED.items():
        if option.name in Vocabulary(names):
            return f"{option} is ignored: {reason}."
    return None
