"""What a batch job calls its nodes: their host names where those work, and else their addresses.

Only the nodes can tell what a name means to them, so each looks up all the names when the job
starts, and the first node compares their views.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gogh_agent.system import network

# The addresses that one node finds for each name.
View = dict[str, list[str]]

_MASTER_OPTION = r"(?:master.addr(?:ess)?|main.process.ip|rdzv.endpoint)[=\s\0][\"']?"
# A script may well mean each node's own loopback by these.
_LOCALHOST = ("127.0.0.1", "::1", "localhost", "localhost.localdomain")


@dataclass(frozen=True)
class Nodes:
    """A job's nodes, by rank. `views` too are by rank."""

    addresses: list[str]
    hostnames: list[str]

    def look_up(self) -> View:
        forms = [name for hostname in self.hostnames for name in short_and_full(hostname)]
        return network.resolve([*forms, *self.addresses])

    def names(self, views: Sequence[View]) -> list[str]:
        """The short name if it will do, as in Slurm."""
        names = list(self.addresses)
        for rank, hostname in enumerate(self.hostnames):
            forms = short_and_full(hostname)
            working = (name for name in forms if self._leads_to(rank, name, views))
            names[rank] = next(working, names[rank])
        return names

    def first_only(self, views: Sequence[View]) -> list[str]:
        """What `hostname` and `hostname -i` print on the first node, if others cannot use it."""
        others = [view for view, at in zip(views, self.addresses) if at != self.addresses[0]]
        if not others or not self.hostnames:
            return []
        words = list(filter(network.is_loopback, views[0][self.hostnames[0]]))
        for name in short_and_full(self.hostnames[0]):
            if any(all(map(network.is_loopback, view[name])) for view in others):
                words.append(name)
        return words

    def _leads_to(self, rank: int, name: str, views: Sequence[View]) -> bool:
        address = self.addresses[rank]
        for view, viewer, hostname in zip(views, self.addresses, self.hostnames):
            right = set(view[address])
            if viewer == address:
                # Debian's installer gives a machine's own name the address 127.0.1.1.
                right.update(filter(network.is_loopback, view[hostname]))
            elif name in short_and_full(hostname):
                return False
            if right.isdisjoint(view[name]):
                return False
        return True


def short_and_full(hostname: str) -> list[str]:
    return list(dict.fromkeys([hostname.partition(".")[0] or hostname, hostname]))


def redirect(texts: list[str], first_only: list[str], address: str) -> tuple[list[str], list[str]]:
    """A step's words with the first node's address for what only it understands, and warnings.

    A name is replaced only where it is plainly one to connect to, since it may also name a file.
    """
    text, warnings = "\0".join(texts), []
    for word in first_only:
        whole = rf"(?<![\w.-]){re.escape(word)}(?![\w.-])"
        as_master = rf"((?i:{_MASTER_OPTION})){whole}"
        if word in _LOCALHOST:
            if re.search(as_master, text):
                warnings.append(
                    f"The job's other nodes cannot reach this one as {word}, which is what its "
                    "host name stands for. If they have to, give them $MASTER_ADDR."
                )
            continue
        if network.is_loopback(word):
            pattern, cause = whole, f"This node's /etc/hosts gives its name the address {word}"
        else:
            pattern = rf"{as_master}|{whole}(?=:\d{{4,5}}\b)"
            cause = f"The job's other nodes do not know this one as {word}"
        text, count = re.subn(pattern, lambda found: "".join(found.groups("")) + address, text)
        if count:
            warnings.append(f"{cause}, so the step gets {address} in its place.")
    return text.split("\0"), warnings
