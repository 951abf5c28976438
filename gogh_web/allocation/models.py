"""The site's policy, its hints, and the record of recent rounds that changed something."""

from django.db import models
from django.utils import timezone


class PolicyChoice(models.Model):
    """A field of `SitePolicy` that an admin has set. The others follow the release's defaults."""

    name = models.CharField(max_length=32, primary_key=True)
    value = models.JSONField()


class Round(models.Model):
    """`adjusted` counts changes of power limit and of host share. Older rounds have nulls."""

    at = models.DateTimeField(default=timezone.now)
    duration_s = models.FloatField()
    solver_status = models.CharField(max_length=16)
    started = models.PositiveIntegerField()
    waiting = models.PositiveIntegerField()
    stopped = models.PositiveIntegerField(null=True)
    adjusted = models.PositiveIntegerField(null=True)


class Adoption(models.Model):
    """The one row of hints in force, as a plan's document has them. They outlive their plan."""

    THE_ROW = 1

    plan = models.ForeignKey("planning.Plan", models.SET_NULL, null=True, related_name="+")
    hints = models.JSONField()
    adopted_by = models.CharField(max_length=200)
    adopted_at = models.DateTimeField()

    class Meta:
        db_table = "planning_adoption"  # as stored databases and backups have it
