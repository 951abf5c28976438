"""`gogh nodes`, `gogh drain` and `gogh resume`."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from urllib.parse import quote

from gogh_client.api.errors import NotFoundError
from gogh_client.api.transport import Document
from gogh_client.cli import terminal
from gogh_client.cli.server import Server
from gogh_common import hostlist, quantities

_NODE_HEADINGS = (
    "NODE",
    "STATUS",
    "GPU",
    "TYPE",
    "JOBS",
    "BUSY",
    "MEMORY",
    "POWER",
    "LIMITS",
    "NOTE",
)
_HOST_HEADINGS = ("NODE", "CORES", "HOST MEMORY", "STORAGE", "CORES BY JOB", "NOTE")
_SET_HEADINGS = ("NODES", "PARTITIONS", "FEATURES")


def nodes(options: Namespace) -> None:
    listed, _ = Server().listing("nodes/", "name")
    if options.json:
        terminal.print_json(listed)
    elif listed:
        rows = [row for node in listed for row in _node_rows(node)]
        terminal.print_lines(terminal.table([_NODE_HEADINGS, *rows]))
        for node in listed:
            if not node["access"]["open_to_you"]:
                terminal.note(f"{node['name']} does not run your jobs. {node['access']['summary']}")
        if hosts := [_host_row(node) for node in listed if node["cpus"]]:
            terminal.print_lines(["", *terminal.table([_HOST_HEADINGS, *hosts])])
        if sets := _set_rows(listed):
            terminal.print_lines(["", *terminal.table([_SET_HEADINGS, *sets])])
    else:
        terminal.note("No nodes yet. Jobs wait until an admin adds one and starts `gogh-agent`.")


def drain(options: Namespace) -> None:
    outcome = "is drained: its jobs run on, and no new one starts there"
    _change_node(options, "drain", {"reason": options.reason, "gpu": options.gpu}, outcome)


def resume(options: Namespace) -> None:
    try:
        before = Server().get(_route(options.node))
    except NotFoundError:
        before = {"gpus": []}  # the change is then refused, in the server's words
    _change_node(options, "resume", {"gpu": options.gpu}, _resumed(before, options.gpu))


def _resumed(node: Document, index: int | None) -> str:
    """What resuming does to a node, or one GPU, in this state. It ends a rest too."""
    gpus = [gpu for gpu in node["gpus"] if index in (None, gpu["index"])]
    if any(target.get("drained") for target in ([node] if index is None else gpus)):
        outcome = "is no longer drained"
    elif any(gpu["unavailable"].startswith("resting") for gpu in gpus):
        outcome = "was not drained, and is no longer resting after faults"
    else:
        outcome = "was not drained"
    if index is not None:
        return f"{outcome}. Its node is still drained" if node.get("drained") else outcome
    own = [gpu["index"] for gpu in gpus if gpu.get("drained")]
    return ". ".join([outcome, *(f"GPU {n} has a drain of its own: add --gpu {n}" for n in own)])


def _route(name: str) -> str:
    return f"nodes/{quote(name, safe='', errors='replace')}/"


def _change_node(options: Namespace, action: str, fields: Document, outcome: str) -> None:
    given = {name: value for name, value in fields.items() if value is not None}
    node = Server().post(f"{_route(options.node)}{action}/", given)
    subject = "Node" if options.gpu is None else f"GPU {options.gpu} of"
    terminal.print_result(options.json, node, [f"{subject} {node['name']} {outcome}."])


def _node_rows(node: Document) -> Iterator[list[str]]:
    if not node["gpus"]:
        jobs = ",".join(str(share["job"]) for share in node["shares"]) or "-"
        notes = ["no GPU" if node["cpus"] else "it has not reported yet"]
        notes += [f"drained: {node['drained']}"] * bool(node["drained"])
        yield [node["name"], node["status"], "-", "-", jobs, *["-"] * 4, "; ".join(notes)]
    for gpu in node["gpus"]:
        notes = ["simulated" if gpu["energy_method"] == "simulated" else "", gpu["unavailable"]]
        notes.append("" if gpu["unavailable"] else node["power_problem"])
        if gpu["foreign_names"] and not gpu["unavailable"]:
            notes.append(f"also has {gpu['foreign_names']}")
        limits = "fixed"
        if gpu["min_power_limit_w"] is not None:
            ends_w = (gpu["min_power_limit_w"], gpu["default_power_limit_w"])
            limits = "-".join(map(_reading, ends_w)) + " W"
        else:
            notes.append(gpu["power_limit_problem"])
        # A silent node's last readings say nothing about the present.
        readings = gpu if node["status"] == "online" else {}
        busy_percent = readings.get("utilization_percent")
        yield [
            node["name"],
            node["status"],
            str(gpu["index"]),
            gpu["gpu_type"],
            ",".join(map(str, gpu["jobs"])) or "-",
            "?" if busy_percent is None else f"{busy_percent:.0f}%",
            f"{_reading(readings.get('memory_used_gb'))}/{_reading(gpu['memory_total_gb'])} GB",
            f"{_reading(readings.get('power_w'))}/{_reading(gpu['power_limit_w'])} W",
            limits,
            "; ".join(filter(None, notes)),
        ]


def _host_row(node: Document) -> list[str]:
    """Of each resource: how much is given out, how much there is, and how that is enforced."""
    shares, enforcement = node["shares"], node["enforcement"]
    unconfined = enforcement["devices_problem"] if node["gpus"] else ""
    unconfined = unconfined and f"jobs are not confined to their GPUs: {unconfined}"

    def cell(field: str, unit: str, control: str) -> str:
        if not node[field]:
            return "-"
        given = sum(share[field] or 0 for share in shares)
        how = "not enforced" if enforcement[control] == "none" else enforcement[control]
        return f"{_reading(given)}/{_reading(node[field])}{unit} ({how})"

    return [
        node["name"],
        cell("cpus", "", "cpus"),
        cell("memory_gb", " GB", "memory"),
        cell("storage_mb_s", " MB/s", "storage"),
        " ".join(f"{share['job']}:{share['cpus']}" for share in shares) or "-",
        "; ".join(filter(None, [enforcement["problem"], unconfined])),
    ]


def _set_rows(listed: list[Document]) -> list[list[str]]:
    """Nodes with the same partitions and features share a row."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for node in filter(lambda node: node["features"] or node["partitions"], listed):
        cells = tuple(",".join(node[field]) or "-" for field in ("partitions", "features"))
        alike.setdefault(cells, []).append(node["name"])
    return [[hostlist.compress(names), *cells] for cells, names in alike.items()]


def _reading(value: float | None) -> str:
    return "?" if value is None else quantities.number(value)
