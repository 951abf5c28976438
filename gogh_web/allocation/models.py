"""The record of recent rounds that started something."""

from django.db import models
from django.utils import timezone


class Round(models.Model):
    at = models.DateTimeField(default=timezone.now)
    duration_s = models.FloatField()
    solver_status = models.CharField(max_length=16)
    started = models.PositiveIntegerField()
    waiting = models.PositiveIntegerField()
