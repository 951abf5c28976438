"""One row per kind of background work: whether it is wanted, and who is at it."""

from django.db import models


class Duty(models.Model):
    name = models.CharField(max_length=32, primary_key=True)
    wanted = models.BooleanField(default=False)
    lease_token = models.CharField(max_length=32, blank=True)
    lease_expires_at = models.DateTimeField(null=True)
