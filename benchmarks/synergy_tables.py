"""Synergy's tables: each model's speed on a V100, by its cores and memory."""

import csv
from collections import defaultdict

from benchmarks.simulations import datasets
from scheduler.simulation.servers import HostResources

GPU_TYPE = "v100"
# With 8 GPUs, so the tables' speed of 1 is at 3 cores and 62.5 GB.
HOST = HostResources(cpus=24, memory_gb=500.0)

# Relative speeds, by cores and GB.
Grid = dict[tuple[float, float], float]


def grids() -> dict[str, Grid]:
    tables: dict[str, Grid] = defaultdict(dict)
    for row in _rows("sensitivity.csv"):
        share = float(row["cpus"]), float(row["memory_gb"])
        tables[row["model"]][share] = float(row["relative_throughput"])
    return dict(tables)


def default_zoo() -> dict[str, list[str]]:
    """The models of each task."""
    models: dict[str, set[str]] = defaultdict(set)
    for row in _rows("models.csv"):
        if row["in_default_zoo"] == "1":
            models[row["task"]].add(row["model"])
    return {task: sorted(own) for task, own in models.items()}


def _rows(name: str) -> list[dict[str, str]]:
    with (datasets() / "synergy" / name).open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))
