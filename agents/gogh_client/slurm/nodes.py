"""Nodes and partitions as Slurm would describe them."""

from __future__ import annotations

from collections import Counter

from gogh_client.api.transport import Document
from gogh_client.cli.server import Server
from gogh_client.slurm.command_line import CLUSTER
from gogh_common import hostlist

# Each state's long name, by its short one.
STATES = {
    **{"idle": "idle", "mix": "mixed", "alloc": "allocated"},
    **{"idle~": "idle~", "idle#": "idle#"},
    **{"drng": "draining", "drain": "drained", "down*": "down*"},
}
_BY_POWER = {"asleep": "idle~", "waking": "idle#"}


class Node:
    """It is `alloc` when it has no GPU to give, or, if it has none at all, no core."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.name: str = document["name"]
        self.hostname: str = document["hostname"] or self.name
        self.features = ",".join(document["features"]) or "(null)"
        self.cpus: int = document["cpus"]
        self.given_cpus = min(self.cpus, document["given_cpus"])
        self.memory_mb = round(document["memory_gb"] * 1024)
        self.given_memory_mb = round(document["given_memory_gb"] * 1024)
        self.gpus = Counter(gpu["gpu_type"] for gpu in document["gpus"])
        self.held_gpus = Counter(gpu["gpu_type"] for gpu in document["gpus"] if gpu["held"])
        self.state, self.reason = self._standing()
        self.takes_jobs = self.state in ("idle", "mix", "alloc", *_BY_POWER.values())

    @property
    def gres(self) -> str:
        return ",".join(f"gpu:{name}:{count}" for name, count in self.gpus.items()) or "(null)"

    @property
    def used_gres(self) -> str:
        entries = []
        for name in self.gpus:
            own = (gpu for gpu in self.document["gpus"] if gpu["gpu_type"] == name)
            indices = hostlist.compress(str(gpu["index"]) for gpu in own if gpu["held"]).strip("[]")
            entries.append(f"gpu:{name}:{self.held_gpus[name]}(IDX:{indices or 'N/A'})")
        return ",".join(entries) or "gpu:0"

    def _standing(self) -> tuple[str, str]:
        document, gpus = self.document, self.document["gpus"]
        if document["status"] == "silent":
            return "down*", document["drained"] or "Not responding"
        causes = [gpu["unavailable"] for gpu in gpus]
        if reason := document["drained"] or (causes[0] if gpus and all(causes) else ""):
            return "drain" if document["empty"] else "drng", reason
        if document["empty"]:
            return _BY_POWER.get(document["status"], "idle"), "none"
        has_free_gpu = any(not gpu["held"] and not gpu["unavailable"] for gpu in gpus)
        return "mix" if has_free_gpu or (
            not gpus and self.given_cpus < self.cpus
        ) else "alloc", "none"


class Partition:
    def __init__(self, document: Document, nodes: list[Node]) -> None:
        self.name: str = document["name"]
        self.is_default: bool = document["is_default"]
        self.max_time_s: float | None = document.get("max_time_s")
        self.projects: list[str] = document.get("projects", [])
        self.nodes = nodes


def fetch(server: Server) -> tuple[list[Node], list[Partition]]:
    """Until the site has partitions, one that is named after the cluster has all nodes."""
    listed = server.get("node-summaries/")["results"]
    joined = (each for each in listed if each["status"] in ("online", "silent", *_BY_POWER))
    nodes = [Node(each) for each in joined if not each["observes"]]
    partitions = [
        Partition(each, [node for node in nodes if each["name"] in node.document["partitions"]])
        for each in server.listing("partitions/", "name")[0]
    ]
    return nodes, partitions or [Partition({"name": CLUSTER, "is_default": True}, nodes)]
