import os
import re

import pytest

from gogh_common import sbatch
from tests.slurm.headers import ACCEPTED, REFUSED, USUAL, script


def read(header, *extra, body="srun true"):
    return sbatch.read(script(header, body), extra)


@pytest.mark.parametrize("header", ACCEPTED)
def test_a_header_is_read_as_sbatch_reads_it(header):
    request = read(header).request
    del request["environment"]
    assert request == USUAL | ACCEPTED[header]


@pytest.mark.parametrize("header", REFUSED)
def test_what_sbatch_refuses_is_refused_with_its_cause(header):
    with pytest.raises(sbatch.SbatchError, match=REFUSED[header]):
        read(header)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("-J x\n--begin=now+1hour", r"line 3: --begin=now\+1hour is not supported"),
        ("-i data.txt", "--input=data.txt is not supported"),
        ("--container=/bundle", "--container=/bundle is not supported"),
        ("--container-image=ubuntu", "'--container-image' is not a known option"),
        ("-m cyclic", "--distribution=cyclic is not supported"),
        ("--gres=shard:1", "--gres=shard:1 is not supported"),
        ("--gres=gpu:a100:1,gpu:v100:1", "all of one type"),
        ("--gres=gpu:a100:1 --gpus=v100:1", "all of one type"),
        ("-N 2 --gpus=3", "every node of a job has the same number"),
        ("-G 1\n#SBATCH hetjob\n-G 2", "Heterogeneous jobs"),
    ],
)
def test_what_would_change_what_runs_is_refused_by_name(header, message):
    with pytest.raises(sbatch.SbatchError, match=message):
        read(header)


@pytest.mark.parametrize(
    ("header", "warning"),
    [
        ("-p gpu", "line 3: --partition=gpu is ignored"),
        ("--qos high", "--qos=high is ignored"),
        ("-C a100", "--constraint=a100 is ignored"),
        ("--mail-user=a@example.org", "your account's address"),
        ("--mail-type=END,TIME_LIMIT_90", "'TIME_LIMIT_90' of --mail-type is ignored"),
        ("--gres=gpu:1,lscratch:50", "'lscratch:50' of --gres is ignored"),
        ("--gres=none", "No #SBATCH line asks for a GPU"),
        ("--mem=0", "does not keep a whole node"),
        ("--exclusive", "not off its nodes"),
        ("--signal=USR1", "sets no --time"),
        ("-t 1 --signal=B:USR1@90", "comes half way"),
        ("-t 9 --signal=USR1", "has no srun"),
        ("-o $HOME/log", "no shell expands it"),
        ("set -e\n-t 5", "line 4: '#SBATCH -t 5' is ignored.*first command, on line 3"),
        (" #SBATCH -t 5", "it is indented"),
        ("#PBS -l walltime=1:00:00", "only #SBATCH lines are read"),
    ],
)
def test_what_is_not_followed_is_named(header, warning):
    (only,) = read(f"--gres=gpu:1\n{header}", body="true").warnings
    assert re.search(warning, only)


def test_a_job_is_told_its_dependency():
    assert read("-d afterok:7").request["environment"]["SLURM_JOB_DEPENDENCY"] == "afterok:7"


def test_a_header_that_is_followed_whole_has_no_warning():
    assert read("-J x -G 1 -t 5 --signal=USR1 --begin=now --requeue -m block").warnings == []


def test_a_script_with_no_directive_is_no_batch_script_unless_options_say_so():
    assert read("# Not for #SBATCH\n##SBATCH -t 1") is None
    assert read("", "--time=1").request["time_limit_s"] == 60


def test_the_command_line_replaces_the_scripts_way_of_asking():
    request = read("--gres=gpu:4 --mem-per-cpu=1G -J a", "--gpus=2", "--mem", "3G", "-Jb").request
    assert (request["gpus"], request["memory_gb"], request["name"]) == (2, 3, "b")


def test_a_task_count_is_set_only_where_the_script_gives_one():
    assert "SLURM_NTASKS" not in read("--gres=gpu:4 -c 8").request["environment"]
    assert read("-N 2 --ntasks-per-node=4 -c 3 --mem=1G").request["environment"] == {
        "SLURM_NTASKS": "8",
        "SLURM_NPROCS": "8",
        "SLURM_NTASKS_PER_NODE": "4",
        "SLURM_CPUS_PER_TASK": "3",
        "SLURM_MEM_PER_NODE": "1024",
        "SLURM_SUBMIT_DIR": os.getcwd(),  # noqa: PTH109
        "SLURM_SUBMIT_HOST": os.uname().nodename,
    }


def test_export_with_a_list_passes_on_only_that(monkeypatch):
    monkeypatch.setenv("EDITOR", "ed")
    listed = read("--export=EDITOR,SEED=3")
    assert listed.clean_environment
    assert listed.request["environment"].items() >= {("EDITOR", "ed"), ("SEED", "3")}
    assert not read("--export=ALL,SEED=3").clean_environment


def test_a_relative_directory_starts_where_the_job_is_submitted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert read("-D runs").request["directory"] == str(tmp_path / "runs")
