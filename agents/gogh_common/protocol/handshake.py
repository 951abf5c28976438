"""The protocol's version, and how a node joins."""

from __future__ import annotations

from dataclasses import dataclass

PROTOCOL_VERSION = 5
VERSION_MISMATCH = "the agent has protocol version"


@dataclass(frozen=True)
class Handshake:
    """The one field that is the same in every version. 0.2.0 sent none, and counts as version 1."""

    protocol_version: int = 1


def version_mismatch(agent: int, server: int) -> str:
    """What to tell an admin, or "" if the two protocol versions match."""
    if agent == server:
        return ""
    outdated = "gogh-node on the node" if agent < server else "the server"
    return f"{VERSION_MISMATCH} {agent} and the server has {server}: upgrade {outdated}"


@dataclass(frozen=True)
class JoinReply:
    """The node that an invitation was for, and its token."""

    name: str
    token: str
    protocol_version: int = PROTOCOL_VERSION
