"""How the nodes of a batch job find each other, and how those after the first serve its steps.

All that they know at the start is the first node's master port. Each calls there to say where it
listens and what the nodes' names mean to it, and the port is free again before the script starts.
The first node then opens a lifeline to each, which the script inherits: when its last process is
gone, the others end.
"""

from __future__ import annotations

import contextlib
import select
import signal
import socket
import time
from dataclasses import dataclass

from gogh_agent.slurm import allocation, link, tasks
from gogh_agent.slurm.link import Link
from gogh_agent.slurm.node_names import Nodes, View
from gogh_agent.system import network, processes

_RENDEZVOUS_S = 120.0
_PAUSE_S = 0.1


@dataclass(frozen=True)
class Rendezvous:
    nodes: Nodes
    master_port: int
    secret: str

    def gather(self, variables: dict[str, str]) -> tuple[list[int], list[View]]:
        """On the first node. Returns each node's port and view."""
        addresses, ports, views = self.nodes.addresses, {0: 0}, {0: self.nodes.look_up()}
        expires_s = time.monotonic() + _RENDEZVOUS_S
        with link.listen(addresses[0], self.master_port) as listener:
            for caller in link.callers(listener, self.secret, _PAUSE_S):
                if caller:
                    with contextlib.suppress(OSError), caller.connection:
                        caller.connection.settimeout(link.PATIENCE_S)
                        message, _ = caller.receive()
                        ports[message["rank"]] = message["port"]
                        views[message["rank"]] = message["view"]
                        # The side that closes first keeps its port for a minute.
                        caller.connection.recv(1)
                missing = [name for rank, name in enumerate(addresses) if rank not in ports]
                if not missing:
                    break
                if time.monotonic() > expires_s:
                    raise OSError(f"{', '.join(missing)} did not reach port {self.master_port}.")
        for rank in range(1, len(addresses)):
            lifeline = call(addresses[rank], ports[rank], self.secret)
            lifeline.send({"variables": variables})
            allocation.keep_open(lifeline.fileno())
            lifeline.close()
        return [ports[rank] for rank in sorted(ports)], [views[rank] for rank in sorted(views)]

    def serve(self, rank: int, variables: dict[str, str]) -> None:
        """On the other nodes. Returns when the script has ended."""
        addresses, port = self.nodes.addresses, network.free_port([self.master_port])
        with link.listen(addresses[rank], port) as listener:
            self._announce(rank, port)
            # Warnings are for the script and its tasks.
            signal.pthread_sigmask(signal.SIG_BLOCK, tasks.PASSED_ON)
            callers = link.callers(listener, self.secret, _PAUSE_S)
            expires_s = time.monotonic() + _RENDEZVOUS_S
            while not (lifeline := next(callers)):
                if signal.SIGTERM in signal.sigpending():
                    return
                if time.monotonic() > expires_s:
                    raise OSError(f"{addresses[0]} did not reach port {port} of this node.")
            first = lifeline.receive()[0]["variables"]
            own = {
                name: (first.get(name), variables.get(name))
                for name in {*first, *variables}
                if first.get(name) != variables.get(name)
            }
            for caller in callers:
                if caller:
                    tasks.start_host(caller, own)
                processes.reap_children()
                if select.select([lifeline], [], [], 0)[0]:
                    return

    def _announce(self, rank: int, port: int) -> None:
        view = self.nodes.look_up()
        expires_s = time.monotonic() + _RENDEZVOUS_S
        while True:
            try:
                first = call(self.nodes.addresses[0], self.master_port, self.secret)
            except OSError:
                if time.monotonic() > expires_s:
                    raise
                time.sleep(_PAUSE_S)
            else:
                with first.connection:
                    return first.send({"rank": rank, "port": port, "view": view})


def call(node: str, port: int, secret: str) -> Link:
    try:
        return link.connect(node, port, secret)
    except OSError as error:
        if isinstance(error, socket.gaierror) and error.errno == socket.EAI_NONAME:
            # Not an OSError, since trying again would not help.
            raise ValueError(
                f"{socket.gethostname()} finds no address for the job's node {node}. Add it to DNS "
                "or /etc/hosts, or start that node's agent with a numeric --address."
            ) from None
        raise OSError(f"Cannot reach port {port} of {node}: {error.strerror or error}.") from None
