"""One row per kind of background work: whether it is wanted, and who is at it."""

from django.db import models
from django.db.models.functions import Now


class TaskState(models.Model):
    """`done_at` is when it last ran to its end, and until then when it was first asked for.

    `runs` counts such runs, which took `total_s` in all. The last took `last_s`.
    """

    name = models.CharField(max_length=32, primary_key=True)
    wanted = models.BooleanField(default=False)
    lease_token = models.CharField(max_length=32, blank=True)
    lease_expires_at = models.DateTimeField(null=True)
    done_at = models.DateTimeField(db_default=Now())
    runs = models.PositiveBigIntegerField(db_default=0)
    total_s = models.FloatField(db_default=0)
    last_s = models.FloatField(null=True)

    class Meta:
        db_table = "duties_duty"  # as stored databases and backups have it
