"""The variables by which the processes of a job on several GPUs find each other.

torchrun takes the default of each option from PET_ and the option's name. Other launchers, and
torch.distributed itself, read the plain names.
"""

from __future__ import annotations

import socket

from gogh_agent.system import network
from gogh_common.protocol import Assignment


def on_one_node(assignment: Assignment, master_port: int | None) -> dict[str, str]:
    """No WORLD_SIZE: it makes a script that drives all its GPUs itself wait for other processes."""
    if assignment.gang is not None or master_port is None:
        return {}
    return _launcher_options(1, 0, len(assignment.gpu_uuids), "127.0.0.1", master_port)


def in_gang(assignment: Assignment) -> dict[str, str]:
    """A job with no GPU has one process on each node."""
    gang, gpus = assignment.gang, len(assignment.gpu_uuids) or 1
    if gang is None or gang.master_port is None:
        return {}
    variables = _launcher_options(
        gang.nodes, gang.rank, gpus, gang.master_address, gang.master_port
    )
    variables["WORLD_SIZE"] = str(gang.nodes * gpus)
    if gang.addresses:
        # Or torchrun would send the other nodes to this one's name, which they may not know.
        variables["PET_LOCAL_ADDR"] = gang.addresses[gang.rank]
    if gpus == 1:
        # The command is then a rank by itself, and needs no launcher.
        variables.update(RANK=str(gang.rank), LOCAL_RANK="0")
    return variables


def for_misleading_hostname(assignment: Assignment) -> dict[str, str]:
    """Tells PyTorch what it would get wrong if this node's name does not stand for its address.

    torchrun hosts a c10d rendezvous only if the endpoint is the machine's name or that name's
    address. Gloo and TensorPipe listen on that address, even if it is Debian's 127.0.1.1.
    """
    gang, hostname = assignment.gang, socket.gethostname()
    if gang is None or not gang.addresses:
        return {}
    own = gang.addresses[gang.rank]
    peer = next((address for address in gang.addresses if address != own), own)
    found = network.resolve([hostname, own, peer])
    named, interfaces = found[hostname], network.interfaces()
    if all(map(network.is_loopback, found[peer])):
        return {}
    variables = {}
    is_named_rightly = any(at in found[own] and at in interfaces for at in named)
    # On any node, torchrun's check raises if the name has no address. A needless store does no
    # harm, whereas is_host=0 would break --standalone. But two on one machine would clash.
    needs_telling = not named or (gang.rank == 0 and not is_named_rightly)
    if needs_telling and gang.addresses.count(own) == 1:
        variables["PET_RDZV_CONF"] = "is_host=1"
    interface = interfaces.get(network.source_address(found[peer]) or "")
    if interface and not (named and named[0] in interfaces):
        variables.update(GLOO_SOCKET_IFNAME=interface, TP_SOCKET_IFNAME=interface)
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
