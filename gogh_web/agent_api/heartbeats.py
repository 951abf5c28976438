"""Takes in heartbeats. Those that reach a web process together share one transaction.

It waits for no lock, so it can hold many. A node that is busy is asked for its report instead.
"""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from datetime import datetime
from typing import NamedTuple

from django.db import transaction
from django.utils import timezone

from gogh_common import wire
from gogh_common.protocol import PROTOCOL_VERSION, Heartbeat, HeartbeatReply
from gogh_web.agent_api import hosted_parts
from gogh_web.agent_api.attempts import output_in
from gogh_web.cluster.models import Node
from gogh_web.infra import rows
from gogh_web.infra.report_bounds import check_fields
from gogh_web.jobs import logs
from gogh_web.jobs.models import Part

GATHER_S = 0.3
_NODES_WITH_TOKENS = f"SELECT id FROM {Node._meta.db_table} WHERE token_digest IN ({{}})"


class _Sent(NamedTuple):
    token_digest: str
    body: bytes


class _Batch(NamedTuple):
    sent: list[_Sent]
    replies: Future[list[HeartbeatReply]]


_lock = threading.Lock()
_gathering: _Batch | None = None


def receive(token_digest: str, body: bytes) -> HeartbeatReply:
    """The first thread of a batch waits for others, and then stores them all."""
    global _gathering
    with _lock:
        batch = _gathering = _gathering or _Batch([], Future())
        place = len(batch.sent)
        batch.sent.append(_Sent(token_digest, body))
    if place == 0:
        time.sleep(GATHER_S)
        with _lock:
            _gathering = None
        try:
            batch.replies.set_result(_answer(batch.sent))
        except Exception as error:
            batch.replies.set_exception(error)
    return batch.replies.result()[place]


def _answer(batch: Sequence[_Sent]) -> list[HeartbeatReply]:
    """Strangers alone begin no transaction, which on SQLite would lock the database."""
    digests = [sent.token_digest for sent in batch]
    known = rows.fetch(_NODES_WITH_TOKENS.format(rows.places(digests)), digests)
    if not known:
        return [HeartbeatReply(is_taken=False)] * len(batch)
    return _store(batch, [node_id for (node_id,) in known])


@transaction.atomic
def _store(batch: Sequence[_Sent], node_ids: list[int]) -> list[HeartbeatReply]:
    found = rows.select(Node, node_ids, lock=True, skip_locked=True)
    nodes, now = {node.token_digest: node for node in found}, timezone.now()
    parts = hosted_parts.unlocked_by_key(found)
    edits = rows.Edits()
    edits.watch([*found, *parts.values()])
    outputs: dict[Part, logs.Output] = {}
    stored: list[dict[str, Part] | None] = []
    for digest, body in batch:
        node = nodes.pop(digest, None)
        stored.append(_take(node, body, parts, outputs, now) if node else None)
    logs.append(outputs)
    edits.save()
    return [
        HeartbeatReply(own is not None, {key: part.log_end for key, part in (own or {}).items()})
        for own in stored
    ]


def _take(
    node: Node,
    body: bytes,
    parts: Mapping[tuple[int, str], Part],
    outputs: dict[Part, logs.Output],
    now: datetime,
) -> dict[str, Part] | None:
    """Returns the parts whose output it has added, by key, or None if only a report will do."""
    try:
        heartbeat = wire.decode(Heartbeat, body)
        check_fields(heartbeat)
        sent = {
            said.key: (parts[node.pk, said.key], said.log_size, output_in(said))
            for said in heartbeat.outputs
        }
    except (wire.WireError, KeyError):
        return None
    if not _is_next(node, heartbeat, now):
        return None
    node.sequence, node.last_seen_at = heartbeat.sequence, now
    for part, log_size, output in sent.values():
        part.log_size, outputs[part] = log_size, output
    return {key: part for key, (part, _, _) in sent.items()}


def _is_next(node: Node, heartbeat: Heartbeat, now: datetime) -> bool:
    """Whether it follows the node's last message, with no change on either side since."""
    expected = (node.state_id, node.sequence + 1, node.revision, PROTOCOL_VERSION)
    said = (heartbeat.state_id, heartbeat.sequence, heartbeat.revision, heartbeat.protocol_version)
    is_settled = node.is_reporting(now) and not node.power_state and not node.has_new_token
    return is_settled and said == expected
