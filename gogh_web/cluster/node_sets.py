"""The named sets of nodes that an admin keeps: partitions and features.

They hold names, and not links to nodes, so they can be imported before the nodes have joined.
"""

from django.db import models


class Partition(models.Model):
    """Empty `projects` admit all. With no `default_gpus`, that is 1 if its nodes have any GPU."""

    name = models.CharField(max_length=64, unique=True)
    nodes = models.JSONField(default=list)
    is_default = models.BooleanField(default=False)
    max_time_s = models.FloatField(null=True)
    projects = models.JSONField(default=list)
    default_gpus = models.PositiveIntegerField(null=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def admits(self, project: str) -> bool:
        return not self.projects or project in self.projects

    def allows_time(self, limit_s: float | None) -> bool:
        return self.max_time_s is None or (limit_s is not None and limit_s <= self.max_time_s)


class Feature(models.Model):
    """One that `is_gpu_nickname` is the site's own name for the GPU type of its nodes."""

    name = models.CharField(max_length=64)
    nodes = models.JSONField(default=list)
    is_gpu_nickname = models.BooleanField(default=False)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(fields=["name", "is_gpu_nickname"], name="feature_once")
        ]

    def __str__(self) -> str:
        return self.name
