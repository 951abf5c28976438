"""Every option of a job, under the headings that the help and the form show.

`kinds.Option` says what each argument means. The server's checks are in `gogh_web.jobs.requests`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gogh_common.job_options import kinds
from gogh_common.job_options.kinds import Option

_COMMON = [
    Option(
        "directory",
        kinds.PATH,
        "Directory",
        "Where it runs. By default, the current directory from a terminal, and else a new one.",
        row="",
        sbatch="--chdir -D",
        affects_speed=True,
    ),
    Option(
        "gpus",
        kinds.RANGE,
        "GPUs",
        "How many GPUs it needs, or 0 for none. By default, 1, or 0 in a CPU partition.",
        fields=("gpus", "max_gpus"),
        row="",
        sbatch="--gres -G --gpus-per-node --gpus-per-task",
        affects_speed=True,
    ),
    Option(
        "total_work",
        kinds.AMOUNT,
        "Total work",
        "How many steps it takes.",
        row="{} steps",
        affects_speed=True,
    ),
    Option(
        "name",
        kinds.NAME,
        "Name",
        "Shown in lists. By default, the workload's.",
        row="",
        sbatch="--job-name -J",
    ),
    Option(
        "project",
        kinds.NAME,
        "Project",
        "By default, your default project.",
        row="",
        sbatch="--account -A",
        affects_speed=True,
    ),
    Option(
        "time_limit_s",
        kinds.TIME_LIMIT,
        "Time limit",
        "How long it may run on its fastest GPU type. By default, there is no limit.",
        form_name="time_limit",
        sbatch="--time -t",
        affects_speed=True,
    ),
    Option(
        "gpu_types",
        kinds.NAMES,
        "GPU types",
        "The types that it may run on. By default, any.",
        flag="--gpu-type",
        row="",
        affects_speed=True,
    ),
    Option(
        "env",
        kinds.VARIABLES,
        "Environment",
        "Variables to set. GOGH shows their values only to you.",
        fields=("environment", "explicit_variables"),
        form_name="environment",
        row="",
    ),
    Option(
        "clean_env",
        kinds.SWITCH,
        "Clean environment",
        "Do not pass on your shell's variables.",
        fields=(),
        not_in_form="A browser has no variables to pass on.",
    ),
    Option(
        "new_directory",
        kinds.SWITCH,
        "New directory",
        "Run it in a new directory on the node.",
        fields=(),
        not_in_form="A browser has no current directory, so an empty Directory does this.",
    ),
    Option(
        "snapshot",
        kinds.SWITCH,
        "Snapshot",
        "Send the directory as it is now, less what git ignores, and run in that copy.",
        fields=(),
        not_in_form="A browser has no current directory to send.",
    ),
    Option(
        "idempotency_key",
        kinds.CODE,
        "Idempotency key",
        "Repeating the submission with this key gives the same job.",
        fields=(),
        not_in_form="Each form carries a key of its own.",
    ),
]
_PLACEMENT = [
    Option(
        "partition",
        kinds.NAME,
        "Partition",
        "The named set of nodes that it runs in. Of several, with commas, it takes any one.",
        sbatch="-p",
        affects_speed=True,
    ),
    Option(
        "constraint",
        kinds.CODE,
        "Constraint",
        "The features that its nodes must have, as in Slurm: (v100|a100)&nvlink.",
        sbatch="-C",
        affects_speed=True,
    ),
    Option(
        "nodelist",
        kinds.HOSTS,
        "Only on nodes",
        "It runs only on these nodes.",
        sbatch="-w -F --nodefile",
        affects_speed=True,
    ),
    Option(
        "exclude",
        kinds.HOSTS,
        "Never on nodes",
        "It never runs on these nodes.",
        sbatch="-x",
        affects_speed=True,
    ),
    Option(
        "whole_nodes",
        kinds.SWITCH,
        "Whole nodes",
        "It gets all the GPUs of its nodes, and no other job runs there.",
        sbatch="--exclusive",
        affects_speed=True,
    ),
]
_QUEUEING = [
    Option(
        "array",
        kinds.CODE,
        "Array",
        "A task for each index, which it gets as GOGH_ARRAY_INDEX. "
        "Such as 1,5,9, 0-99:2, or 0-99%10 to run 10 at a time.",
        sbatch="-a",
    ),
    Option(
        "dependency",
        kinds.CODE,
        "Dependency",
        "As in Slurm: afterok:12 waits for job 12 to succeed, and afterany:12 for it to end.",
        sbatch="-d",
    ),
    Option("begin", kinds.BEGIN, "Begin", "It starts no earlier than this.", sbatch="-b"),
    Option(
        "priority",
        kinds.INTEGER,
        "Priority",
        "From -100 to 100, and higher goes first. By default, 0. More needs an admin's grant.",
    ),
    Option("retries", kinds.COUNT, "Retries", "Further attempts if it fails. By default, none."),
    Option(
        "requeue",
        kinds.YES_OR_NO,
        "Requeue",
        "Yes: running twice is harmless, so it may run again while its node is silent. No: it "
        "never runs again after its node is lost. By default, it runs again once its first run "
        "is known to be gone, or sooner if the site allows that.",
    ),
    Option(
        "held", kinds.REVERSIBLE_SWITCH, "Hold", "It waits until released.", flag="--hold", row=""
    ),
]
_OUTPUT = [
    Option(
        "output",
        kinds.PATH,
        "Output file",
        "A file that also gets its output, relative to its directory. In the name, %j is the "
        "job's number, %x its name, and %A_%a an array's number and the task's index.",
        sbatch="-o",
    ),
    Option(
        "error", kinds.PATH, "Error file", "A separate file for its standard error.", sbatch="-e"
    ),
    Option(
        "mail_on",
        kinds.some_of("start", "end", "failure"),
        "Mail on",
        "When to send mail to your address.",
        sbatch="--mail-type",
    ),
]
_SESSIONS = [
    Option(
        "interactive",
        kinds.SWITCH,
        "Interactive",
        "Someone works in it, as in a notebook. It is never moved and shares no GPU, only you can "
        "read its log, and it is ended once it has been idle for long.",
    ),
    Option(
        "stdin",
        kinds.one_of("terminal", "pipe", "none"),
        "Standard input",
        "What it reads, through gogh attach. By default, none, but gogh run passes on its own.",
    ),
]
_CONTAINERS = [
    Option(
        "image",
        kinds.IMAGE,
        "Image",
        "The container that it runs in: a file or folder on the node, or a name in a registry.",
        sbatch="--container-image",
        affects_speed=True,
    ),
    Option(
        "mounts",
        kinds.MOUNTS,
        "Mounts",
        "The node's folders that its container sees, besides its directory and your home.",
        flag="--mount",
        sbatch="--container-mounts",
        needs="image",
    ),
]
_SIGNALS = [
    Option(
        "warning_signal",
        kinds.NAME,
        "Warning signal",
        "A signal, such as USR1, that is sent before the time limit.",
        sbatch="--signal",
    ),
    Option(
        "warning_s",
        kinds.GRACE,
        "Warning time",
        "How long before the limit the warning is sent. By default, 60 s.",
        flag="--warning-time",
        row="{} before the limit",
        needs="warning_signal",
        sbatch="--signal",
    ),
    Option(
        "warning_to",
        kinds.one_of("all", "command", "steps"),
        "Warning goes to",
        "Who is warned: all of its processes (the default), the command alone, or srun's steps.",
        needs="warning_signal",
        sbatch="--signal",
    ),
    Option(
        "stop_grace_s",
        kinds.GRACE,
        "Time to stop",
        "From TERM to KILL. By default, 10 s. The CLI and the form give a batch script 30 s.",
        row="{} from TERM to KILL",
    ),
    Option(
        "slurm",
        kinds.SWITCH,
        "Batch script",
        "Run it as a batch script, with Slurm's variables and srun, even with no #SBATCH lines.",
    ),
]
_RESOURCES = [
    Option(
        "max_gpus",
        kinds.COUNT,
        "Most GPUs",
        "The most that it can use, if that is more.",
        flag="",
        row="",
    ),
    Option(
        "gpu_memory_gb", kinds.SIZE, "GPU memory", "Its peak memory on one GPU.", affects_speed=True
    ),
    Option(
        "min_nodes",
        kinds.RANGE,
        "Nodes",
        "Its GPUs are split equally over this many nodes, or more if you give a maximum.",
        flag="--nodes",
        fields=("min_nodes", "max_nodes"),
        row="",
        sbatch="-N",
        affects_speed=True,
    ),
    Option(
        "max_nodes",
        kinds.COUNT,
        "Most nodes",
        "Its GPUs may be split equally over up to this many nodes. By default, 1.",
        row="",
        sbatch="-N",
        affects_speed=True,
    ),
    Option(
        "cpus",
        kinds.COUNT,
        "Cores",
        "Exactly this many cores on each node. By default, what it needs.",
        row="{} on each node, fixed",
        sbatch="--cpus-per-task -c --cpus-per-gpu",
        affects_speed=True,
    ),
    Option(
        "memory_gb",
        kinds.SIZE,
        "Memory",
        "Exactly this much host memory on each node. Using more ends the job.",
        row="{} on each node, fixed",
        sbatch="--mem --mem-per-cpu --mem-per-gpu",
        affects_speed=True,
    ),
    Option(
        "dataset_gb",
        kinds.SIZE,
        "Data set",
        "The size of the data that it reads. By default, GOGH measures it.",
        flag="--dataset-size",
    ),
    Option(
        "profile",
        kinds.OFF_SWITCH,
        "Profiling",
        "By default, GOGH briefly varies the job's cores to learn what it needs. "
        "With profiling off, it keeps its GPUs' share of the node.",
        flag="--no-profile",
    ),
    Option(
        "may_share",
        kinds.YES_OR_NO,
        "May share a GPU",
        "By default, it may share a GPU only if it is checkpointable or limited to an hour.",
        flag="--share",
        affects_speed=True,
    ),
]
_SPEED = [
    Option(
        "model",
        kinds.NAME,
        "Model",
        "The workload's name in the Catalog. By default, GOGH works it out.",
        row="",
        affects_speed=True,
    ),
    Option(
        "batch_size",
        kinds.COUNT,
        "Batch size",
        "By default, the command's batch-size flag.",
        row="",
        affects_speed=True,
    ),
    Option(
        "min_speed",
        kinds.FLOOR,
        "Minimum speed",
        "The lowest speed that it accepts, in steps per second or as a share of its best.",
        fields=("min_throughput", "min_speed_share"),
        affects_speed=True,
    ),
    Option(
        "deadline",
        kinds.DEADLINE,
        "Deadline",
        "When its total work should be done. It is not stopped if it is late.",
        affects_speed=True,
    ),
    Option(
        "progress_pattern",
        kinds.PATTERN,
        "Progress pattern",
        "A regular expression that reads its speed from its output, by a group named step or "
        r"rate: step (?P<step>\d+). Not needed for tqdm, Lightning, Keras or Hugging Face.",
    ),
]
_CHECKPOINTS = [
    Option(
        "checkpointable",
        kinds.SWITCH,
        "Checkpointable",
        "It saves its state on a signal and resumes from it, so it may be moved.",
        affects_speed=True,
    ),
    Option(
        "checkpoint_directory",
        kinds.PATH,
        "Checkpoint directory",
        "Its GOGH_CHECKPOINT_DIR, which every node must see. "
        "By default, gogh-checkpoints/ID in its directory.",
        flag="--checkpoint-dir",
        needs="checkpointable",
    ),
    Option(
        "checkpoint_signal",
        kinds.CHECKPOINT_SIGNAL,
        "Checkpoint signal",
        "The signal that tells it to save. By default, TERM.",
        needs="checkpointable",
    ),
    Option(
        "checkpoint_grace_s",
        kinds.GRACE,
        "Time to save",
        "From the checkpoint signal until it is stopped. By default, 120 s.",
        needs="checkpointable",
    ),
    Option(
        "continuations",
        kinds.COUNT,
        "Continuations",
        "How many times it may save at its time limit and go on with a new one. By default, none.",
        row="up to {}",
        needs="checkpointable",
    ),
]
_SERVICE = [
    Option(
        "service",
        kinds.SWITCH,
        "Service",
        "It has no end, and runs as replicas that each get a GOGH_PORT.",
    ),
    Option(
        "required_rate",
        kinds.AMOUNT,
        "Required rate",
        "What its replicas must do together, per second. By default, one replica runs.",
        flag="--rate",
        row="{} a second",
        needs="service",
    ),
    Option(
        "max_replicas",
        kinds.COUNT,
        "Most replicas",
        "The most replicas that it may have. At first, 1.",
        needs="service",
    ),
    Option(
        "health_path",
        kinds.CODE,
        "Health path",
        "A replica is listed once this HTTP path, such as /health, answers with success. "
        "By default, once its port accepts a connection.",
        needs="service",
    ),
    Option(
        "drain_s",
        kinds.GRACE_OR_ZERO,
        "Time to drain",
        "How long a retired replica may finish its connections before TERM. By default, 30 s.",
        needs="service",
    ),
]

GROUPS = {
    "Common options": _COMMON,
    "Where it runs": _PLACEMENT,
    "Arrays, dependencies and retries": _QUEUEING,
    "Output and mail": _OUTPUT,
    "Shells and notebooks": _SESSIONS,
    "Containers": _CONTAINERS,
    "Signals and batch scripts": _SIGNALS,
    "GPUs, nodes and memory": _RESOURCES,
    "Speed and deadline": _SPEED,
    "Checkpoints": _CHECKPOINTS,
    "Service": _SERVICE,
}
OPTIONS = {option.name: option for group in GROUPS.values() for option in group}
# By the API's field. Where two options set one field, it is the later, which has the field's name.
BY_FIELD = {field: option for option in OPTIONS.values() for field in option.fields}
FLAGS = {field: each.flag for each in OPTIONS.values() if each.flag for field in each.fields}


def for_estimate(request: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that decide where and how fast a job runs. An estimate takes no others."""
    wanted = {field for each in OPTIONS.values() if each.affects_speed for field in each.fields}
    wanted |= {"command", "config_files"}
    return {field: value for field, value in request.items() if field in wanted}
