"""A directory as a user sent it, and the chunks that its files are made of."""

import json
import zlib

from django.db import models
from django.db.models import Q
from django.utils import timezone

from gogh_common.directory_snapshots import Entry
from gogh_web.accounts.models import User


class DirectorySnapshot(models.Model):
    """`digest` is that of its listing. Once it has expired, only its figures are left.

    `used_at` is when it was last sent, or given to a job.
    """

    user = models.ForeignKey(User, models.CASCADE, related_name="+")
    digest = models.CharField(max_length=64)
    files = models.PositiveIntegerField()
    size_bytes = models.BigIntegerField()
    used_at = models.DateTimeField(default=timezone.now)
    expired_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["user", "digest"],
                condition=Q(expired_at=None),
                name="one_kept_snapshot_per_listing",
            )
        ]

    def renew(self) -> bool:
        """Whether it is still kept. If so, it cannot expire before this transaction has ended."""
        kept = DirectorySnapshot.objects.filter(pk=self.pk, expired_at=None)
        return bool(kept.update(used_at=timezone.now()))


class SnapshotListing(models.Model):
    """A table of its own, so that reading a job's snapshot does not read this."""

    snapshot = models.OneToOneField(
        DirectorySnapshot, models.CASCADE, primary_key=True, related_name="listing"
    )
    charged_bytes = models.PositiveIntegerField()
    packed = models.BinaryField()

    def entries(self) -> list[Entry]:
        return [Entry(*fields) for fields in json.loads(zlib.decompress(self.packed))]


class SnapshotChunk(models.Model):
    """Users share none: knowing a digest must not give or betray another's file."""

    user = models.ForeignKey(User, models.CASCADE, related_name="+", db_index=False)
    digest = models.CharField(max_length=64)
    size_bytes = models.PositiveIntegerField()
    packed = models.BinaryField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "digest"], name="one_chunk_per_content")
        ]
        # A user's total is read from this alone.
        indexes = [models.Index(fields=["user", "size_bytes"], name="chunk_sizes_by_user")]
