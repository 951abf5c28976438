"""A tunnel to a job whose two ends have not met yet."""

from django.db import models
from django.utils import timezone

from gogh_web.accounts.models import ApiToken
from gogh_web.jobs.models.attempt import Part, new_key


class Tunnel(models.Model):
    """The end that reached the relay first, `waiting_end`, waits at the `meeting_address`.

    One that `is_for_files` leads to the directory of a part that has ended.
    """

    key = models.CharField(max_length=32, unique=True, default=new_key)
    part = models.ForeignKey(Part, models.CASCADE, related_name="+")
    token = models.ForeignKey(ApiToken, models.CASCADE, related_name="+")
    is_for_files = models.BooleanField(default=False)
    asked_at = models.DateTimeField(default=timezone.now)
    waiting_end = models.CharField(max_length=8, blank=True)
    meeting_address = models.CharField(max_length=300, blank=True)
