"""`srun` outside a job, `srun --pty` and `salloc`, on a live site."""

from pathlib import Path

import pytest

from tests.support.terminal import Terminal


@pytest.fixture(scope="module")
def folder(live):
    return Path(live.gogh("slurm-path").stdout.strip())


def test_srun_pty_opens_a_shell_with_what_it_asked_for(stack, folder, tmp_path):
    words = ["--gres=gpu:2", "-t", "10", "--pty", "bash", "-i"]
    with Terminal(stack, *words, program=folder / "srun", cwd=tmp_path) as shell:
        job_id = shell.job_id()
        shell.open_prompt()
        assert shell.ask("echo $SLURM_JOB_ID $SLURM_GPUS_ON_NODE") == f"{job_id} 2"
        inside = stack.run(
            folder / "srun", f"--jobid={job_id}", "--overlap", "printenv", "GOGH_GPUS"
        )
        assert inside.stdout == "2\n"
        shell.sendline("exit 4")
        assert shell.exit_code() == 4
    job = stack.get(f"jobs/{job_id}/")
    assert (job["name"], job["interactive"], job["time_limit_s"]) == ("bash", True, 600)
    assert list(tmp_path.iterdir()) == []


def test_in_sallocs_shell_srun_starts_steps_and_terminals(stack, folder):
    with Terminal(stack, "-n", 2, "--overcommit", program=folder / "salloc") as shell:
        shell.open_prompt()
        assert sorted(shell.ask("srun printenv SLURM_PROCID").split()) == ["0", "1"]
        assert shell.ask("srun --pty stty size") == "30 100"
        assert shell.ask("srun -n1 echo --pty") == "--pty"
        assert "runs once" in shell.ask("srun -n2 --pty bash")
        shell.sendline("exit 0")
        assert shell.exit_code() == 0


def test_srun_outside_a_job_runs_its_tasks_with_its_input(stack, folder):
    done = stack.run(folder / "srun", "-n2", "-O", "--label", "cat", input="hello\n")
    assert sorted(done.stdout.splitlines()) == ["0: hello", "1: hello"]
    refused = stack.run(folder / "srun", "--x11", "--pty", "bash", check=False)
    assert (refused.returncode, "--x11 is not supported" in refused.stderr) == (1, True)
