"""Refuses an agent with another protocol version, and keeps its jobs until it is upgraded."""

from __future__ import annotations  # `wire` reads annotations as text

import logging
from dataclasses import dataclass

from django.db import transaction
from django.utils import timezone

from gogh_common import wire
from gogh_common.protocol import PROTOCOL_VERSION, Handshake, version_mismatch
from gogh_web.cluster.models import Node, PowerState
from gogh_web.infra.report_bounds import storable

logger = logging.getLogger(__name__)

_READINGS = ("utilization_percent", "memory_used_gb", "temperature_c", "power_w", "traffic_gb_s")


class MismatchError(Exception):
    """The agent prints this message."""


@dataclass(frozen=True)
class _Sender:
    """The fields that a report has in every version."""

    state_id: str
    agent_version: str


def check_join(name: str, body: bytes) -> None:
    try:
        mismatch = _mismatch(wire.parse(body))
    except wire.WireError:
        return  # Every agent sends JSON, so this is someone who fetches a token by hand.
    if mismatch:
        logger.warning("Node %s cannot join: %s", name, mismatch)
        raise MismatchError(f"{mismatch}. The invitation is still valid.")


def check_report(node: Node, data: object) -> None:
    if not (mismatch := _mismatch(data)):
        return
    sender = wire.read(_Sender, data)
    if node.host_energy_problem != mismatch:
        logger.warning("Node %s takes no new jobs: %s", node, mismatch)
    if node.state_id in ("", sender.state_id):
        _note_outdated(node, sender, mismatch)
    raise MismatchError(f"{mismatch}. Running jobs go on, and no new job starts until then.")


def _mismatch(data: object) -> str:
    return version_mismatch(wire.read(Handshake, data).protocol_version, PROTOCOL_VERSION)


@transaction.atomic
def _note_outdated(node: Node, sender: _Sender, mismatch: str) -> None:
    """The node is alive, so its jobs are not lost. The next accepted report clears the problems."""
    nodes = Node.objects.filter(pk=node.pk)
    nodes.exclude(power_state=PowerState.SUSPENDING).update(power_state=PowerState.AWAKE)
    nodes.update(
        idle_since=None,
        last_seen_at=timezone.now(),
        figures_at=None,
        lost_at=None,
        agent_version=storable(sender.agent_version, 64),
        host_energy_problem=mismatch,
    )
    node.gpus.exclude(problem=mismatch).update(problem=mismatch, **dict.fromkeys(_READINGS))
