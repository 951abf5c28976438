"""Checks the cases of commands.py against the real Slurm. CI does not run it.

    sudo .venv/bin/python -m tests.slurm.compare_commands

It needs the packages that compare_with_slurm.py names.
"""

import shlex
import sys

from tests.slurm import real_slurm
from tests.slurm.commands import CASES, REFUSALS, SHOWN, SUBMISSIONS
from tests.support.waiting import wait_for


def differences(folder):
    def run(command):
        return real_slurm.run(*shlex.split(command), cwd=folder)

    for job_id, command in enumerate(SUBMISSIONS, start=1):
        assert run(command).stdout == f"Submitted batch job {job_id}\n"
    wait_for(lambda: run("sacct -nP -j 1,2,5").stdout.count("\n") == 5, "the accounts", 90, 1)
    for command, complaint in REFUSALS:
        result = run(command)
        if result.returncode != 1 or complaint not in result.stderr + result.stdout:
            yield result
    for command, words in SHOWN:
        if not set(words.split()) <= set((result := run(command)).stdout.split()):
            yield result
    for command, printed in CASES:
        if (result := run(command)).returncode or result.stdout != printed:
            yield result
    run("scancel --me")
    wait_for(lambda: not run("squeue -h").stdout, "the jobs to end")


def main():
    with real_slurm.running() as folder:
        version = real_slurm.run("sinfo", "--version").stdout.strip()
        found = list(differences(folder))
    for result in found:
        print(f"$ {shlex.join(result.args)}\n{result.stdout}{result.stderr}[{result.returncode}]")
    print(f"{version} differs in {len(found)} of {len(CASES) + len(REFUSALS) + len(SHOWN)} cases.")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
