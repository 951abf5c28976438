import json

from tests.support.stack import EmbeddedStack

SCRIPT = """\
#!/bin/bash
#SBATCH --job-name=train
#SBATCH --partition=gpu
#SBATCH --nodes=2 --ntasks-per-node=2
#SBATCH --gres=gpu:v100:2
#SBATCH --time=1
#SBATCH --error=%x-%j.err

echo "job $SLURM_JOB_ID on $(scontrol show hostnames "$SLURM_JOB_NODELIST" | wc -l) nodes"
srun sh -c 'echo task $SLURM_PROCID of $SLURM_NTASKS on node $SLURM_NODEID'
echo goodbye >&2
exit 3
"""


def test_a_batch_script_saved_on_windows_runs_unchanged_on_two_nodes(tmp_path):
    folder = tmp_path / "work"
    folder.mkdir()
    (folder / "job.sh").write_text(SCRIPT, encoding="utf-8-sig", newline="\r\n")
    with EmbeddedStack(tmp_path / "home", "--idle", "--gpus", "v100=2") as stack:
        stack.add_simulated_node("second", "v100=2")
        submitted = stack.gogh("submit", "--json", "job.sh", cwd=folder)
        job_id = json.loads(submitted.stdout)["id"]
        job = stack.wait_for_state(job_id, "failed")
    assert "Warning" not in submitted.stderr
    assert (job["name"], job["exit_code"], job["time_limit_s"]) == ("train", 3, 60)
    assert (folder / f"train-{job_id}.err").read_text() == "goodbye\n"
    assert sorted((folder / f"slurm-{job_id}.out").read_text().splitlines()) == [
        f"job {job_id} on 2 nodes",
        *(f"task {task} of 4 on node {task // 2}" for task in range(4)),
    ]
