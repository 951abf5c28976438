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


USUAL = on(1, 1, output="slurm-%j.out", slurm=True)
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
    "--gres=gpu": {},
    "--gres=gpu:3": {"gpus": 3},
    "--gres gpu:a100:2": {"gpus": 2, "gpu_types": ["a100"]},
    "--gres=gpu:a100": {"gpu_types": ["a100"]},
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
    # Cores and memory
    "-c 6": {"cpus": 6},
    "-n 8 --gres=gpu:1": {"cpus": 8},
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
    "--mem=0": {},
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
    "-p gpu --requeue --open-mode=append": {"requeue": True},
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
    "--acc lab": "could be --account or --acctg-freq",
}
