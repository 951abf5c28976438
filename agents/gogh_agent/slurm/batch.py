"""The first process on each node of a batch job that has several.

On the first node it becomes the script, and on the others it runs the script's steps.
"""

from __future__ import annotations

import dataclasses
import sys

from gogh_agent.slurm import environment, gang, script_start
from gogh_agent.slurm.node_names import Nodes

# The node sets these for one command a node. Beside Slurm's own they would mislead a script.
_OF_A_PLAIN_GANG = ("RANK", "LOCAL_RANK", "WORLD_SIZE")


def main(command: list[str]) -> int:
    variables = environment.as_started()
    hostnames = variables.get(environment.HOSTNAMES, "").split()
    rank = environment.number(variables, "SLURM_NODEID")
    job = script_start.prepare(variables)
    addresses = job.nodes
    # An agent that was started before an upgrade also sends jobs on one node here.
    if len(addresses) > 1:
        if not job.secret:
            raise ValueError("The server gave this job's nodes no secret to know each other by.")
        for name in _OF_A_PLAIN_GANG:
            variables.pop(name, None)
        nodes = Nodes(addresses, hostnames if len(hostnames) == len(addresses) else [])
        rendezvous = gang.Rendezvous(nodes, int(variables["MASTER_PORT"]), job.secret)
        if rank:
            rendezvous.serve(rank, variables)
            return 0
        ports, views = rendezvous.gather(variables)
        job = dataclasses.replace(
            job,
            nodes=nodes.names(views),
            ports=ports,
            addresses=addresses,
            hostnames=nodes.hostnames,
            first_only=nodes.first_only(views),
        )
        variables.update(environment.naming(job.nodes, rank))
    try:
        script_start.become(command, variables, job)
    except OSError as error:
        print(f"[gogh] Could not start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
