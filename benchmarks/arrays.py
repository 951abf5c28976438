"""An array of empty tasks under `gogh-server up`, with this code and then with an older release.

    python -m benchmarks.arrays [--against FOLDER_OR_REVISION]

The node has 64 simulated GPUs, and each of the 1,000 tasks runs `true` on one. The time runs from
the submission until the server says that every task has succeeded. The older code runs on the
packages of this environment. Exits with 1 if the target is missed.
"""

import argparse
import compileall
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.simulations import verdict
from scheduler.text_tables import table
from tests.support.stack import FINAL_STATES, EmbeddedStack
from tests.support.waiting import wait_for

SLOTS = 64
TASKS = 1000
LARGEST_SHARE = 0.5
RELEASE_0_2_0 = "680c7a5"

_CHECKOUT = Path(__file__).resolve().parents[1]
_PACKAGES = ("agents", "gogh_web", "scheduler")
_LONGEST_WAIT_S = 300


def export(revision: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", revision], cwd=_CHECKOUT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"--against: {revision} is neither a folder nor a revision of this repository")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def measure_s(code: Path) -> float:
    """The code is compiled first, as installing it does, and one job warms the site up."""
    for package in _PACKAGES:
        compileall.compile_dir(code / package, quiet=1)
    path = {"PYTHONPATH": os.pathsep.join([str(code), str(code / "agents")])}
    with (
        tempfile.TemporaryDirectory() as home,
        contextlib.chdir(home),  # `python -m` would otherwise find this checkout first
        contextlib.redirect_stdout(sys.stderr),
        EmbeddedStack(home, "--idle", "--gpus", f"v100={SLOTS}", environment=path) as stack,
    ):
        stack.wait_for_state(stack.submit(["true"]))
        began_s = time.monotonic()
        first = stack.submit(["true"], array=f"1-{TASKS}")

        def final_states() -> dict[str, int] | None:
            states = stack.get(f"jobs/{first}/")["array_states"]
            return states if states.keys() <= set(FINAL_STATES) else None

        states = wait_for(final_states, "the array", _LONGEST_WAIT_S, 0.1)
        elapsed_s = time.monotonic() - began_s
    if states != {"succeeded": TASKS}:
        sys.exit(f"With {code}, the tasks ended as {states}")
    return elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    summary = "another checkout, or a git revision (default: release 0.2.0)"
    parser.add_argument("--against", default=RELEASE_0_2_0, help=summary)
    against = parser.parse_args().against
    with tempfile.TemporaryDirectory() as spare:
        older = Path(against).resolve() if Path(against).is_dir() else export(against, Path(spare))
        ours_s, theirs_s = measure_s(_CHECKOUT), measure_s(older)
    share = ours_s / theirs_s
    rows = [
        [against, f"{theirs_s:.1f}", ""],
        ["this code", f"{ours_s:.1f}", f"{share:.0%}: {verdict(share <= LARGEST_SHARE)}"],
    ]
    print(table(["", f"{TASKS} tasks, s", f"Share (at most {LARGEST_SHARE:.0%})"], rows, 1))
    sys.exit(share > LARGEST_SHARE)


if __name__ == "__main__":
    main()
