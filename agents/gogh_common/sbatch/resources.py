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
# A node starts the job only if its scratch folder has this many MiB free.
_SCRATCH_VARIABLE = "GOGH_MIN_SCRATCH_MB"
# For `gogh_agent.slurm.whole_nodes`.
_EXCLUSIVE_VARIABLE, _GPUS_SHOWN_VARIABLE = "GOGH_SLURM_EXCLUSIVE", "GOGH_SLURM_GPUS_SHOWN"
# Sites count the memory that a card is sold with. With ECC, an A40 reports 45 of its 48 GB.
_REPORTED_SHARE = 0.93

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


def gpus_of(option: Option) -> Gpus | None:
    """None for an option that says nothing of GPUs."""
    if option.name == "gres":
        return option.read(values.gres).gpus
    return option.read(values.gpus) if option.name in GPU_OPTIONS else None


class Resources:
    """`request` has the API's fields, and `variables` those that sbatch would set.

    `listed` is how many nodes --nodelist names. Without --nodes, the job asks for that many if it
    `takes_all_listed`. The request has no `gpus` if no option counts them.
    """

    def __init__(
        self, options: Mapping[str, Option], listed: int = 0, takes_all_listed: bool = True
    ) -> None:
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
        self._nodes, most_nodes = self._node_range(listed if takes_all_listed else 0)
        if self._nodes > listed > 0:
            raise options["nodelist"].error(
                f"names {listed} of the {self._nodes} nodes that the job needs. "
                "A job runs only on the nodes of its list, so name them all."
            )
        self.request.update(min_nodes=self._nodes, max_nodes=min(most_nodes, listed or most_nodes))
        self._tasks = self._tasks or self._implied_tasks()
        self._gpus_per_node = self._share_out_gpus()
        if per_gpu := self._counts.get("ntasks-per-gpu"):
            self._tasks = self._tasks or per_gpu * self._gpus_per_node * self._nodes
        self._ask_for_whole_nodes()
        self._ask_for_cores_and_memory()
        self._ask_for_gpu_memory_and_scratch()
        self._set_variables()

    @property
    def shares_out_tasks(self) -> bool:
        """Whether it may have several nodes, with several tasks on one of them."""
        return self.request["max_nodes"] > 1 and self._tasks > self._nodes

    def _read_gpus(self) -> dict[str, int]:
        given = {
            name: gpus_of(self._options[name]) for name in GPU_OPTIONS if name in self._options
        }
        asked = {name: gpus for name, gpus in given.items() if gpus}
        types = sorted({gpus.type for gpus in asked.values() if gpus.number} - {""})
        if len(types) > 1:
            raise SbatchError(f"A job's GPUs are all of one type, not {' and '.join(types)}.")
        if types:
            self.request["gpu_types"] = types
        return {name: gpus.number for name, gpus in asked.items()}

    def _node_range(self, listed: int) -> tuple[int, int]:
        """Only a job that counts all its GPUs, and nothing by the node, leaves a choice."""
        option = self._options.get("nodes")
        unstated = min(listed, self._tasks or listed) or 1, math.inf
        fewest, most = option.read(values.node_range) if option else unstated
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
            if not self._gpus.get("gpus"):
                raise self._options["gpus-per-task"].error("needs --ntasks or --ntasks-per-node.")
            return math.ceil(self._gpus["gpus"] / per_task)
        return 0

    def _share_out_gpus(self) -> int:
        """Where the partition decides, other amounts are counted for one GPU on each node."""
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
                f"every node of a job has the same number. {self._advice_on_nodes()}"
            )
        if not total and not self._gpus:
            return 1
        self.request["gpus"] = total or per_node * self._nodes
        return total // self._nodes or per_node

    def _advice_on_nodes(self) -> str:
        if "nodelist" in self._options and "nodes" not in self._options:
            return "Without --nodes, a job has all the nodes of its --nodelist."
        return "Change --gpus or --nodes."

    def _ask_for_whole_nodes(self) -> None:
        option = self._options.get("exclusive")
        if option is None or "oversubscribe" in (option.name, option.value):
            return
        if option.value in ("user", "mcs"):
            self.warnings.append(
                f"{option} takes whole nodes and all their GPUs, as --exclusive does."
            )
        elif option.value == "topo":
            raise option.error("is not supported: GOGH keeps whole nodes, not parts of a network.")
        elif option.value not in (None, "", "exclusive"):
            raise option.error("takes no value but user or mcs.")
        self.request["whole_nodes"] = True
        self.variables[_EXCLUSIVE_VARIABLE] = "1"

    def _ask_for_cores_and_memory(self) -> None:
        tasks = 1 if "overcommit" in self._options else math.ceil(self._tasks / self._nodes) or 1
        cpus = max(
            tasks * self._counts.get("cpus-per-task", 1),
            self._gpus_per_node * self._counts.get("cpus-per-gpu", 0),
            self._counts.get("mincpus", 0),
        )
        # Slurm's one core a task would starve a GPU, so GOGH chooses unless more were asked for.
        is_stated = any(key in self._counts for key in ("cpus-per-task", "cpus-per-gpu", "mincpus"))
        if is_stated or tasks > max(1, self._gpus_per_node):
            self.request["cpus"] = cpus
        for name, times in zip(MEMORY_OPTIONS, (1, cpus, self._gpus_per_node)):
            if option := self._options.get(name):
                each_mb = option.read(values.memory_mb)
                self.variables[_variable("mem-per-node" if name == "mem" else name)] = str(each_mb)
                if not each_mb:
                    self._ask_for_all_memory()
                # Slurm counts every core or GPU of a whole node, and those are not known yet.
                elif times and (name == "mem" or "whole_nodes" not in self.request):
                    self.request["memory_gb"] = each_mb * times / 1024

    def _ask_for_all_memory(self) -> None:
        if "whole_nodes" not in self.request and self.request.get("gpus"):
            self.variables[_GPUS_SHOWN_VARIABLE] = str(self._gpus_per_node)
        self.request["whole_nodes"] = True

    def _ask_for_gpu_memory_and_scratch(self) -> None:
        options = self._options
        gres = options["gres"].read(values.gres) if "gres" in options else values.Gres()
        if gres.gpu_memory_mb and self._gpus_per_node:
            self.request["gpu_memory_gb"] = round(_REPORTED_SHARE * gres.gpu_memory_mb / 1024, 2)
        tmp_mb = options["tmp"].read(values.memory_mb) if "tmp" in options else 0
        if scratch_mb := max(tmp_mb, gres.scratch_mb):
            self.variables[_SCRATCH_VARIABLE] = str(scratch_mb)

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
