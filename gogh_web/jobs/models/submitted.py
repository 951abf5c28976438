"""What a submission stores once, however many jobs it makes."""

from django.db import models
from django.utils import timezone


class JobArray(models.Model):
    """Its id is its first task's. At most `limit` of its tasks run at once.

    Its tasks are told that there are `count`, from index `first` to `last`. A resubmitted task is
    told what it was the first time, so that it does the same share of the work. A copy that keeps
    its original's limit shares it, and `limit_of` is then the id of the first array that had it.
    """

    id = models.BigIntegerField(primary_key=True)
    text = models.TextField()
    limit = models.PositiveIntegerField(null=True)
    limit_of = models.BigIntegerField(null=True)
    count = models.PositiveIntegerField()
    first = models.PositiveIntegerField()
    last = models.PositiveIntegerField()
    environment = models.JSONField(default=dict)


class Script(models.Model):
    text = models.TextField()


class Dependency(models.Model):
    """`targets` are the jobs and arrays whose ids stand in `text`. Neither ever changes."""

    text = models.TextField()
    targets = models.ManyToManyField("jobs.Job", related_name="+")


class Mail(models.Model):
    """The outbox: a mail that falls due when `job`, or its whole array, starts or ends.

    One with no job tells its `recipient` of the nodes that were lost from `outage_at` on.
    """

    job = models.ForeignKey("jobs.Job", models.CASCADE, null=True, related_name="+")
    about_start = models.BooleanField(default=False)
    about_idleness = models.BooleanField(default=False)
    recipient = models.OneToOneField("accounts.User", models.CASCADE, null=True, related_name="+")
    outage_at = models.DateTimeField(null=True)
    failed_tries = models.PositiveIntegerField(default=0)
    not_before = models.DateTimeField(default=timezone.now)
