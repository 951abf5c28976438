"""Draws the requests of the demo's example jobs from the workloads that its GPUs know."""

import random
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

from scheduler.catalog import Observation, Workload

EXAMPLES_PROJECT = "demo-examples"
SHORTEST_JOB_S = 20
LONGEST_JOB_S = 70
# Long enough for a move to be worth its cost.
CHECKPOINTABLE_JOB_S = 400
SHARE_CHECKPOINTABLE = 0.25
SHARE_ON_SEVERAL_GPUS = 0.25
MOST_REPLICAS = 2

Request = dict[str, object]


class ExampleJobs:
    def __init__(
        self, truth: list[Observation], gpu_counts: dict[str, int], checkpoints: Path
    ) -> None:
        self._speeds = speeds_alone(truth)
        self._peaks_gb = {
            row.setting.workload: row.gpu_memory_gb for row in truth if row.gpu_memory_gb
        }
        self._scalable = {
            row.setting.workload for row in truth if row.setting.gpus > 1 and row.throughput
        }
        self._gpu_counts = gpu_counts
        self._checkpoints = checkpoints
        self._random = random.Random()

    def training(self, *, may_be_long: bool, may_be_wide: bool) -> Request:
        workload = self._random.choice(sorted(self._speeds))
        duration_s = self._random.uniform(SHORTEST_JOB_S, LONGEST_JOB_S)
        needs: Request = {"min_speed_share": self._random.choice([None, None, None, 0.5])}
        kind = self._random.random()
        if may_be_long and kind < SHARE_CHECKPOINTABLE:
            duration_s = CHECKPOINTABLE_JOB_S
            needs |= {"checkpointable": True, "checkpoint_directory": str(self._checkpoints)}
        elif may_be_wide and kind > 1 - SHARE_ON_SEVERAL_GPUS and self._may_have_two_gpus(workload):
            duration_s *= 2
            needs |= {"gpus": 2, "max_gpus": 4}
        steps = max(1, round(duration_s * fmean(self._speeds[workload].values())))
        request = self._request(workload, f"--steps={steps}")
        return request | needs | {"total_work": steps, "time_limit_s": 3600}

    def service(self) -> Request:
        workload = self._random.choice(sorted(self._speeds))
        request = self._request(workload)
        return request | {
            "name": f"serving {request['name']}"[:200],
            "service": True,
            "max_replicas": MOST_REPLICAS,
            "required_rate": self.demand(workload),
        }

    def demand(self, workload: Workload) -> float:
        """A rate that needs now one replica, now two."""
        typical = fmean(self._speeds[workload].values())
        return float(f"{typical * self._random.uniform(0.3, 1.5):.2g}")

    def _may_have_two_gpus(self, workload: Workload) -> bool:
        counts = (self._gpu_counts[gpu_type] for gpu_type in self._speeds[workload])
        return workload in self._scalable and max(counts) >= 2

    def _request(self, workload: Workload, *arguments: str) -> Request:
        gpu_types = list(self._speeds[workload])
        return {
            "name": f"{workload.model} {workload.batch_size or ''}"[:200],
            "project": EXAMPLES_PROJECT,
            "command": [
                *(sys.executable, "-m", "gogh_agent.demo_workload", f"--model={workload.model}"),
                *(f"--batch-size={workload.batch_size}", *arguments),
            ],
            "model": workload.model,
            "batch_size": workload.batch_size,
            "gpu_types": [] if len(gpu_types) == len(self._gpu_counts) else gpu_types,
            "gpu_memory_gb": self._peaks_gb.get(workload),
        }


def speeds_alone(truth: list[Observation]) -> dict[Workload, dict[str, float]]:
    speeds: dict[Workload, dict[str, float]] = defaultdict(dict)
    for row in truth:
        setting = row.setting
        if row.throughput and setting.gpus == 1 and not setting.partner and not setting.spread:
            speeds[setting.workload][setting.gpu_type] = row.throughput
    return dict(speeds)
