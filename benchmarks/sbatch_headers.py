"""The share of batch scripts whose #SBATCH lines mean the same to GOGH as to the real Slurm.

    sudo .venv/bin/python -m benchmarks.sbatch_headers FOLDER

Each script gets a site of its own, with the partitions, features, nodes and project that it names,
and decoy nodes that each lack one of them. A private Slurm runs the header there. GOGH imports the
site from `sinfo`, and is given the same header. The job must wait while only decoys are free, and
must then get what Slurm gave it. No script's commands run. Exits with 1 if the target is missed.
"""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any
from unittest import mock

import django
from django.core.management import call_command
from django.test.utils import setup_test_environment

from benchmarks import sbatch_sites
from benchmarks.sbatch_sites import NODE_CORES, NODE_GPUS, NODE_MEMORY_MB, RefusedError, Verdict
from gogh_agent.slurm import whole_nodes
from gogh_client import GoghError
from gogh_client.cli import arguments, job_request, terminal
from gogh_common.protocol import Assignment
from gogh_web.infra import home

TARGET = 0.95
_TASK_COUNT = "SLURM_ARRAY_TASK_COUNT"


class ChangedError(Exception):
    """The header means something else to GOGH."""


def header_of(path: Path) -> str:
    lines = path.read_text(errors="replace").splitlines()[1:]
    comments = takewhile(lambda line: line.strip()[:1] in ("", "#"), lines)
    return "\n".join(["#!/bin/bash", *comments, ""])


def started(header: str, verdict: Verdict, folder: Path) -> tuple[dict[str, Any], list[Assignment]]:
    """GOGH's job, and what each of its nodes is told."""
    from rest_framework.test import APIClient

    from gogh_web.accounts.enrolment import add_user
    from gogh_web.catalog import serving
    from gogh_web.operations import node_admin, sinfo_import
    from tests.support.scripted_node import ScriptedNode, allocate

    call_command("flush", interactive=False, verbosity=0)
    serving.forget()
    host = {"cpus": NODE_CORES, "memory_gb": NODE_MEMORY_MB / 1024}
    right, decoys = (
        [ScriptedNode(node.name, [node.card] * NODE_GPUS, **host) for node in nodes]
        for nodes in (verdict.right, verdict.decoys)
    )
    sinfo_import.run(None, Path("sinfo"), verdict.sinfo)
    api = APIClient()
    account = verdict.options.get("account", "own")
    api.force_authenticate(add_user("user", projects=["own", account.lower()]))

    (folder / "job.sh").write_text(f"{header}true\n")
    with mock.patch.object(terminal, "note"):
        request = job_request.for_job(arguments.parse(["submit", str(folder / "job.sh")]))
    answer = api.post("/api/v1/jobs/", request, format="json")
    if answer.status_code != 201:
        raise ChangedError(f"refused: {answer.json()['detail']}")
    for node in right:
        node_admin.drain(None, node.row, "Only decoys are free.")
    allocate()
    if taken := [node.row.name for node in decoys if node.report().assignments]:
        raise ChangedError(f"it ran on {', '.join(taken)}")
    for node in right:
        node_admin.resume(None, node.row)
        node.report()
    allocate()
    job = api.get(f"/api/v1/jobs/{answer.json()['id']}/").json()
    told = [one for node in right for one in node.report().assignments if one.job_id == job["id"]]
    if not told:
        raise ChangedError(f"it did not start: {job['reason']}")
    return job, told


def differences(verdict: Verdict, job: dict[str, Any], told: list[Assignment]) -> Iterator[str]:
    slurm, options, first = verdict.job, verdict.options, told[0]
    nodes, cores = int(slurm["SLURM_JOB_NUM_NODES"]), int(slurm["SLURM_CPUS_ON_NODE"])
    gpus = int(slurm.get("SLURM_GPUS_ON_NODE", 0))
    limit = [int(part) for part in re.findall(r"\d+", slurm["TimeLimit"])][::-1]
    # More cores do no harm if their number is left open, or if no other job could have them.
    states_cores = options.keys() & {"cpus-per-task", "cpus-per-gpu", "mincpus"}
    is_exact = states_cores and slurm.get("MinMemoryNode") != "0"
    seen = {"SLURM_GPUS_ON_NODE": str(len(first.gpu_uuids)), "CUDA_VISIBLE_DEVICES": ""}
    whole_nodes.hide_spare_gpus(seen := seen | first.environment)
    pairs = {
        "nodes": (len(told), nodes),
        # With no GPU line, GOGH means to give one.
        "GPUs": (int(seen["SLURM_GPUS_ON_NODE"]), gpus if verdict.counts_gpus else gpus or 1),
        "cores": (first.cpus if is_exact else min(first.cpus, cores), cores),
        "memory": (round(1024 * (first.memory_limit_gb or 0)), _memory_mb(slurm, cores, gpus)),
        "time": (job["time_limit_s"] or 0, sum(map(int.__mul__, limit, (1, 60, 3600, 86400)))),
        "tasks": (first.environment.get("SLURM_NTASKS"), slurm.get("SLURM_NTASKS")),
        "array": (first.array.count if first.array else 0, int(slurm.get(_TASK_COUNT, 0))),
        "project": (job["project"], options.get("account", "own").lower()),
        "name": (job["name"], options.get("job-name", "job.sh")),
        "output": (options.get("output", job["output"]).endswith(job["output"]), True),
    }
    for name, (ours, slurms) in pairs.items():
        if ours != slurms:
            yield f"{name}: {ours}, and in Slurm {slurms}"


def _memory_mb(slurm: dict[str, str], cores: int, gpus: int) -> int:
    """Zero for no limit but the node's. This site's default is 1 MiB for each core."""
    counts = {"NODE": 1, "GPU": gpus, "CPU": cores}
    sizes_mb = (count * int(slurm.get(f"SLURM_MEM_PER_{per}", 0)) for per, count in counts.items())
    size_mb = next(filter(None, sizes_mb), 0)
    return size_mb if cores < size_mb < NODE_MEMORY_MB else 0


def outcome(path: Path, folder: Path) -> tuple[str, str]:
    header = header_of(path)
    try:
        verdict = sbatch_sites.judge(header)
    except RefusedError as error:
        # On the script's own site, a plugin or other nodes would have let these run.
        is_valid = re.search("unrecognized option|never starts|node config|thread spec", str(error))
        return "changed" if is_valid else "left out", str(error)
    try:
        found = "; ".join(differences(verdict, *started(header, verdict, folder)))
    except (ChangedError, GoghError, ValueError) as error:
        found = str(error)
    return "changed" if found else "kept", found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of batch scripts")
    paths = sorted(parser.parse_args().folder.iterdir())
    counts = dict.fromkeys(("kept", "changed", "left out"), 0)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("DATABASE_URL", "REDIS_URL"):
            os.environ.pop(name, None)  # each script empties the database
        os.environ.update(GOGH_HOME=folder, DJANGO_SETTINGS_MODULE="gogh_web.settings")
        home.ensure_secret_key()
        django.setup()
        setup_test_environment()
        call_command("migrate", verbosity=0)
        for path in paths:
            kind, cause = outcome(path, Path(folder))
            counts[kind] += 1
            if cause:
                print(f"{path.name}: {kind}: {cause}", flush=True)
    judged = counts["kept"] + counts["changed"]
    share = counts["kept"] / (judged or 1)
    print(f"{counts['kept']} of {judged} keep their meaning: {share:.1%} (target {TARGET:.0%}).")
    print(f"Slurm itself refuses {counts['left out']} more.")
    sys.exit(share < TARGET)


if __name__ == "__main__":
    main()
