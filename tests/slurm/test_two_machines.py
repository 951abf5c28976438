"""The usual ways to start PyTorch on several nodes, at sites that name their machines differently.

One recipe runs at one site. GOGH_TEST_RECIPES=all runs the others too, and then needs
GOGH_TEST_PROGRAMS, with Lightning and submitit in it.
"""

import itertools
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.slurm import lab as labs
from tests.slurm.lab import ADDRESSES, FAST_ADDRESSES, NODES
from tests.support import needs

NAMES = {"a": "ada", "b": "bob"}
FULL_NAMES = {"a": "ada.lab.test", "b": "bob.lab.test"}


class Site(NamedTuple):
    """In a node's hosts file, {own} is its name and {address} its address."""

    hosts_file: str
    node_list: dict
    hostnames: dict = NAMES
    addresses: dict | None = None


# A line for the other node stands in for DNS, which is asked only after the node's own line.
OTHER = "{other_address} {other}"
SITES = {
    "debian": Site(f"127.0.1.1 {{own}}\n{OTHER}", NAMES),
    "tidy": Site(f"{{address}} {{own}}\n{OTHER}", NAMES),
    "no_dns": Site("127.0.1.1 {own}", ADDRESSES),
    "own_line_only": Site("{address} {own}", ADDRESSES),
    "empty_hosts_file": Site("", ADDRESSES),
    "clones": Site("127.0.1.1 {own}", ADDRESSES, {"a": "ubuntu", "b": "ubuntu"}),
    "short_names": Site(f"127.0.1.1 {{own}} {{own_short}}\n{OTHER} {{short}}", NAMES, FULL_NAMES),
    "full_names": Site(f"127.0.1.1 {{own}}\n{OTHER}", FULL_NAMES, FULL_NAMES),
    "fast_network": Site(f"{{address}} {{own}}\n{OTHER}", FAST_ADDRESSES, NAMES, FAST_ADDRESSES),
}

HEADER = """\
#!/bin/bash
#SBATCH --nodes=2 --ntasks-per-node=1 --gres=gpu:v100:1 --output=out
echo "nodes $SLURM_JOB_NODELIST"
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
"""
C10D = "torchrun --nnodes 2 --nproc_per_node 1 --rdzv_id $SLURM_JOB_ID --rdzv_backend c10d"
STATIC = "torchrun --nnodes 2 --nproc_per_node 1 --node_rank \\$SLURM_NODEID --master_port 29500"
RECIPES = {
    "head_by_name": f"srun {C10D} --rdzv_endpoint=$head_node:29500 sum.py",
    "head_by_address": f"""
        head_node_ip=$(srun --nodes=1 --ntasks=1 -w "$head_node" hostname --ip-address)
        srun {C10D} --rdzv_endpoint $head_node_ip:29500 sum.py""",
    "master_addr": f"srun {C10D} --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT sum.py",
    "own_hostname": f"srun {C10D} --rdzv_endpoint $(hostname):29500 sum.py",
    "exported_hostname": """
        export MASTER_ADDR=$(hostname) WORLD_SIZE=2
        srun bash -c 'RANK=$SLURM_PROCID python sum.py'""",
    "static": f'srun bash -c "{STATIC} --master_addr $head_node sum.py"',
    "defaults": "srun torchrun sum.py",
    "rpc": "srun torchrun sum.py rpc",
    "lightning": "unset MASTER_ADDR; srun $PROGRAMS/bin/python sum.py lightning",
    "submitit": "SUBMITIT_EXECUTOR=slurm srun $PROGRAMS/bin/python sum.py submitit",
}
COMMANDS = {
    "no_launcher": "python sum.py",
    "torchrun": "torchrun sum.py",
    "c10d": "torchrun --rdzv_backend c10d --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT sum.py",
}
SUM = """\
import os, sys
import torch
import torch.distributed as dist

if "lightning" in sys.argv:
    from lightning.fabric import Fabric
    Fabric(accelerator="cpu", strategy="ddp", devices=1, num_nodes=2).launch()
elif "rpc" in sys.argv:
    from torch.distributed import rpc
    rank = int(os.environ["RANK"])
    rpc.init_rpc(str(rank), rank=rank, world_size=2)
    print("sum", rpc.rpc_sync(1 - rank, sum, args=([1, 2],)))
    sys.exit(rpc.shutdown())
else:
    if "submitit" in sys.argv:
        import submitit
        submitit.helpers.TorchDistributedEnvironment().export(False, overwrite=True)
    dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print("sum", int(total))
dist.destroy_process_group()
"""

RUNS_ALL = os.environ.get("GOGH_TEST_RECIPES") == "all"
HARDEST_SITES = ("debian", "no_dns")
CASES = [
    (site, recipe)
    for site, recipe in itertools.product(SITES, RECIPES)
    if site in HARDEST_SITES or recipe in ("head_by_name", "head_by_address", "own_hostname")
]
# There `hostname --ip-address` itself fails.
CASES.remove(("empty_hosts_file", "head_by_address"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with labs.lab(tmp_path_factory.mktemp("lab")) as running:
        yield running


def run(lab, site, folder, *submission, state="succeeded"):
    """Returns the log of each of the job's nodes, once it has ended in that state."""
    hosts_files = {}
    for node, other in itertools.permutations(NODES):
        own_name, other_name = site.hostnames[node], site.hostnames[other]
        hosts_files[node] = site.hosts_file.format(
            own=own_name,
            own_short=own_name.partition(".")[0],
            address=ADDRESSES[node],
            other=other_name,
            short=other_name.partition(".")[0],
            other_address=ADDRESSES[other],
        )
    lab.configure(site.hostnames, hosts_files, site.addresses)
    (folder / "sum.py").write_text(SUM)
    stack = lab.stack
    submitted = stack.gogh("submit", "--time-limit", "3m", *submission, cwd=folder)
    job_id = int(submitted.stdout)
    job = stack.wait_for_state(job_id, timeout_s=240)
    logs = [stack.log(job_id, rank) for rank in (0, 1)]
    assert job["state"] == state, logs
    return logs


@pytest.mark.parametrize(("site", "recipe"), CASES if RUNS_ALL else CASES[:1])
def test_a_batch_scripts_ranks_find_each_other_and_add_up(lab, tmp_path, site, recipe):
    body = RECIPES[recipe]
    if "$PROGRAMS" in body:
        programs = Path(needs.variable("GOGH_TEST_PROGRAMS", "Lightning and submitit"))
        body = body.replace("$PROGRAMS", str(programs.resolve()))
    (tmp_path / "job.sh").write_text(f"{HEADER}{body}\n")
    run(lab, SITES[site], tmp_path, "job.sh")
    lines = (tmp_path / "out").read_text().splitlines()
    assert lines.count("sum 3") == 2
    assert sorted(lines[0].removeprefix("nodes ").split(",")) == [*SITES[site].node_list.values()]


if RUNS_ALL:

    @pytest.mark.parametrize(("site", "command"), list(itertools.product(HARDEST_SITES, COMMANDS)))
    def test_a_plain_commands_ranks_find_each_other_and_add_up(lab, tmp_path, site, command):
        options = "--gpus", "2", "--nodes", "2", "--gpu-type", "v100"
        logs = run(lab, SITES[site], tmp_path, *options, "--", "sh", "-c", COMMANDS[command])
        assert all("sum 3" in log.splitlines() for log in logs)

    def test_a_job_ends_at_once_and_says_why_if_an_address_is_an_unknown_name(lab, tmp_path):
        (tmp_path / "job.sh").write_text(HEADER)
        site = SITES["no_dns"]._replace(addresses=NAMES)
        logs = run(lab, site, tmp_path, "job.sh", state="failed")
        assert "finds no address for the job's node" in logs[1]
