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


def test_a_deferred_module_is_loaded_at_its_first_use():
    program = """
import sys
from gogh_client.cli import defer_unused_modules
defer_unused_modules()
from gogh_common import connections
connections.route("http://127.0.0.1/", None, 1, "")
assert "_ssl" not in sys.modules
import ssl
link = connections.route("https://[::1]:8443/", None, 1, "").connection
assert link._context.verify_mode is ssl.CERT_REQUIRED is sys.modules["ssl"].CERT_REQUIRED
assert (link.host, link.port) == ("::1", 8443)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
