"""Phrases for why a job waits. Web processes import this, so it must not load the solver."""

from collections.abc import Iterable

from scheduler.allocation.common.hardware import GpuClass
from scheduler.allocation.costs.candidates import Candidates, Obstacle
from scheduler.allocation.model.snapshot import AccountKey
from scheduler.eligibility import Exclusion, exclusion


def beyond_quota(gpus: int, account: AccountKey, ceiling: float) -> str:
    return f"It needs {_count(gpus)}, which is more than {quota(account, ceiling)}."


def quota(account: AccountKey, ceiling: float) -> str:
    return f"the quota of {account.kind} {account.name}, {_count(ceiling)}"


def _count(gpus: float) -> str:
    return f"{gpus:g} GPU{'' if gpus == 1 else 's'}"


def gpus_needed(candidates: Candidates, adjective: str = "") -> str:
    needs = candidates.needs
    nodes = "one node" if needs.max_nodes == 1 else f"up to {needs.max_nodes} nodes"
    if needs.min_nodes > 1:
        nodes = f"{' to '.join(map(str, sorted({needs.min_nodes, needs.max_nodes})))} nodes"
    return f"{needs.gpus} {adjective}GPUs on {nodes}"


def type_names(gpu_classes: Iterable[GpuClass]) -> str:
    return " or ".join(sorted({gpu_class.gpu_type for gpu_class in gpu_classes}))


def held_by_a_desktop(candidates: Candidates) -> str:
    """Empty unless a card would be large enough with no desktop on it."""
    for card, obstacle in candidates.obstacles.items():
        if obstacle is Exclusion.GPU_MEMORY and card.desktop_gb:
            whole_gb = (card.memory_gb or 0.0) + card.desktop_gb
            if exclusion(candidates.needs, card.gpu_type, whole_gb, True, ()) is not obstacle:
                return (
                    f"it needs the whole of a {card.gpu_type}, and a desktop or another program "
                    f"outside GOGH holds {card.desktop_gb:.3g} of its {whole_gb:.4g} GB"
                )
    return ""


def what_is_missing(candidates: Candidates) -> str:
    """The need that the most promising GPU class fails to meet."""
    needs, obstacles = candidates.needs, candidates.obstacles.values()
    if Obstacle.GPU_COUNT in obstacles:
        if needs.max_nodes > 1:
            return f"no {needs.max_nodes} nodes have {needs.gpus} GPUs of one type, in equal parts"
        return f"no node has {needs.gpus} GPUs of one type that it can use"
    if Exclusion.HOST in obstacles:
        wanted = [f"{needs.cpus} cores"] * bool(needs.cpus)
        wanted += [f"{needs.memory_gb or 0:.4g} GB of memory"] * bool(needs.memory_gb)
        return f"no node with a GPU that it can use has {' and '.join(wanted)}"
    if Exclusion.GPU_MEMORY in obstacles:
        if (needs.outgrew_gpu_memory_gb or 0) >= (needs.gpu_memory_gb or 0):
            return f"it needs more than {needs.outgrew_gpu_memory_gb or 0:.4g} GB of GPU memory"
        return f"it needs {needs.gpu_memory_gb:.4g} GB of GPU memory"
    if Exclusion.ACCESS in obstacles:
        return (
            "no node may run it. Either none matches its partition, constraint and node lists, or "
            "an admin has to map its user to a Unix account, or allow them on a node"
        )
    if needs.gpu_types:
        return f"the cluster has no {' or '.join(sorted(needs.gpu_types))}"
    return "the cluster has no GPUs"
