"""What the benchmarks share: the data, the Catalog to start from, the workers."""

import os
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

from scheduler.catalog import Observation, Workload

Task = TypeVar("Task")
Result = TypeVar("Result")


def datasets() -> Path:
    return Path(os.environ.get("GOGH_DATASETS") or sys.exit("GOGH_DATASETS is not set"))


def rows_of_half(
    rows: Sequence[Observation], workloads: Iterable[Workload], seed: int
) -> list[Observation]:
    """The rows of a random half of the workloads. The rest are absent as jobs and as partners."""
    candidates = sorted(set(workloads))
    known = set(random.Random(f"known {seed}").sample(candidates, len(candidates) // 2))
    return [
        row
        for row in rows
        if row.setting.workload in known and (row.setting.partner or row.setting.workload) in known
    ]


def in_processes(
    function: Callable[[Task], Result], tasks: Sequence[Task], processes: int
) -> list[Result]:
    if processes == 1 or len(tasks) == 1:
        return [function(task) for task in tasks]
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        return list(pool.map(function, tasks))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"
