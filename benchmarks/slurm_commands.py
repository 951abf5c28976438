"""How long Slurm's commands take, GOGH's beside Debian's, with 10 and with 10,000 waiting jobs.

    python -m benchmarks.slurm_commands

It needs root, and the packages that `tests.slurm.compare_with_slurm` names. The jobs are held, and
are not tasks of an array, so each has a row of its own. Slurm's `sacct -S` leaves held jobs
out, so it has less to print than GOGH's.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout

from benchmarks.simulations import in_own_process
from scheduler.text_tables import table
from tests.slurm import real_slurm
from tests.support.stack import EmbeddedStack
from tests.support.waiting import wait_for

SIZES = (10, 9990)  # with the submissions that are timed, Slurm's default limit of 10,000
REPEATS = 5
SUBMIT = "sbatch --hold --wrap true"
COMMANDS = ("squeue", "squeue -j 3", "sacct -j 3", "sacct -S now-1hour", "sinfo")
_COPY = """
first = Job.objects.earliest("pk")
fields = {{f.attname: getattr(first, f.attname) for f in Job._meta.concrete_fields}}
fields.update(id=None, idempotency_key="")
Job.objects.bulk_create(Job(**fields) for _ in range({size} - Job.objects.count()))
"""

Times = dict[tuple[str, int], float]


def measure(run: Callable[[str], str], fill: Callable[[int], object]) -> Times:
    def median_s(command: str) -> float:
        spans_s = []
        for _ in range(REPEATS):
            began_s = time.perf_counter()
            run(command)
            spans_s.append(time.perf_counter() - began_s)
        return statistics.median(spans_s)

    times: Times = {}
    for size in SIZES:
        fill(size)
        assert run("squeue -h").count("\n") == size
        times |= {(command, size): median_s(command) for command in (*COMMANDS, SUBMIT)}
    run("scancel --me")
    return times


def measure_slurm() -> Times:
    with real_slurm.running() as folder:

        def run(command: str) -> str:
            return real_slurm.run(*command.split(), cwd=folder, check=True).stdout

        def fill(size: int) -> None:
            for _ in range(size - run("squeue -h").count("\n")):
                run(SUBMIT)
            wait_for(lambda: run("sacct -n -j 3"), "the accounts", 60)

        return measure(run, fill)


def measure_gogh(home: str) -> Times:
    with EmbeddedStack(home, "--idle", "--gpus", "a100=4") as stack:
        folder = stack.gogh("slurm-path").stdout.strip()

        def run(command: str) -> str:
            return stack.run(*f"{folder}/{command}".split(), cwd=home).stdout

        run(SUBMIT)
        return measure(run, lambda size: stack.server("shell", "-c", _COPY.format(size=size)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-slurm", action="store_true")
    sides = {} if parser.parse_args().without_slurm else {"Slurm": in_own_process(measure_slurm)}
    with tempfile.TemporaryDirectory() as home, redirect_stdout(sys.stderr):
        sides["GOGH"] = measure_gogh(home)
    columns = [(name, size) for size in SIZES for name in sides]
    rows = [
        [command, *(f"{1000 * sides[name][command, size]:.0f}" for name, size in columns)]
        for command in (*COMMANDS, SUBMIT)
    ]
    print(table(["Median, ms", *(f"{name}, {size:,} jobs" for name, size in columns)], rows, 1))


if __name__ == "__main__":
    main()
