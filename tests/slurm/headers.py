"""Batch scripts' headers, with the job that each asks for.

`compare_with_slurm.py` gives each of them to the real sbatch, and test_sbatch.py to GOGH alone.
"""


def script(header, body="true"):
    """Each line that starts with a dash is a directive."""
    lines = [f"#SBATCH {line}" if line.startswith("-") else line for line in header.split("\n")]
    return "\n".join(["#!/bin/bash", *lines, body, ""])


def on(nodes, gpus, **fields):
    return {"min_nodes": nodes, "max_nodes": nodes, "gpus": gpus, **fields}


def signal(name, before_s, to):
    return {"time_limit_s": 600, "warning_signal": name, "warning_s": before_s, "warning_to": to}


USUAL = {"min_nodes": 1, "max_nodes": 1, "output": "slurm-%j.out", "slurm": True}
_ARRAY_OUTPUT = "slurm-%A_%a.out"

# The fields that differ from the usual ones.
ACCEPTED = {
    # How words are written
    "--job-name=train": {"name": "train"},
    "--job-name train": {"name": "train"},
    "-J train": {"name": "train"},
    "-Jtrain": {"name": "train"},
    "-J=train": {"name": "=train"},
    "--job=train --acco lab": {"name": "train", "project": "lab"},
    '--job-name="two words"': {"name": "two words"},
    "--job-name='it\"s'": {"name": 'it"s'},
    "-J train   # it's a comment -t 5": {"name": "train"},
    "-J run#2": {"name": "run"},
    '-J "run#2"': {"name": "run#2"},
    "-J run\\#2": {"name": "run#2"},
    "-J 'a\\b'": {"name": "ab"},
    "-J $USER": {"name": "$USER"},
    "-J Größe": {"name": "Größe"},
    "#SBATCH\t-J\ttabs": {"name": "tabs"},
    "#SBATCH--job-name=close": {"name": "close"},
    "-J\n#SBATCH below": {"name": "below"},
    "-J first\n-J second": {"name": "second"},
    "-HJ held": {"name": "held", "held": True},
    # Which lines count
    "\n# A comment\n   # another\n\t\n-J late": {"name": "late"},
    "-J early\nset -e\n-J late": {"name": "early"},
    "-J real\n##SBATCH -J off\n# SBATCH -J off\n#sbatch -J off": {"name": "real"},
    "-J real\n  #SBATCH -J indented\n-t 1": {"name": "real", "time_limit_s": 60},
    "#SBATCH\n#SBATCH # nothing\n-J real": {"name": "real"},
    # Time
    "-t 90": {"time_limit_s": 5400},
    "-t 10:30": {"time_limit_s": 660},
    "--time=00:00:01": {"time_limit_s": 60},
    "--time=48:00:00": {"time_limit_s": 172800},
    "--time=1-12": {"time_limit_s": 129600},
    "--time=1-2:30": {"time_limit_s": 95400},
    "--time=7-00:00:61": {"time_limit_s": 604920},
    "--time=0": {},
    "--time=UNLIMITED": {},
    "-t 10 --signal=USR1": signal("USR1", 60, "steps"),
    "-t 10 --signal=B:SIGTERM@120": signal("TERM", 120, "command"),
    "-t 10 --signal=R:10@90": signal("USR1", 90, "steps"),
    # GPUs, nodes and tasks
    "--gres=gpu": {"gpus": 1},
    "--gres=gpu:3": {"gpus": 3},
    "--gres gpu:a100:2": {"gpus": 2, "gpu_types": ["a100"]},
    "--gres=gpu:a100": {"gpus": 1, "gpu_types": ["a100"]},
    "--gres=gpu:4\n--gres=gpu:2": {"gpus": 2},
    "-G 2": {"gpus": 2},
    "--gpus=a100:4": {"gpus": 4, "gpu_types": ["a100"]},
    "-N 2 --gres=gpu:3": on(2, 6),
    "-N 2 --gpus-per-node=a100:4": on(2, 8, gpu_types=["a100"]),
    "-N 2 --gpus=8": on(2, 8),
    "-N 1-2 --gpus=8": {"gpus": 8, "max_nodes": 2},
    "--gpus=8 --gpus-per-node=4": on(2, 8),
    "-n 3 --gpus-per-task=1": {"gpus": 3},
    "-N 2 --ntasks-per-node=2 --gpus-per-task=2": on(2, 8),
    "-n 8 --ntasks-per-node=4 --gres=gpu:4": on(2, 8),
    "-N 2 --tasks-per-node=1 --gres=gpu:1": on(2, 2),
    "-N 2 -n 1 --gres=gpu:2": {"gpus": 2},
    "--gpus=2 --ntasks-per-gpu=2": {"gpus": 2, "cpus": 4},
    # No GPU
    "--gres=none": {"gpus": 0},
    "--gres=gpu:0": {"gpus": 0},
    "--gpus=0 -n 3": {"gpus": 0, "cpus": 3},
    "-N 2 --gpus-per-node=0": on(2, 0),
    "-N 2 --ntasks-per-node=2": {"min_nodes": 2, "max_nodes": 2, "cpus": 2},
    # Where it runs
    "-p gpu,first": {"partition": "gpu,first"},
    "-p first -G 1": {"partition": "first", "gpus": 1},
    "-C rack2": {"constraint": "rack2"},
    '--constraint="[rack1|rack2]"': {"constraint": "[rack1|rack2]"},
    "-C rack1|rack2&big": {"constraint": "rack1|rack2&big"},
    "-w n2": {"nodelist": "n2"},
    "-w n2,n1,n2 --gres=gpu:2": on(2, 4, nodelist="n[1-2]"),
    "-w n[1-2] -n 1": {"nodelist": "n[1-2]"},
    "-F hosts.txt --gpus=8": on(2, 8, nodelist="n[1-2]"),
    "-w ./hosts.txt --gres=gpu": on(2, 2, nodelist="n[1-2]"),
    "-x n1": {"exclude": "n1"},
    '-x n1 --exclude=""': {},
    "--exclusive": {"whole_nodes": True},
    "--exclusive --gres=gpu:1 --mem=2G": {"whole_nodes": True, "gpus": 1, "memory_gb": 2},
    "--exclusive --oversubscribe": {},
    "--exclusive --mem-per-cpu=1G": {"whole_nodes": True},
    "--contiguous --switches=1 -m cyclic --prefer=big --comment=x --wckey=y -s": {},
    # Cores and memory
    "-c 6": {"cpus": 6},
    "-n 8 --gres=gpu:1": {"gpus": 1, "cpus": 8},
    "-n 4 -c 2": {"cpus": 8},
    "-N 2 --ntasks-per-node=4 --cpus-per-task=3 --gres=gpu:4": on(2, 8, cpus=12),
    "--gres=gpu:2 --cpus-per-gpu=5": {"gpus": 2, "cpus": 10},
    "--mincpus=4": {"cpus": 4},
    "--mem=4096": {"memory_gb": 4},
    "--mem=32G": {"memory_gb": 32},
    "--mem 16gb": {"memory_gb": 16},
    "--mem=512M": {"memory_gb": 0.5},
    "--mem=1048576K": {"memory_gb": 1},
    "--mem=1T": {"memory_gb": 1024},
    "--mem=0": {"whole_nodes": True},
    "--mem-per-cpu=0": {"whole_nodes": True},
    "-n 8 -c 2 --overcommit": {"cpus": 2},
    "--threads-per-core=1 --hint=nomultithread --ntasks-per-core=1": {},
    "-c 4 --mem-per-cpu=2G": {"cpus": 4, "memory_gb": 8},
    "--mem-per-cpu=2G": {"memory_gb": 2},
    "--gres=gpu:2 --mem-per-gpu=10G": {"gpus": 2, "memory_gb": 20},
    "-N 2 --gres=gpu:1 --mem=8G": on(2, 2, memory_gb=8),
    # Files
    "-o out.txt -e err.txt": {"output": "out.txt", "error": "err.txt"},
    "--output=train-%j.log": {"output": "train-%j.log"},
    "--error=err.txt": {"error": "err.txt"},
    "-o /dev/null": {"output": "/dev/null"},
    "--chdir=/tmp -o none": {"directory": "/tmp", "output": "/dev/null"},
    # The queue
    "--array=0-3": {"array": "0-3", "output": _ARRAY_OUTPUT},
    "-a 1,5-9:2%2": {"array": "1,5-9:2%2", "output": _ARRAY_OUTPUT},
    "--dependency=afterok:1": {"dependency": "afterok:1"},
    "-d 1": {"dependency": "afterany:1"},
    "--depend=afternotok:1?afterok:1": {"dependency": "afternotok:1?afterok:1"},
    "--dependency=singleton": {"dependency": "singleton"},
    "--hold": {"held": True},
    "--nice": {"priority": -100},
    "--nice=20": {"priority": -20},
    "--mail-type=END,fail": {"mail_on": ["end", "failure"]},
    "--mail-type=begin\n--mail-type=END": {"mail_on": ["start", "end"]},
    "--mail-type=ALL": {"mail_on": ["start", "end", "failure"]},
    "--mail-type=NONE": {},
    "--export=ALL,SEED=1,MODE=new": {},
    "--export=NONE": {},
    "--export=SEED=1": {},
    "--requeue --open-mode=append": {"requeue": True},
    "--begin=now": {},
    "-n 2 --gres=gpu:2 --gpu-bind=closest": {"gpus": 2},
}
# The file that some of them name.
HOSTS = "n1\n\nn2  # the second\n"

# A header, SBATCH_* variables and a command line, with the fields that they ask for together.
VARIABLES = [
    ("-J script -t 1", {"SBATCH_JOB_NAME": "set"}, [], {"name": "set", "time_limit_s": 60}),
    ("-J script", {"SBATCH_JOB_NAME": "set"}, ["-Jtyped"], {"name": "typed"}),
    (
        "--gres=gpu:1 -p gpu",
        {"SBATCH_GRES": "gpu:3", "SBATCH_PARTITION": "first", "SBATCH_TIMELIMIT": "1-0"},
        [],
        {"gpus": 3, "partition": "first", "time_limit_s": 86400},
    ),
    ("--mem=1G", {"SBATCH_MEM_PER_NODE": "2G"}, [], {"memory_gb": 2}),
    ("-G 1", {"SBATCH_EXCLUSIVE": ""}, [], {"gpus": 1, "whole_nodes": True}),
    ("-G 1", {"SBATCH_REQUEUE": "1", "SBATCH_WAIT": "0"}, [], {"gpus": 1, "requeue": True}),
    ("-G 1", {"SBATCH_NODES": "2", "SBATCH_EXCLUDE": "n1"}, [], {"gpus": 1}),
]

# Values of --begin, each with its meaning at NOW. The real sbatch is asked about the present.
NOW = "2026-03-10T14:30:20"
TIMES = {
    "16:00": "2026-03-10T16:00:00",
    "9:05:30": "2026-03-11T09:05:30",
    "14:30": "2026-03-11T14:30:00",
    "3:15PM": "2026-03-10T15:15:00",
    "12:10 am": "2026-03-11T00:10:00",
    "midnight": "2026-03-11T00:00:00",
    "noon": "2026-03-11T12:00:00",
    "fika": "2026-03-10T15:00:00",
    "teatime": "2026-03-10T16:00:00",
    "tomorrow": "2026-03-11T00:00:00",
    "tomorrow18:00": "2026-03-11T18:00:00",
    "noon tomorrow": "2026-03-11T12:00:00",
    "now+90": "2026-03-10T14:31:50",
    "now+1hour": "2026-03-10T15:30:20",
    "NOW + 5 minutes": "2026-03-10T14:35:20",
    "now+2days": "2026-03-12T14:30:20",
    "now+1weeks": "2026-03-17T14:30:20",
    "2033-01-20": "2033-01-20T00:00:00",
    "2033-01-20T12:34": "2033-01-20T12:34:00",
    "2033-01-20T12:34:56": "2033-01-20T12:34:56",
    "012033": "2033-01-20T00:00:00",
    "01/20/33-08:00": "2033-01-20T08:00:00",
    "1.20.33": "2033-01-20T00:00:00",
    "1120": "2026-11-20T00:00:00",
    "03/10": "2027-03-10T00:00:00",
}

# Slurm refuses these too. Each has a part of GOGH's message.
REFUSED = {
    "--gpu=1": "could be --gpu-bind or",
    "--job_name=x": "Is --job-name meant?",
    "-Z": "'-Z' is not a known option",
    "-J two words": "'words' is not an option",
    "--job-name = train": "is not an option",
    "#SBATCH –J train": "typographic dash",
    '-J "open': "never closed",
    "--hold=yes": "takes no value",
    "--time": "needs a value",
    "--time=2h": "must be M, M:S",
    "--time=1:2:3:4": "must be M, M:S",
    "--mem=1.5G": "whole number",
    "--mem=4GiB": "whole number",
    "--mem=1G --mem-per-cpu=1G": "does not go with --mem",
    "-c 2 --cpus-per-gpu=2 -G 1": "does not go with --cpus-per-task",
    "-c $CORES": "Variables are not expanded",
    "-n 0": "above 0",
    "-N 2-1": "smaller number first",
    "-N 1 -n 8 --ntasks-per-node=4": "is too few",
    "--gres=gpu=2": "must be gpu, gpu:COUNT",
    "--gres=gpu:-1": "COUNT or TYPE:COUNT",
    "--gpus-per-task=1": "needs --ntasks",
    "-N 2 --gpus=1": "do not fill 2 node",
    "-t 5 --signal=LOUD": "names no signal",
    "--begin=now+1h": "must be a time such as",
    "--begin=25:00": "must be a time such as",
    "--begin=12": "must be a time such as",
    "-F missing.txt": "cannot be read: No such file",
    "-w n[2-1]": "must name hosts",
    "-w n[1-2] --gpus=1": "Without --nodes, a job has all the nodes",
    "--exclusive=yes": "no value but user or mcs",
    "--acc lab": "could be --account or --acctg-freq",
}
