"""Scripts submit in loops, so a submission loads only what it uses."""

import subprocess
import sys

import pytest

from tests.support.stack import free_port

SLOW_TO_LOAD = {"dataclasses", "difflib", "hashlib", "shutil", "urllib.request", "yaml"}


@pytest.mark.parametrize(
    "call",
    [
        "from gogh_client.cli import main; main(['submit', '--', 'true'])",
        "from gogh_client.slurm import connecting, main; connecting.RETRY_S = 0;"
        "main('sbatch', ['--time=5', '--wrap', 'true'])",
    ],
)
def test_a_submission_loads_no_slow_module(call):
    ran = subprocess.run(
        [sys.executable, "-c", f"import sys; {call}; print(*sys.modules)"],
        env={"GOGH_URL": f"http://127.0.0.1:{free_port()}", "GOGH_TOKEN": "token"},
        capture_output=True,
        text=True,
    )
    assert "Cannot reach the server" in ran.stderr
    assert not SLOW_TO_LOAD & set(ran.stdout.split())
