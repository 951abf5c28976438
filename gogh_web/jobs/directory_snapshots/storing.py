"""Takes a user's listing and its missing chunks, and gives both to a job's node."""

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from django.conf import settings
from django.db import transaction
from rest_framework import status
from rest_framework.exceptions import APIException, NotFound, ValidationError

from gogh_common.directory_snapshots import FOLDER, Entry, chunk_sizes, size_text, unpack
from gogh_web.accounts.models import User
from gogh_web.jobs.directory_snapshots import expiry
from gogh_web.jobs.models import DirectorySnapshot, Job, SnapshotChunk, SnapshotListing
from gogh_web.jobs.transitions.steps import batches

DOWNLOAD_BYTES = 8 * 1024 * 1024

_UNKNOWN = "You have no such snapshot, or it has expired. Send it again."


class NoRoomError(APIException):
    status_code = status.HTTP_409_CONFLICT


class ExpiredError(APIException):
    status_code = status.HTTP_410_GONE


def begin(user: User, entries: Sequence[Entry]) -> tuple[DirectorySnapshot, list[str]]:
    """Also returns the digests of the chunks that the user has yet to send."""
    size_bytes = sum(entry.size for entry in entries)
    if size_bytes > settings.SNAPSHOT_BYTES:
        limit = size_text(settings.SNAPSHOT_BYTES)
        raise ValidationError({"entries": [f"The files come to more than the limit of {limit}."]})
    text = json.dumps(entries).encode()
    digest, sizes = hashlib.sha256(text).hexdigest(), chunk_sizes(entries)
    own = expiry.kept().filter(user=user, digest=digest)
    if (snapshot := own.first()) and snapshot.renew():
        return snapshot, _missing(user, sizes)
    packed = zlib.compress(text, 1)
    charged_bytes = expiry.ROW_BYTES + len(packed)
    new_bytes = sum(expiry.ROW_BYTES + sizes[each] for each in _missing(user, sizes))
    with _room_for(user, charged_bytes + new_bytes):
        if (snapshot := own.first()) is None:
            files = sum(entry.kind != FOLDER for entry in entries)
            snapshot = own.create(user=user, digest=digest, files=files, size_bytes=size_bytes)
            SnapshotListing.objects.create(
                snapshot=snapshot, charged_bytes=charged_bytes, packed=packed
            )
    # Only now does the listing keep its chunks from being deleted.
    return snapshot, _missing(user, sizes)


def add_chunks(user: User, digest: str, chunks: Sequence[bytes]) -> int:
    """Returns how many were new."""
    listing = _listing(user, digest)
    if listing is None:
        raise NotFound(_UNKNOWN)
    sizes, given = chunk_sizes(listing.entries()), {}
    for packed in chunks:
        try:
            content = unpack(packed)
        except ValueError as error:
            raise ValidationError({"chunks": [str(error)]}) from None
        name = hashlib.sha256(content).hexdigest()
        if sizes.get(name) != len(content) or name in given:
            raise ValidationError({"chunks": [f"{name} is not in the listing, or came twice."]})
        given[name] = packed
    new = [
        SnapshotChunk(user=user, digest=name, size_bytes=sizes[name], packed=given[name])
        for name in _missing(user, {name: sizes[name] for name in given})
    ]
    with _room_for(user, sum(expiry.ROW_BYTES + chunk.size_bytes for chunk in new), listing.pk):
        if not listing.snapshot.renew():
            raise NotFound(_UNKNOWN)
        SnapshotChunk.objects.bulk_create(new, ignore_conflicts=True)
    return len(new)


def whole(user: User, digest: str) -> DirectorySnapshot:
    """The user's snapshot, for a new job. `hold` it in the transaction that makes the job."""
    listing = _listing(user, digest)
    if listing is None:
        raise ValidationError({"snapshot": [_UNKNOWN]})
    if missing := _missing(user, chunk_sizes(listing.entries())):
        raise ValidationError({"snapshot": [f"{len(missing):,} of its chunks were never sent."]})
    return listing.snapshot


def hold(snapshot: DirectorySnapshot) -> DirectorySnapshot:
    if not snapshot.renew():
        raise ValidationError({"snapshot": [_UNKNOWN]})
    return snapshot


def download(job: Job, start: int) -> tuple[list[Entry], list[bytes]]:
    """Its listing, and some of its chunks from the one that the listing names `start`-th on."""
    listing = SnapshotListing.objects.filter(pk=job.snapshot_id, snapshot__expired_at=None).first()
    if listing is None:
        raise ExpiredError(f"Job {job.pk} has no snapshot, or it has expired.")
    entries, wanted, room_bytes = listing.entries(), [], DOWNLOAD_BYTES
    for digest, size_bytes in list(chunk_sizes(entries).items())[start:]:
        if (room_bytes := room_bytes - size_bytes) < 0:
            break
        wanted.append(digest)
    found: dict[str, bytes] = {}
    for batch in batches(wanted):
        chunks = SnapshotChunk.objects.filter(user=job.user_id, digest__in=batch)
        found |= {name: bytes(packed) for name, packed in chunks.values_list("digest", "packed")}
    return entries, [found[digest] for digest in wanted]


def _listing(user: User, digest: str) -> SnapshotListing | None:
    own = expiry.kept().filter(user=user, digest=digest)
    return SnapshotListing.objects.filter(snapshot__in=own).first()


def _missing(user: User, sizes: Mapping[str, int]) -> list[str]:
    """A chunk that is listed with a false size stays missing."""
    stored: dict[str, int] = {}
    for batch in batches(list(sizes)):
        chunks = SnapshotChunk.objects.filter(user=user, digest__in=batch)
        stored.update(chunks.values_list("digest", "size_bytes"))
    return [digest for digest, size_bytes in sizes.items() if stored.get(digest) != size_bytes]


@contextmanager
def _room_for(user: User, wanted_bytes: int, spared_id: int | None = None) -> Iterator[None]:
    """A transaction in which the user is locked, and may store that much more."""
    quota_bytes = settings.SNAPSHOT_QUOTA_BYTES
    if 0 < quota_bytes - wanted_bytes < expiry.used_bytes(user.pk):
        expiry.make_room(user.pk, wanted_bytes, spared_id)
    with transaction.atomic():
        expiry.lock(user.pk)
        used_bytes = expiry.used_bytes(user.pk)
        if wanted_bytes and used_bytes + wanted_bytes > quota_bytes:
            raise NoRoomError(
                f"The snapshot needs {size_text(wanted_bytes)} more on the server, where you may "
                f"keep {size_text(quota_bytes)} and have {size_text(used_bytes)}. Those of queued "
                "and running jobs cannot expire. Send less, or wait until such jobs have ended."
            )
        yield
