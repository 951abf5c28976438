"""`Gpu.unavailable` for thousands of GPUs, where making a model object of each is too slow."""

from collections.abc import Iterable
from typing import Any

from gogh_web.cluster.models import Gpu, Node

# What `Gpu.unavailable` reads, beside its node.
COLUMNS = (
    *("present", "problem", "drained", "resting_until", "rest_reason"),
    *("foreign_processes", "foreign_names", "ignores_foreign_use"),
)


class Causes:
    """It works out each answer once, for all GPUs and nodes that are alike."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._nodes = {node.pk: (node, (node.unavailable, node.observes)) for node in nodes}
        self._known: dict[tuple[Any, ...], str] = {}

    def of(self, node_id: int, health: tuple[Any, ...]) -> str:
        """`health` has a GPU's values of `COLUMNS`."""
        node, standing = self._nodes[node_id]
        if (cause := self._known.get((standing, health))) is None:
            gpu = Gpu(node=node, **dict(zip(COLUMNS, health, strict=True)))
            cause = self._known[standing, health] = gpu.unavailable
        return cause
