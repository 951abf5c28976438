"""Checks the cases of headers.py and steps.py, and the reader of sacct, against the real Slurm.

CI does not run it.

    sudo apt-get install slurm-client slurmctld slurmd slurmdbd mariadb-server-core iproute2
    sudo .venv/bin/python -m tests.slurm.compare_with_slurm

Each accepted header runs as a job, and GOGH's reading is compared with what `scontrol show job`,
`sbatch -v` and the job's own variables say.
"""

import os
import re
import sys
import time
from datetime import datetime
from pathlib import Path
from unittest import mock

from gogh_common import hostlist, sbatch
from scheduler.formats import sacct
from tests.slurm import headers, real_slurm, steps
from tests.slurm.real_slurm import run

_MAIL = {"BEGIN": "start", "END": "end", "FAIL": "failure"}
# GOGH must set each of these exactly when Slurm does.
_VARIABLES = (
    *("SLURM_NTASKS", "SLURM_NTASKS_PER_NODE", "SLURM_CPUS_PER_TASK", "SLURM_CPUS_PER_GPU"),
    *("SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_GPUS_PER_TASK", "SLURM_MEM_PER_GPU"),
    *("SLURM_SUBMIT_DIR", "SLURM_OPEN_MODE", "SLURM_JOB_DEPENDENCY", "SEED"),
    "SLURM_GPU_BIND",
)
_NODE_GPUS, _NODE_CORES = 4, 64


def main():
    with real_slurm.running() as folder:
        os.chdir(folder)
        os.environ.update(INHERITED="1", MODE="old")
        run("sacctmgr", "-i", "add", "account", "lab", check=True)
        run("sacctmgr", "-i", "add", "user", "root", "account=lab", check=True)
        run("sbatch", "--hold", "--wrap=true")  # job 1, to depend on
        Path("hosts.txt").write_text(headers.HOSTS)
        checks = [
            (check_accounting, "sacct"),
            *((check_accepted, header) for header in headers.ACCEPTED),
            *((check_refused, header) for header in headers.REFUSED),
            *((check_begin, text) for text in headers.TIMES),
            *((check_variables, case) for case in headers.VARIABLES),
            *((check_step, name) for name in steps.STEPS),
        ]
        failed = 0
        for check, case in checks:
            if differences := check(case):
                print(f"{case!r}: {differences}", flush=True)
                failed += 1
        version = run("sbatch", "--version").stdout.strip()
        print(f"{version} agrees on {len(checks) - failed} of {len(checks)}")
    return int(failed > 0)


def check_accepted(header, *options):
    seen = Path("seen").absolute()
    seen.unlink(missing_ok=True)
    text = headers.script(header, f"/usr/bin/env > {seen}.new; /bin/mv {seen}.new {seen}")
    answer = submit(text, "-v", *options)
    if answer.returncode:
        return f"Slurm refuses it: {answer.stderr.splitlines()[-1]}"
    job = answer.stdout.strip()
    directives = sbatch.read(text, options, os.environ)
    request = directives.request
    waits = request.keys() & {"held", "array"} or ":1" in request.get("dependency", "")
    shown = dict(
        re.findall(r"(\S+?)=(.*?)(?= +\S+=|$)", run("scontrol", "show", "job", job).stdout, re.M)[
            ::-1
        ]
    )
    pairs = queued_pairs(request, job, shown, answer.stderr)
    if not waits:
        wait_for(job)
        variables = dict(re.findall(r"^(\w+)=(.*)$", seen.read_text(), re.M))
        pairs |= running_pairs(directives, variables, shown)
    run("scancel", job)
    wait_for(job)
    return {
        name: f"ours {ours!r}, Slurm's {theirs!r}"
        for name, (ours, theirs) in pairs.items()
        if ours != theirs
    }


def check_variables(case):
    header, variables, options, _ = case
    with mock.patch.dict(os.environ, variables):
        return check_accepted(header, *options)


def check_begin(text):
    script = headers.script(f"--hold --begin='{text}'")
    job = submit(script).stdout.strip()
    ours = datetime.fromisoformat(sbatch.read(script).request["begin"])
    theirs = run("squeue", "-h", "-j", job, "-o", "%S").stdout.strip()
    run("scancel", job)
    apart_s = abs(ours - datetime.fromisoformat(theirs).astimezone()).total_seconds()
    return apart_s > 3 and f"ours {ours}, Slurm's {theirs}"


def queued_pairs(request, job, shown, verbose):
    directory = Path(request.get("directory", Path.cwd()))

    def path(pattern):
        # Slurm shows this number for an array's index while its tasks are one record.
        return str(directory / re.sub("%[jA]", job, pattern).replace("%a", "4294967294"))

    limit = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", shown["TimeLimit"])
    warning = re.search(r"signal +: (?:([RB]+):)?(\w+)(?:@(\d+))?", verbose)
    gpus = " ".join(value for name, value in shown.items() if name.startswith("TresPer"))
    partitions = shown["Partition"].split(",")
    # Slurm shows a preference here while it is met.
    features = shown["Features"] if "Prefer" not in shown else "(null)"
    listed = set(hostlist.expand(request.get("nodelist", "")))
    required = set(hostlist.expand(shown["ReqNodeList"].replace("(null)", "")))
    return {
        "name": (request.get("name", "job.sh"), shown["JobName"]),
        "account": (request.get("project", "root"), shown["Account"]),
        "directory": (str(directory), shown["WorkDir"]),
        "output": (path(request["output"]), shown["StdOut"]),
        "error": (path(request.get("error", request["output"])), shown["StdErr"]),
        "partition": (set(request.get("partition", "gpu").split(",")) >= {*partitions}, True),
        "constraint": (request.get("constraint", "(null)"), features),
        "exclude": (request.get("exclude", "(null)"), shown["ExcNodeList"] or "(null)"),
        "nodelist": (listed >= required and bool(listed) == bool(required), True),
        "held": (request.get("held", False), shown["Priority"] == "0"),
        "nice": (-request.get("priority", 0), int(shown["Nice"])),
        "type": (request.get("gpu_types", []), re.findall("a100", gpus)),
        "array": (indices(request.get("array", "")), indices(shown.get("ArrayTaskId", ""))),
        "dependency": (
            request.get("dependency", "").replace("singleton", ""),
            re.sub(r"\(\w+\)|singleton", "", shown["Dependency"]),
        ),
        "mail": (
            request.get("mail_on", []),
            [ours for theirs, ours in _MAIL.items() if theirs in shown.get("MailType", "")],
        ),
        "time": (
            request.get("time_limit_s"),
            limit
            and sum(
                int(n or 0) * s for n, s in zip(limit.groups(), (86400, 3600, 60, 1), strict=True)
            ),
        ),
        "signal": (
            [request.get(f"warning_{field}") for field in ("to", "signal", "s")],
            ["command" if "B" in (warning[1] or "") else "steps", warning[2], int(warning[3] or 60)]
            if warning
            else [None] * 3,
        ),
    }


def running_pairs(directives, variables, shown):
    request = directives.request
    nodes = int(variables["SLURM_JOB_NUM_NODES"])
    cpus, gpus = int(variables["SLURM_CPUS_ON_NODE"]), int(variables.get("SLURM_GPUS_ON_NODE", 0))
    memory_mb = (
        int(variables.get("SLURM_MEM_PER_NODE", 0))
        or gpus * int(variables.get("SLURM_MEM_PER_GPU", 0))
        or cpus * int(variables.get("SLURM_MEM_PER_CPU", 0))
    )
    pairs = {
        "nodes": (request["min_nodes"] <= nodes <= request["max_nodes"], True),
        # With no number, GOGH takes the partition's default, and this site's is none.
        "gpus": (request.get("gpus", 0), gpus * nodes),
        # Where GOGH chooses, Slurm gives no more than a core a GPU, and this site a MiB a core.
        "cpus": (request.get("cpus", min(cpus, gpus or 1)), cpus),
        "memory": (1024 * request.get("memory_gb", 0), memory_mb if memory_mb > cpus else 0),
        "inherits": (not directives.clean_environment, "INHERITED" in variables),
    }
    if "MODE" in request["environment"]:
        pairs["MODE"] = (request["environment"]["MODE"], variables["MODE"])
    has_all_cores = (cpus, gpus) == (_NODE_CORES, _NODE_GPUS)
    has_all_memory = "mem=2200000M" in shown["TRES"]
    pairs["whole_nodes"] = (request.get("whole_nodes", False), has_all_cores or has_all_memory)
    if request.get("whole_nodes"):
        # The request's counts are then only the least.
        pairs["gpus"] = (request.get("gpus", 0) <= gpus * nodes, True)
        pairs["cpus"] = (request.get("cpus", 0) <= cpus, True)
        if "SLURM_MEM_PER_NODE" not in variables:
            pairs["memory"] = (request.get("memory_gb"), None)
    return pairs | {
        name: (request["environment"].get(name), variables.get(name)) for name in _VARIABLES
    }


def indices(array):
    ranges, _, limit = array.partition("%")
    found = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", ranges)
    return limit, [
        index
        for first, last, step in found
        for index in range(int(first), int(last or first) + 1, int(step or 1))
    ]


def check_refused(header):
    answer = submit(headers.script(header))
    if answer.returncode == 0:
        run("scancel", answer.stdout.strip())
        return "Slurm accepts it"
    return None


def check_step(name):
    body, expected = steps.STEPS[name]
    folder = Path(name.replace(" ", "-")).absolute()
    folder.mkdir()
    answer = submit(
        headers.script(steps.HEADER, body), f"--chdir={folder}", "-oout", "-eerr", "-t1"
    )
    wait_for(answer.stdout.strip())
    lines = (folder / "out").read_text().splitlines()
    return sorted(lines) != sorted(expected) and f"{lines}, {(folder / 'err').read_text()}"


def check_accounting(_):
    jobs = [
        submit(headers.script(header, "srun sleep 2")).stdout.strip()
        for header in (
            "-N 2 --gres=gpu:a100:2 -t 1-12 -J typed",
            "-G 1 --array=4-5 -t 5 -J 'a|b'",
            "-J no-gpu",
        )
    ]
    for job in jobs:
        wait_for(job)
    jobs.append(submit(headers.script("-G 1 --hold --array=0-9%2")).stdout.strip())
    jobs.append(submit(headers.script("-G 1 --hold")).stdout.strip())
    run("scancel", *jobs[-2:])
    time.sleep(5)  # for the records to reach the database
    expected = [("a|b", 1, "a100", 300)] * 2 + [("typed", 4, "a100", 129600)]
    for style in ("-P", "-p", "--json"):
        text = run("sacct", style, "-j", ",".join(jobs), "-o", sacct.FIELDS).stdout
        found = sacct.parse(Path("sacct"), text)
        read = sorted((job.name, job.gpus, job.gpu_type, job.time_limit_s) for job in found.jobs)
        if read != expected or found.skipped.total() != 3:
            return f"{found} from {text}"
    return None


def submit(text, *options):
    Path("job.sh").write_bytes(text.encode())
    return run("sbatch", "--parsable", *options, "job.sh")


def wait_for(job):
    for _ in range(1500):
        if not run("squeue", "-h", "-j", job).stdout:
            return
        time.sleep(0.1)
    raise SystemExit(f"Job {job} did not end.")


if __name__ == "__main__":
    sys.exit(main())
