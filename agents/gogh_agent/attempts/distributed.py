"""The variables by which the processes of a job on several GPUs find each other.

torchrun takes the default of each option from PET_ and the option's name. Other launchers, and
torch.distributed itself, read the plain names.
"""

from __future__ import annotations

from gogh_common.protocol import Assignment


def on_one_node(assignment: Assignment, master_port: int | None) -> dict[str, str]:
    """No WORLD_SIZE: it makes a script that drives all its GPUs itself wait for other processes."""
    if assignment.gang is not None or master_port is None:
        return {}
    return _launcher_options(1, 0, len(assignment.gpu_uuids), "127.0.0.1", master_port)


def in_gang(assignment: Assignment) -> dict[str, str]:
    gang, gpus = assignment.gang, len(assignment.gpu_uuids)
    if gang is None or gang.master_port is None:
        return {}
    variables = _launcher_options(
        gang.nodes, gang.rank, gpus, gang.master_address, gang.master_port
    )
    variables["WORLD_SIZE"] = str(gang.nodes * gpus)
    if gpus == 1:
        # The command is then a rank by itself, and needs no launcher.
        variables.update(RANK=str(gang.rank), LOCAL_RANK="0")
    return variables


def _launcher_options(nodes: int, rank: int, gpus: int, address: str, port: int) -> dict[str, str]:
    plain = {
        "NNODES": str(nodes),
        "NODE_RANK": str(rank),
        "NPROC_PER_NODE": str(gpus),
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
    }
    torchrun = {f"PET_{name}": value for name, value in plain.items()}
    if ":" in address:
        torchrun["PET_MASTER_ADDR"] = f"[{address}]"
    return {**plain, **torchrun}
