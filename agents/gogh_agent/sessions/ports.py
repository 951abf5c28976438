"""Finds the TCP ports on which the job's own processes listen.

Jobs share their node's network. So a port number alone could lead to another user's notebook.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import struct

from gogh_agent.system import procfs
from gogh_agent.system.process_tree import Tree

_LISTENING = b"0A"


def listening() -> dict[int, str]:
    """For each port, the address at which to reach it."""
    sockets, are_all_known = _sockets_of_job()
    found = {}
    for table, loopback in (("tcp6", "::1"), ("tcp", "127.0.0.1")):
        for row in map(bytes.split, procfs.read(f"/proc/net/{table}").splitlines()[1:]):
            is_its = f"socket:[{int(row[9])}]" in sockets
            may_be_its = not are_all_known and int(row[7]) == os.getuid()
            if row[3] == _LISTENING and (is_its or may_be_its):
                digits, _, port = row[1].partition(b":")
                address = _address(digits)
                found[int(port, 16)] = loopback if address.is_unspecified else str(address)
    return found


def _sockets_of_job() -> tuple[set[str], bool]:
    """Also whether every process could be looked into, which `ssh-agent`, for one, forbids."""
    sockets, are_all_known = set(), True
    for pid in Tree(os.getppid()).threads:
        try:
            for entry in os.scandir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    sockets.add(os.readlink(entry.path))  # noqa: PTH115
        except PermissionError:
            are_all_known = False
        except OSError:
            continue
    return sockets, are_all_known


def _address(digits: bytes) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """The kernel prints it as 32-bit words in the machine's byte order."""
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    return ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
