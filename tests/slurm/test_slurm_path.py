"""The folder that `gogh slurm-path` prints, used as tools use it: with no shell and no server."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gogh_client.api import environment
from gogh_client.cli import main
from tests.support.stack import BIN

COMMANDS = ["sacct", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun"]


@pytest.fixture
def folder(capfd):
    assert main(["slurm-path"]) == 0
    return Path(capfd.readouterr().out.removesuffix("\n"))


def run(path, *words):
    return subprocess.run(words, env={"PATH": str(path)}, capture_output=True, text=True)


def test_it_has_every_command_and_none_is_installed_beside_gogh(folder):
    assert sorted(file.name for file in folder.iterdir()) == COMMANDS
    for command in COMMANDS:
        assert run(folder, command, "--version").stdout == "slurm-gogh 23.11.0\n"
    assert not [name for name in COMMANDS if (BIN / name).exists()]


def test_a_link_to_a_command_works(folder, tmp_path):
    (tmp_path / "scontrol").symlink_to(folder / "scontrol")
    path = f"{tmp_path}:{Path(shutil.which('readlink')).parent}"
    assert run(path, "scontrol", "show", "hostnames", "n[1-2]").stdout == "n1\nn2\n"


def test_it_uses_the_python_of_its_own_environment_and_not_the_one_on_the_path(folder, tmp_path):
    packages = tmp_path / "env with space/lib/python3.9/site-packages"
    shutil.copytree(folder.parent, packages / "gogh_agent/slurm")
    for name in ("gogh_client", "gogh_common"):
        (packages / name).symlink_to(folder.parents[2] / name)
    for python in (packages.parents[2] / "bin/python3.9", tmp_path / "python3.9"):
        python.parent.mkdir(exist_ok=True)
        python.write_text(f'#!/bin/sh\necho "$0"\nexec {sys.executable} "$@"\n')
        python.chmod(0o755)
    result = run(f"{packages}/gogh_agent/slurm/bin:{tmp_path}", "sinfo", "-V")
    assert result.stdout == f"{packages.parents[2]}/bin/python3.9\nslurm-gogh 23.11.0\n"


def test_a_job_that_a_job_submits_does_not_inherit_its_scratch_or_its_ranks():
    own = {"MASTER_ADDR": "n1", "PET_NNODES": "2", "MINE": "1"}
    assert environment.inherited({**own, "TMPDIR": "/x", "GOGH_JOB_ID": "7"}) == {"MINE": "1"}
    assert environment.inherited(own) == own
