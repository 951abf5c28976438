"""Sends a directory's listing, and then the chunks that the server lacks."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from gogh_client.api.directory_snapshots import listing
from gogh_client.api.errors import SnapshotError
from gogh_client.api.transport import Document, Transport
from gogh_common import directory_snapshots as snapshots
from gogh_common.directory_snapshots import Entry, size_text

RETRY_S = 60.0

# A request must get through a slow line within the transport's timeout.
_BATCH_BYTES = 1024 * 1024
_BATCH_CHUNKS = 1000
_MOST_BODY_BYTES = 8 * 1024 * 1024
_NOTICEABLE_BYTES = 4 * 1024 * 1024


def attach(
    server: Transport,
    request: Document,
    directory: Path,
    warn: Callable[[str], None],
    note: Callable[[str], None] = lambda _: None,
) -> None:
    """Sends the directory, and makes the job's request run in that."""
    root = Path(os.path.realpath(directory))
    if not root.is_dir():
        raise SnapshotError(f"A snapshot is made on this machine, which has no directory {root}.")
    if not request.get("checkpoint_directory", "/").startswith("/"):
        raise SnapshotError(
            "With a snapshot, give the checkpoint directory as an absolute path that every node "
            "sees. The job's own directory may be on one node alone."
        )
    most_bytes = server.get("snapshots/")["most_bytes"]
    # Now that the server has answered, wait out its restarts.
    usual_retry_s, server.retry_s = server.retry_s, max(server.retry_s, RETRY_S)
    try:
        entries = listing.listing_of(root, most_bytes, warn)
        request["snapshot"] = _send(server, root, entries, note)
    except OSError as error:
        raise SnapshotError(f"Cannot read {error.filename or root}: {error.strerror}.") from None
    finally:
        server.retry_s = usual_retry_s
    request.pop("directory", None)
    for original in _originals_in(request["command"], {root, directory}, entries):
        warn(f"The command names {original}, and not its copy. Give a relative path for that.")


def _send(server: Transport, root: Path, entries: list[Entry], note: Callable[[str], None]) -> str:
    body = {"entries": [entry.as_json() for entry in entries]}
    if len(json.dumps(body)) > _MOST_BODY_BYTES:
        raise listing.too_many(root, [entry.path for entry in entries], "over 8 MiB of names")
    begun = server.post("snapshots/", body)
    sizes = snapshots.chunk_sizes(entries)
    if (new_bytes := sum(sizes[digest] for digest in begun["missing"])) >= _NOTICEABLE_BYTES:
        note(f"Sending {size_text(new_bytes)} of {root}.")
    for batch in _batches(_chunks(root, entries, set(begun["missing"]))):
        server.post(f"snapshots/{begun['digest']}/chunks/", {"chunks": batch})
    return begun["digest"]


def _chunks(root: Path, entries: list[Entry], missing: set[str]) -> Iterator[str]:
    for entry in entries:
        for digest, offset, size in entry.pieces():
            if digest not in missing:
                continue
            missing.remove(digest)
            path = listing.local_path(root, entry.path)
            with path.open("rb") as file:
                file.seek(offset)
                content = file.read(size)
            if hashlib.sha256(content).hexdigest() != digest:
                raise SnapshotError(
                    f"{path} changed while the snapshot was sent. Try again, or add it to "
                    ".gitignore."
                )
            yield snapshots.as_text(snapshots.pack(content))


def _batches(chunks: Iterator[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    batch_bytes = 0
    for chunk in chunks:
        batch.append(chunk)
        batch_bytes += len(chunk)
        if batch_bytes >= _BATCH_BYTES or len(batch) == _BATCH_CHUNKS:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _originals_in(
    command: Sequence[str], roots: Collection[Path], entries: list[Entry]
) -> list[str]:
    """The absolute paths of files that were sent, which later edits would still reach."""
    words = {*command, *(part for word in command for part in re.split(r"""[\s='";]""", word))}
    files = {entry.path for entry in entries if entry.size}
    return sorted(
        word
        for word in words
        if any(word.startswith(f"{root}/") and word[len(f"{root}/") :] in files for root in roots)
    )
