"""What a node of a large site sends in place of a report that has only new figures and output."""

from __future__ import annotations

from dataclasses import dataclass, field

from gogh_common.protocol.handshake import PROTOCOL_VERSION


@dataclass(frozen=True)
class NewOutput:
    """Its fields are those of the `AttemptReport`."""

    key: str
    log_size: int
    log_offset: int
    log_base64: str


@dataclass(frozen=True)
class Heartbeat:
    """It takes the `sequence` of the report that it stands for. The node is at `revision`."""

    state_id: str
    sequence: int
    revision: int
    outputs: list[NewOutput] = field(default_factory=list)
    protocol_version: int = PROTOCOL_VERSION


@dataclass(frozen=True)
class HeartbeatReply:
    """If it `is_taken`, the last desired state still holds, with these `log_offsets` by key.

    Otherwise nothing was stored, and the server wants the report itself.
    """

    is_taken: bool
    log_offsets: dict[str, int] = field(default_factory=dict)
