"""Works out a job's nodes, GPUs, cores and memory from Slurm's many ways to ask for them.

GOGH gives each node of a job the same share, so each gets what the fullest would in Slurm.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from gogh_common.sbatch import values
from gogh_common.sbatch.options import Option, SbatchError
from gogh_common.sbatch.values import Gpus

GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")

_COUNTS = (
    *("ntasks", "ntasks-per-node", "ntasks-per-gpu"),
    *("cpus-per-task", "cpus-per-gpu", "mincpus"),
)
_AT_MOST_ONE_OF = (
    MEMORY_OPTIONS,
    ("cpus-per-task", "cpus-per-gpu"),
    ("ntasks-per-gpu", "gpus-per-task"),
    ("ntasks-per-gpu", "ntasks-per-node"),
)
_NO_GPU = "No #SBATCH line asks for a GPU, and a job gets at least one on each of its nodes."


class Resources:
    """`request` has the API's fields, and `variables` those that sbatch would set."""

    def __init__(self, options: Mapping[str, Option]) -> None:
        for names in _AT_MOST_ONE_OF:
            given = [options[name] for name in names if name in options]
            if len(given) > 1:
                raise given[1].error(f"does not go with --{given[0].name}: give one of them.")
        self.request: dict[str, Any] = {}
        self.variables: dict[str, str] = {}
        self.warnings: list[str] = []
        self._options = options
        self._counts = {key: options[key].read(values.count) for key in _COUNTS if key in options}
        self._gpus = self._read_gpus()
        self._tasks = self._counts.get("ntasks", 0)
        self._nodes, most_nodes = self._node_range()
        self._tasks = self._tasks or self._implied_tasks()
        self._gpus_per_node = self._share_out_gpus()
        if per_gpu := self._counts.get("ntasks-per-gpu"):
            self._tasks = self._tasks or per_gpu * self._gpus_per_node * self._nodes
        self.request.update(
            gpus=self._gpus_per_node * self._nodes, min_nodes=self._nodes, max_nodes=most_nodes
        )
        self._ask_for_cores_and_memory()
        self._set_variables()

    def _read_gpus(self) -> dict[str, int]:
        asked: dict[str, Gpus] = {}
        for name in GPU_OPTIONS:
            if option := self._options.get(name):
                gpus, others = (
                    option.read(values.gres) if name == "gres" else (option.read(values.gpus), [])
                )
                self.warnings += [
                    f"{option.place}{other!r} of --gres is ignored: GOGH gives out only GPUs."
                    for other in others
                ]
                if gpus.number:
                    asked[name] = gpus
        types = sorted({gpus.type for gpus in asked.values()} - {""})
        if len(types) > 1:
            raise SbatchError(f"A job's GPUs are all of one type, not {' and '.join(types)}.")
        if types:
            self.request["gpu_types"] = types
        return {name: gpus.number for name, gpus in asked.items()}

    def _node_range(self) -> tuple[int, int]:
        """Only a job that counts all its GPUs, and nothing by the node, leaves a choice."""
        option = self._options.get("nodes")
        fewest, most = option.read(values.node_range) if option else (1, math.inf)
        per_node = self._gpus.get("gpus-per-node") or self._gpus.get("gres")
        needed = [fewest]
        if per_node:
            needed.append(math.ceil(self._total_gpus() / per_node))
        if tasks_per_node := self._counts.get("ntasks-per-node"):
            needed.append(math.ceil(self._tasks / tasks_per_node))
        if option and max(needed) > most:
            raise option.error(f"is too few: the tasks or GPUs per node need {max(needed)} nodes.")
        if option and 0 < self._tasks < fewest:
            self.warnings.append(
                f"{option} is cut to {self._tasks}, as in Slurm: each node needs a task."
            )
            return self._tasks, self._tasks
        if option and self._total_gpus() and len(needed) == 1 and not self._is_sized_by_node():
            return fewest, int(max(fewest, min(most, self._tasks or most, self._total_gpus())))
        return max(needed), max(needed)

    def _is_sized_by_node(self) -> bool:
        names = ("cpus-per-task", "cpus-per-gpu", "mem-per-cpu", "mem-per-gpu", "gpus-per-task")
        return any(name in self._options for name in names)

    def _total_gpus(self) -> int:
        """Zero where they are counted only by the node."""
        return self._gpus.get("gpus") or self._tasks * self._gpus.get("gpus-per-task", 0)

    def _implied_tasks(self) -> int:
        if per_node := self._counts.get("ntasks-per-node"):
            return per_node * self._nodes
        if per_task := self._gpus.get("gpus-per-task"):
            if "gpus" not in self._gpus:
                raise self._options["gpus-per-task"].error("needs --ntasks or --ntasks-per-node.")
            return math.ceil(self._gpus["gpus"] / per_task)
        return 0

    def _share_out_gpus(self) -> int:
        per_node = self._gpus.get("gpus-per-node") or self._gpus.get("gres", 0)
        total = self._total_gpus()
        if not total and self._tasks and "ntasks-per-gpu" in self._counts and not per_node:
            total = math.ceil(self._tasks / self._counts["ntasks-per-gpu"])
        per_task = self._gpus.get("gpus-per-task", 0)
        if per_task and (total != per_task * self._tasks or self._tasks % self._nodes):
            raise self._options["gpus-per-task"].error(
                f"does not put {total} GPUs and {self._tasks} tasks "
                f"evenly on {self._nodes} node(s)."
            )
        if total % self._nodes or (total and per_node and total != per_node * self._nodes):
            raise SbatchError(
                f"{total} GPUs do not fill {self._nodes} node(s) as asked: "
                "every node of a job has the same number. Change --gpus or --nodes."
            )
        if not total and not per_node:
            self.warnings.append(_NO_GPU)
        return total // self._nodes or per_node or 1

    def _ask_for_cores_and_memory(self) -> None:
        tasks = math.ceil(self._tasks / self._nodes) or 1
        cpus = max(
            tasks * self._counts.get("cpus-per-task", 1),
            self._gpus_per_node * self._counts.get("cpus-per-gpu", 0),
            self._counts.get("mincpus", 0),
        )
        # Slurm's one core a task would starve a GPU, so GOGH chooses unless more were asked for.
        is_stated = any(key in self._counts for key in ("cpus-per-task", "cpus-per-gpu", "mincpus"))
        if is_stated or tasks > self._gpus_per_node:
            self.request["cpus"] = cpus
        for name, times in zip(MEMORY_OPTIONS, (1, cpus, self._gpus_per_node)):
            if option := self._options.get(name):
                memory_mb = option.read(values.memory_mb)
                self.variables[_variable("mem-per-node" if name == "mem" else name)] = str(
                    memory_mb
                )
                if memory_mb:
                    self.request["memory_gb"] = memory_mb * times / 1024
                else:
                    self.warnings.append(
                        f"{option} sets no limit, but does not keep a whole node for the job."
                    )

    def _set_variables(self) -> None:
        # Lightning takes any SLURM_NTASKS to mean that srun has started its processes.
        if self._tasks:
            self.variables.update(SLURM_NTASKS=str(self._tasks), SLURM_NPROCS=str(self._tasks))
        for name in ("ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu"):
            if name in self._counts:
                self.variables[_variable(name)] = str(self._counts[name])
        for name in ("gpus", "gpus-per-node", "gpus-per-task"):
            if name in self._gpus:
                self.variables[_variable(name)] = self._options[name].value or ""


def _variable(option_name: str) -> str:
    return "SLURM_" + option_name.upper().replace("-", "_")
