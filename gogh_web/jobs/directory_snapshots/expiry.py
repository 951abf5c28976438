"""Expires snapshots, by their age or to make room, and deletes the chunks that none lists."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from gogh_common.directory_snapshots import chunk_sizes
from gogh_web.accounts.models import User
from gogh_web.jobs.log_retention import BATCH_BYTES, LONGEST_DAYS
from gogh_web.jobs.models import DirectorySnapshot, Job, SnapshotChunk, SnapshotListing
from gogh_web.jobs.transitions.steps import BATCH, batches
from gogh_web.tasks.leases import Lease

# What a row costs beside its content, so that tiny files count too.
ROW_BYTES = 4096
# Making room reads all of a user's listings, so it frees more than is needed at once.
FULL_AFTER_MAKING_ROOM = 0.75


def kept() -> QuerySet[DirectorySnapshot]:
    return DirectorySnapshot.objects.filter(expired_at=None)


def lock(user_id: int) -> None:
    User.objects.select_for_update(no_key=True).get(pk=user_id)


def used_bytes(user_id: int) -> int:
    chunks = SnapshotChunk.objects.filter(user=user_id)
    totals = chunks.aggregate(rows=Count("*"), content=Sum("size_bytes", default=0))
    listings = SnapshotListing.objects.filter(snapshot__user=user_id)
    listed = listings.aggregate(content=Sum("charged_bytes", default=0))
    return ROW_BYTES * totals["rows"] + totals["content"] + listed["content"]


def expire_old_snapshots(lease: Lease) -> None:
    if not settings.SNAPSHOT_RETENTION_DAYS:
        return
    cutoff = timezone.now() - timedelta(days=min(settings.SNAPSHOT_RETENTION_DAYS, LONGEST_DAYS))
    recent_jobs = Job.objects.filter(snapshot=OuterRef("pk"), ended_at__gte=cutoff)
    old = _unneeded().filter(~Exists(recent_jobs), used_at__lt=cutoff)
    # A sweep that was cut short has left its listings.
    unswept = SnapshotListing.objects.exclude(snapshot__expired_at=None)
    users = {*old.values_list("user", flat=True), *unswept.values_list("snapshot__user", flat=True)}
    for user_id in users:
        _expire(old.filter(user=user_id), lease.renew)
        _sweep(user_id, lease.renew)


def make_room(user_id: int, wanted_bytes: int, spared_id: int | None) -> None:
    """Expires the snapshots that were used longest ago, of those that no live job needs."""
    began = timezone.now()
    spare = _unneeded().filter(user=user_id, used_at__lt=began).filter(~Q(pk=spared_id))
    newest_first = list(spare.order_by("-used_at").values_list("pk", flat=True))
    needed = set(kept().filter(user=user_id).values_list("pk", flat=True)) - set(newest_first)
    room_bytes = FULL_AFTER_MAKING_ROOM * settings.SNAPSHOT_QUOTA_BYTES - wanted_bytes
    counted: set[str] = set()
    for place, snapshot_id in enumerate([*needed, *newest_first], -len(needed)):
        for listing in SnapshotListing.objects.filter(pk=snapshot_id):
            sizes = chunk_sizes(listing.entries())
            added = sum(ROW_BYTES + sizes[digest] for digest in sizes.keys() - counted)
            room_bytes -= listing.charged_bytes + added
            counted.update(sizes)
        if room_bytes < 0:
            for batch in batches(newest_first[max(0, place) :]):
                _expire(spare.filter(pk__in=batch))
            break
    _sweep(user_id)


def _unneeded() -> QuerySet[DirectorySnapshot]:
    return kept().filter(~Exists(Job.objects.live().filter(snapshot=OuterRef("pk"))))


def _expire(due: QuerySet[DirectorySnapshot], go_on: Callable[[], None] = lambda: None) -> None:
    for batch in batches(list(due.order_by("pk").values_list("pk", flat=True))):
        with transaction.atomic():
            # The update then sees the jobs of any submission or requeue that held one of them.
            list(kept().filter(pk__in=batch).order_by("pk").select_for_update(no_key=True))
            due.filter(pk__in=batch).update(expired_at=timezone.now())
            go_on()


def _sweep(user_id: int, go_on: Callable[[], None] = lambda: None) -> None:
    """Most listings are read with no lock. Under it, only those that have come since."""
    expired = DirectorySnapshot.objects.filter(user=user_id).exclude(expired_at=None)
    done = list(expired.exclude(listing=None).values_list("pk", flat=True))
    listed: set[str] = set()
    read: set[int] = set()

    def read_new_listings() -> None:
        for snapshot_id in set(kept().filter(user=user_id).values_list("pk", flat=True)) - read:
            read.add(snapshot_id)
            for listing in SnapshotListing.objects.filter(pk=snapshot_id):
                listed.update(chunk_sizes(listing.entries()))

    read_new_listings()
    chunks = SnapshotChunk.objects.filter(user=user_id)
    unlisted = [row for row in chunks.values_list("digest", "size_bytes") if row[0] not in listed]
    for digests in _short_batches(unlisted):
        with transaction.atomic():
            lock(user_id)
            read_new_listings()
            chunks.filter(digest__in=set(digests) - listed).delete()
            go_on()
    for batch in batches(done):
        SnapshotListing.objects.filter(pk__in=batch).delete()
        expired.filter(pk__in=batch, jobs=None).delete()


def _short_batches(chunks: Iterable[tuple[str, int]]) -> Iterator[list[str]]:
    """Deleting a batch holds SQLite's one write lock."""
    batch: list[str] = []
    batch_bytes = 0
    for digest, size_bytes in chunks:
        batch.append(digest)
        batch_bytes += size_bytes
        if len(batch) == BATCH or batch_bytes >= BATCH_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch
